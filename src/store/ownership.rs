//! Gives pods access to a volume's files. What was last applied is noted beside the data, so that only a change walks them.

use super::tree::{self, Visit};
use super::{Fs, RealFs};
use rustix::fd::OwnedFd;
use rustix::fs::{self, FileType, Gid, Mode, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io;
use std::path::Path;

const NOTE: &str = "access.json";
/// An ACL must fit in a block.
const MOST_GROUPS: usize = 100;
const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Access {
    shared: bool,
    groups: BTreeSet<u32>,
}

pub fn apply(data: &Path, volume_dir: &Path, shared: bool, group: Option<u32>) -> io::Result<()> {
    let note = volume_dir.join(NOTE);
    let old: Access = RealFs.read(&note).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
    let mut new = if shared == old.shared && (shared || group.is_none()) {
        old.clone()
    } else {
        Access { shared, groups: BTreeSet::new() }
    };
    new.groups.extend(group.filter(|_| new.groups.len() < MOST_GROUPS));
    if new == old {
        return Ok(());
    }
    let change = |file: OwnedFd| -> io::Result<()> {
        let stat = fs::fstat(&file)?;
        let is_dir = FileType::from_raw_mode(stat.st_mode) == FileType::Directory;
        if shared {
            return open_up(&file, stat.st_mode, is_dir, &new.groups, !old.shared);
        }
        if old.shared && is_dir {
            let _ = fs::fremovexattr(&file, DEFAULT_ACL);
        }
        let Some(group) = group else { return Ok(()) };
        // As the kubelet does.
        fs::fchown(&file, None, Some(Gid::from_raw(group)))?;
        Ok(fs::fchmod(&file, Mode::from_raw_mode(stat.st_mode | if is_dir { 0o2770 } else { 0o660 }))?)
    };
    let mut walked = false;
    tree::walk(data, |visit, node| {
        if visit == Visit::Leave
            || visit == Visit::Mount
            || !matches!(node.kind(), FileType::Directory | FileType::RegularFile)
        {
            return Ok(());
        }
        walked = true;
        // Another pod may have removed or replaced it since.
        node.open().map_or(Ok(()), change)
    })?;
    let top = tree::open_dir(fs::CWD, data)?;
    change(top.try_clone()?)?;
    if walked {
        fs::syncfs(&top)?
    } else {
        fs::fsync(&top)?
    }
    // A full disk must not keep a pod from the data. Without the note, the next mount walks again.
    let _ = RealFs.write(&note, &serde_json::to_vec(&new)?);
    Ok(())
}

/// A default ACL overrides each pod's umask, so that what one pod makes is open to the others.
fn open_up(file: &OwnedFd, mode: u32, is_dir: bool, groups: &BTreeSet<u32>, to_everyone: bool) -> io::Result<()> {
    let full = if is_dir || mode & 0o100 != 0 { 7 } else { 6 };
    let others = if to_everyone { full } else { mode as u16 & 7 };
    let set = |name: &str, others: u16| fs::fsetxattr(file, name, &acl(full, groups, others), XattrFlags::empty());
    match set(ACCESS_ACL, others).and_then(|()| if is_dir { set(DEFAULT_ACL, 7) } else { Ok(()) }) {
        Err(Errno::OPNOTSUPP) => Ok(fs::fchmod(file, Mode::from_raw_mode(mode | (u32::from(full) * 0o111)))?),
        other => Ok(other?),
    }
}

/// The kernel's encoding: version 2, then the tag, rights and ID of the owner, groups, mask and others, in that order.
fn acl(rights: u16, groups: &BTreeSet<u32>, others: u16) -> Vec<u8> {
    let unnamed = |tag: u16, rights: u16| (tag, rights, u32::MAX);
    let named = groups.iter().map(|group| (0x08, rights, *group));
    let entries = [unnamed(0x01, rights), unnamed(0x04, rights)]
        .into_iter()
        .chain(named)
        .chain([unnamed(0x10, rights), unnamed(0x20, others)]);
    let bytes = entries
        .flat_map(|(tag, rights, id)| [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    2u32.to_le_bytes().into_iter().chain(bytes).collect()
}
