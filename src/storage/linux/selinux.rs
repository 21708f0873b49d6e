//! The label that lets a container read a volume.
//!
//! A container runtime labels a volume for each pod that may write to it, and leaves a read-only one as it is. A new
//! copy has its store's label then, and other data that of its last pod, and SELinux lets the next pod read neither.

use std::io;
use std::path::Path;

use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};
use rustix::io::Errno;

use crate::storage::walk::{self, Visit};

const NAME: &str = "security.selinux";
/// With no categories, any container that is given the mount can read it.
const FOR_ALL_CONTAINERS: &[u8] = b"system_u:object_r:container_file_t:s0\0";

/// No pod may have the files mounted. The root goes last, so that it tells of a finished walk.
pub fn open_to_containers(files: &Path) -> io::Result<()> {
    let mut label = [0; 256];
    if lgetxattr(files, NAME, &mut label).is_ok_and(|length| label[..length] == *FOR_ALL_CONTAINERS) {
        return Ok(());
    }
    let set = |path: &Path| Ok(lsetxattr(path, NAME, FOR_ALL_CONTAINERS, XattrFlags::empty())?);
    let labelled = walk::walk(files, |visit, entry| match visit {
        Visit::Leave | Visit::Mount => Ok(()),
        _ => set(&walk::path_in(entry.parent, entry.name)),
    });
    match labelled.and_then(|()| set(files)) {
        // The node's policy has no such type, or the store is mounted with one label for all its files.
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::INVAL | Errno::OPNOTSUPP)) => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Root can set the attribute with no SELinux. Anybody else is refused, which must not pass for success.
    #[test]
    fn every_file_and_link_gets_the_label_and_nothing_that_a_link_leads_to() {
        let dir = tempfile::tempdir().unwrap();
        let files = dir.path().join("data");
        std::fs::create_dir_all(files.join("deep")).unwrap();
        std::fs::write(files.join("deep/file"), "").unwrap();
        std::os::unix::fs::symlink(dir.path(), files.join("link")).unwrap();
        let has_it = |path: &str| {
            let mut label = [0; 256];
            lgetxattr(files.join(path), NAME, &mut label).is_ok_and(|length| label[..length] == *FOR_ALL_CONTAINERS)
        };
        let is_done = open_to_containers(&files).is_ok();
        assert_eq!(
            [".", "deep", "deep/file", "link", ".."].map(has_it),
            [is_done, is_done, is_done, is_done, false]
        );
    }
}
