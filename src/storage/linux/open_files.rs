//! The files that a process can write to without opening anything.

use super::file_handle::FileHandle;
use crate::storage::fs::if_there;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, makedev, statx};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Those on one device that it has open for writing, or in a shared mapping. `process` is its directory in `/proc`.
pub fn writable_by(process: &Path, device: u64) -> io::Result<Vec<FileHandle>> {
    let mut handles = Vec::new();
    for link in if_there(links_of(process))?.unwrap_or_default() {
        handles.extend(if_there(handle_of(&link, device))?.flatten());
    }
    Ok(handles)
}

fn links_of(process: &Path) -> io::Result<Vec<PathBuf>> {
    let maps = std::fs::read(process.join("maps"))?;
    if maps.is_empty() && std::fs::read_dir(process.join("task"))?.count() > 1 {
        return Err(io::Error::other("its first thread has ended, which hides its files"));
    }
    let mapped = String::from_utf8_lossy(&maps);
    if mapped.contains("[io_uring]") {
        return Err(io::Error::other("it has a ring, which can hide files"));
    }
    let mapped = mapped.lines().filter_map(shared_range);
    let mut links: Vec<PathBuf> = mapped.map(|range| process.join("map_files").join(range)).collect();
    for entry in std::fs::read_dir(process.join("fd"))? {
        links.push(entry?.path());
    }
    Ok(links)
}

/// The name in `map_files` for a line of `maps`, if that is of a shared mapping.
fn shared_range(line: &str) -> Option<String> {
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let number = |text: &str| u64::from_str_radix(text, 16).ok();
    let name = format!("{:x}-{:x}", number(start)?, number(end)?);
    fields.next()?.ends_with('s').then_some(name)
}

fn handle_of(link: &Path, device: u64) -> io::Result<Option<FileHandle>> {
    // The link's own mode says how its file was opened.
    if std::fs::symlink_metadata(link)?.permissions().mode() & 0o200 == 0 {
        return Ok(None);
    }
    // This asks no server, which might be one of the processes that are paused.
    let file = statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE)?;
    let is_regular = FileType::from_raw_mode(file.stx_mode.into()) == FileType::RegularFile;
    let is_there = makedev(file.stx_dev_major, file.stx_dev_minor) == device;
    (is_regular && is_there).then(|| FileHandle::of(link)).transpose()
}
