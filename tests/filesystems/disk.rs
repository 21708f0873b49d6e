//! A filesystem in a file, and what a tree on it has.

use berth::storage::{Fs, RealFs};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Disk(tempfile::TempDir);

pub fn sh(dir: &Path, script: &str) {
    let status = Command::new("sh")
        .args(["-ec", script])
        .current_dir(dir)
        .status()
        .unwrap();
    assert!(status.success(), "{script}");
}

impl Disk {
    pub fn new(filesystem: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        sh(
            dir.path(),
            &format!(
                "truncate -s 4G disk; mkfs.{filesystem} -q disk >/dev/null; mkdir root; mount -o loop disk root; rm disk"
            ),
        );
        Self(dir)
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().join("root")
    }

    /// The data of a new volume, and the place for that of its copy.
    pub fn volume(&self, name: &str, is_plain: bool) -> (PathBuf, PathBuf) {
        let (dir, copy) = (self.root().join(name), self.root().join(format!("{name}-copy")));
        if is_plain {
            RealFs.make_dir(&dir, 0o700)
        } else {
            RealFs.make_subvolume_or_dir(&dir)
        }
        .unwrap();
        fs::write(dir.join("record.json"), "the source's").unwrap();
        fs::create_dir(dir.join("data")).unwrap();
        fs::create_dir(&copy).unwrap();
        (dir.join("data"), copy.join("data"))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        sh(self.0.path(), "umount -l root");
    }
}

/// By path: the mode, the time, the number of names, the extended attributes and a digest of the content.
pub fn describe(root: &Path) -> BTreeMap<PathBuf, String> {
    let (mut found, mut left) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = left.pop() {
        let (stat, mut names) = (fs::symlink_metadata(&path).unwrap(), [0; 200]);
        let length = rustix::fs::llistxattr(&path, &mut names).unwrap();
        let content = if stat.is_dir() {
            left.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            String::new()
        } else {
            let sum = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &fs::read(&path).unwrap());
            format!("{} {} {sum:?}", stat.nlink(), stat.len())
        };
        let names = String::from_utf8_lossy(&names[..length]);
        let facts = format!(
            "{:o} {}.{} {names:?} {content}",
            stat.mode(),
            stat.mtime(),
            stat.mtime_nsec()
        );
        found.insert(path.strip_prefix(root).unwrap().to_owned(), facts);
    }
    found
}

#[track_caller]
pub fn assert_equal(source: &Path, copy: &Path, case: &str) {
    let (ours, theirs) = (describe(source), describe(copy));
    let mut paths = ours.keys().chain(theirs.keys());
    if let Some(path) = paths.find(|path| ours.get(*path) != theirs.get(*path)) {
        panic!(
            "{case}: {path:?} is {:?}, and in the copy {:?}",
            ours.get(path),
            theirs.get(path)
        );
    }
}
