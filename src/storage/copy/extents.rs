//! Tells how two files differ from where their blocks are, without reading them.
//!
//! A write to a block that two files share goes to another block. So where both have the same one, they are equal.

use crate::storage::linux::fiemap::{self, Extents};
use crate::storage::linux::filesystem::Filesystem;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;

/// How much of a file is mapped at once. That is at most 16,384 blocks.
pub const WINDOW: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Nothing,
    Emptied,
    Written,
    /// Only the bytes can tell.
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Zeroes,
    /// How far its place on the disk is from its place in the file.
    At(u64),
    Unknown,
}

struct Span {
    range: Range<u64>,
    content: Content,
}

/// What one window of a file has, from its start to its end.
pub struct Layout(Vec<Span>);

/// A write has its block only once it is on the disk. btrfs notes that later than a sync of the file returns.
pub fn settle(file: &File) -> io::Result<()> {
    match Filesystem::of_open(file)? {
        Filesystem::Xfs | Filesystem::Ext4 => fiemap::write_out(file.as_fd()),
        Filesystem::Btrfs | Filesystem::Other => Ok(rustix::fs::syncfs(file)?),
    }
}

impl Layout {
    /// The file must be settled.
    pub fn of(file: &File, window: Range<u64>) -> io::Result<Self> {
        Self::read(&mut Extents::within(file.as_fd(), window.clone()), window)
    }

    /// Takes the extents that end inside the window. The next window must begin where this one ends.
    pub fn read(extents: &mut Extents, window: Range<u64>) -> io::Result<Self> {
        let (mut spans, mut offset) = (Vec::new(), window.start);
        let mut add = |end: u64, content: Content| {
            let range = offset..end.min(window.end);
            if !range.is_empty() {
                offset = range.end;
                spans.push(Span { range, content });
            }
        };
        while let Some(extent) = extents.peek()? {
            let content = match extent.content {
                fiemap::Content::Plain(address) => Content::At(address.wrapping_sub(extent.logical)),
                fiemap::Content::Unwritten(_) => Content::Zeroes,
                fiemap::Content::Encoded(_) | fiemap::Content::Unplaced => Content::Unknown,
            };
            let end = extent.logical.saturating_add(extent.length);
            add(extent.logical, Content::Zeroes);
            add(end, content);
            if end > window.end {
                break;
            }
            extents.read()?;
        }
        add(window.end, Content::Zeroes);

        Ok(Self(spans))
    }

    /// The ranges that may have other bytes than zeroes. Neighbours are joined.
    pub fn data(&self) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for span in self.0.iter().filter(|span| span.content != Content::Zeroes) {
            match ranges.last_mut() {
                Some(last) if last.end == span.range.start => last.end = span.range.end,
                _ => ranges.push(span.range.clone()),
            }
        }
        ranges
    }

    /// How it differs from an older layout of the same window, stretch by stretch.
    pub fn changes_since(&self, older: &Self) -> impl Iterator<Item = (Range<u64>, Change)> {
        let (mut old, mut new) = (older.0.iter().peekable(), self.0.iter().peekable());
        std::iter::from_fn(move || {
            let (was, is) = (*old.peek()?, *new.peek()?);
            let range = was.range.start.max(is.range.start)..was.range.end.min(is.range.end);
            old.next_if(|span| span.range.end == range.end);
            new.next_if(|span| span.range.end == range.end);
            let change = match is.content {
                Content::Unknown => Change::Unknown,
                content if content == was.content => Change::Nothing,
                Content::Zeroes => Change::Emptied,
                Content::At(_) => Change::Written,
            };
            Some((range, change))
        })
    }
}

/// Whether two settled files of one filesystem have all the same blocks.
pub fn are_the_same(one: &File, other: &File) -> io::Result<bool> {
    let length = one.metadata()?.len();
    let (mut of_one, mut of_other) = (Extents::of(one.as_fd())?, Extents::of(other.as_fd())?);
    for window in super::content::steps(0..length, WINDOW) {
        let ours = Layout::read(&mut of_one, window.clone())?;
        let theirs = Layout::read(&mut of_other, window)?;
        if ours.changes_since(&theirs).any(|(_, change)| change != Change::Nothing) {
            return Ok(false);
        }
    }
    Ok(other.metadata()?.len() == length)
}
