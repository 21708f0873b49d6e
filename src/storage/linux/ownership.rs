//! Gives pods access to a volume's files: by `fsGroup` as the kubelet would, or on a shared volume by ACLs.

use super::acl::{self, Acl};
use crate::storage::walk::{self, DirEntry, Visit};
use crate::storage::{Fs, RealFs};
use rustix::fd::OwnedFd;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io;
use std::path::Path;

pub const NOTE: &str = "access.json";
/// An ACL must fit in a block.
const MOST_GROUPS: usize = 100;

#[derive(Clone, Copy, Debug)]
pub struct FsGroup {
    pub id: u32,
    /// The pod's `fsGroupChangePolicy` is `OnRootMismatch`.
    pub only_on_root_mismatch: bool,
}

/// What was last applied to a shared volume, so that only a change walks its files.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Note {
    shared: bool,
    groups: BTreeSet<u32>,
}

pub fn apply(data: &Path, volume_dir: &Path, shared: bool, group: Option<FsGroup>) -> io::Result<()> {
    let path = volume_dir.join(NOTE);
    let old: Note = RealFs
        .read(&path)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    if !shared {
        if old.shared {
            change_all(data, |_| true, stop_sharing)?;
        }
        RealFs.remove(&path)?;
        return group.map_or(Ok(()), |group| give_to_group(data, group));
    }
    let mut new = if old.shared {
        old.clone()
    } else {
        Note {
            shared,
            groups: BTreeSet::new(),
        }
    };
    if new.groups.len() < MOST_GROUPS {
        new.groups.extend(group.map(|group| group.id));
    }
    if new != old {
        share(data, old.shared, &new.groups)?;
        // A full disk must not keep a pod from the data. Without the note, the next mount walks again.
        let _ = RealFs.write(&path, &serde_json::to_vec(&new)?);
    }
    Ok(())
}

fn is_dir(stat: &Stat) -> bool {
    walk::kind_of(stat) == FileType::Directory
}

/// Changes the files and directories that `needs` picks. The root goes last, so that it tells of a finished walk.
fn change_all(
    data: &Path,
    mut needs: impl FnMut(&DirEntry) -> bool,
    change: impl Fn(&OwnedFd, &Stat) -> io::Result<()>,
) -> io::Result<()> {
    let mut changed = false;
    walk::walk(data, |visit, entry| {
        if matches!(visit, Visit::Leave | Visit::Mount) || !needs(&entry) || !entry.can_be_opened() {
            return Ok(());
        }
        changed = true;
        // Another pod may have removed or replaced it since.
        entry.open().map_or(Ok(()), |file| change(&file, &fs::fstat(&file)?))
    })?;
    let top = walk::open_dir(fs::CWD, data)?;
    if changed {
        fs::syncfs(&top)?;
    }
    change(&top, &fs::fstat(&top)?)?;
    Ok(fs::fsync(&top)?)
}

fn give_to_group(data: &Path, group: FsGroup) -> io::Result<()> {
    let gid = Some(Gid::from_raw_unchecked(group.id));
    let rights = |stat: &Stat| if is_dir(stat) { 0o2770 } else { 0o660 };
    let is_right = |stat: &Stat| stat.st_gid == group.id && stat.st_mode & rights(stat) == rights(stat);
    if group.only_on_root_mismatch && is_right(&fs::lstat(data)?) {
        return Ok(());
    }
    let needs = |entry: &DirEntry| {
        if !entry.can_be_opened() && entry.stat.st_gid != group.id {
            // Links, pipes and sockets cannot be opened safely, so only their group changes.
            let _ = fs::chownat(entry.parent, entry.name, None, gid, AtFlags::SYMLINK_NOFOLLOW);
        }
        !is_right(entry.stat)
    };
    change_all(data, needs, |file, stat| {
        if !is_right(stat) {
            fs::fchown(file, None, gid)?;
            fs::fchmod(file, Mode::from_raw_mode(stat.st_mode | rights(stat)))?;
        }
        Ok(())
    })
}

fn stop_sharing(file: &OwnedFd, stat: &Stat) -> io::Result<()> {
    if is_dir(stat) {
        let _ = fs::fremovexattr(file, acl::DEFAULT);
    }
    Ok(())
}

/// A default ACL overrides each pod's umask, so that what one pod makes is open to the others. Files from before the
/// volume was shared are opened once. A file that only its owner may use is never opened.
fn share(data: &Path, is_noted: bool, groups: &BTreeSet<u32>) -> io::Result<()> {
    let top = walk::open_dir(fs::CWD, data)?;
    let has_default = Acl::read(&top, acl::DEFAULT).is_ok_and(|acl| acl.is_some_and(|acl| acl.is_open_to_all()));
    let is_first_time = !is_noted && !has_default;
    let root = fs::fstat(&top)?.st_ino;
    change_all(
        data,
        |_| true,
        |file, stat| {
            let is_private = stat.st_mode & 0o077 == 0 && stat.st_ino != root;
            if is_first_time && !is_private {
                let owners = stat.st_mode >> 6 & 7;
                fs::fchmod(file, Mode::from_raw_mode(stat.st_mode | owners << 3 | owners))?;
            }
            match admit(file, is_dir(stat), is_first_time, groups) {
                Err(Errno::OPNOTSUPP) => Ok(()),
                other => Ok(other?),
            }
        },
    )
}

fn admit(file: &OwnedFd, is_dir: bool, is_first_time: bool, groups: &BTreeSet<u32>) -> Result<(), Errno> {
    let write = |name: &str, mut acl: Acl| {
        groups.iter().for_each(|group| acl.admit(*group));
        acl.write(file, name)
    };
    let mode = fs::fstat(file)?.st_mode;
    write(
        acl::ACCESS,
        Acl::read(file, acl::ACCESS)?.unwrap_or_else(|| Acl::from_mode(mode)),
    )?;
    if is_dir {
        let old = Acl::read(file, acl::DEFAULT)?.filter(|_| !is_first_time);
        write(acl::DEFAULT, old.unwrap_or_else(|| Acl::from_mode(0o777)))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    #[test]
    fn sharing_opens_older_files_once_and_never_a_private_one() {
        let dir = tempfile::tempdir().unwrap();
        let data = dir.path().join("data");
        std::fs::create_dir(&data).unwrap();
        let make = |name: &str, mode: u32| {
            std::fs::write(data.join(name), "").unwrap();
            std::fs::set_permissions(data.join(name), PermissionsExt::from_mode(mode)).unwrap();
        };
        let modes = |names: &[&str]| -> Vec<u32> {
            names
                .iter()
                .map(|name| data.join(name).metadata().unwrap().mode() & 0o777)
                .collect()
        };
        let mount = |id: u32| {
            apply(
                &data,
                dir.path(),
                true,
                Some(FsGroup {
                    id,
                    only_on_root_mismatch: false,
                }),
            )
            .unwrap()
        };
        make("key", 0o600);
        make("plain", 0o644);
        mount(50);
        assert_eq!(modes(&["key", "plain"]), [0o600, 0o666]);

        make("later", 0o640);
        std::fs::remove_file(dir.path().join(NOTE)).unwrap();
        mount(60);
        assert_eq!(modes(&["key", "plain", "later"]), [0o600, 0o666, 0o640]);
    }
}
