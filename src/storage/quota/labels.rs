//! Gives every file of a tree one project ID, and looks for those that have another.

use crate::storage::copy;
use crate::storage::linux::project::Label;
use crate::storage::walk::{self, DirEntry, Visit, open_dir};
use crate::storage::{Fs, RealFs};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, AtFlags, CWD, Dir, FileType};
use std::io;
use std::path::Path;

/// How many entries of a volume's root are looked at. To see all that can escape would take a walk.
const SAMPLE: usize = 64;

fn label_for(id: u32, kind: FileType) -> Label {
    Label {
        id,
        is_inherited: kind == FileType::Directory,
    }
}

/// The name of something at the top of a tree that is not in its project.
pub fn find_stray(root: &Path, id: u32) -> io::Result<Option<String>> {
    let top = open_dir(CWD, root)?;
    if Label::of(&top)? != label_for(id, FileType::Directory) {
        return Ok(Some("/".into()));
    }
    for listed in Dir::read_from(&top)?.take(SAMPLE) {
        let listed = listed?;
        let name = listed.file_name();
        // A pod may remove it at any moment.
        let Ok(stat) = fs::statat(&top, name, AtFlags::SYMLINK_NOFOLLOW) else {
            continue;
        };
        let entry = DirEntry {
            parent: top.as_fd(),
            name,
            stat: &stat,
        };
        if name == c".." || !entry.can_be_opened() {
            continue;
        }
        let found = entry.open().and_then(|file| Label::of(&file));
        if found.is_ok_and(|label| label != label_for(id, entry.kind())) {
            return Ok(Some(format!("/{}", name.to_string_lossy())));
        }
    }
    Ok(None)
}

/// The tree has passed `check_tree`, and nothing is using it. `scratch` is an empty directory outside it that passes the ID on.
///
/// A directory that passes its ID on refuses a rename of any file with another. So none does until every file has the
/// ID, and a tree where this fails still works. The root loses its label first and gets it last, and so tells of a
/// finished job.
pub fn label_tree(root: &Path, id: u32, scratch: &Path) -> io::Result<()> {
    let top = open_dir(CWD, root)?;
    let plain = Label {
        id,
        is_inherited: false,
    };
    if !RealFs.is_empty(root)? {
        plain.put_on(&top)?;
        fs::fsync(&top)?;
        let top_stat = fs::fstat(&top)?;
        walk::walk(root, |visit, entry| {
            give_id(visit, &entry, plain, scratch).map_err(|error| about(&entry, error))
        })?;
        fs::futimens(&top, &copy::times_of(&top_stat))?;
        fs::syncfs(&top)?;
        walk::walk(root, |visit, entry| match visit {
            Visit::Leave => pass_on(&entry.open()?, id),
            _ => Ok(()),
        })?;
        fs::syncfs(&top)?;
    }
    pass_on(&top, id)?;
    Ok(fs::fsync(&top)?)
}

fn about(entry: &DirEntry, error: io::Error) -> io::Error {
    io::Error::other(format!("{:?} cannot be put in its project: {error}", entry.name))
}

fn pass_on(dir: &OwnedFd, id: u32) -> io::Result<()> {
    label_for(id, FileType::Directory).put_on(dir)
}

fn give_id(visit: Visit, entry: &DirEntry, label: Label, scratch: &Path) -> io::Result<()> {
    match visit {
        // Replacing a link in it has changed its times.
        Visit::Leave => Ok(fs::futimens(entry.open()?, &copy::times_of(entry.stat))?),
        _ if entry.can_be_opened() => {
            let file = entry.open()?;
            if Label::of(&file)? == label {
                Ok(())
            } else {
                label.put_on(&file)
            }
        }
        // A copy would not be the same file as its other names.
        _ if entry.stat.st_nlink > 1 => Ok(()),
        _ => replace_special(entry, scratch),
    }
}

/// Links, pipes, sockets and devices cannot be opened to be given an ID, and without it could never be renamed. They
/// get it by being made again.
fn replace_special(entry: &DirEntry, scratch: &Path) -> io::Result<()> {
    let temporary = scratch.join("draft");
    RealFs.remove(&temporary)?;
    copy::copy_special(entry, &temporary)?;
    Ok(fs::renameat(CWD, &temporary, entry.parent, entry.name)?)
}
