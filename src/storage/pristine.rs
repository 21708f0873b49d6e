//! Tells whether anything has written to a clone.
//!
//! A note beside its data has a fingerprint of its files from just before their first mount, when they already have that
//! pod's `fsGroup`. It covers each file's change time, which no pod can set. Whatever goes wrong, the answer is "written".

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;

use rustix::fs::Stat;

use super::fs::{Fs, RealFs};
use super::walk::{self, Visit};

const NOTE: &str = "pristine";
const NEVER_MOUNTED: &[u8] = b"never mounted";

fn hash(stat: &Stat) -> u64 {
    let mut hasher = DefaultHasher::new();
    (
        stat.st_ino,
        stat.st_size,
        stat.st_ctime,
        stat.st_ctime_nsec,
        stat.st_mtime,
        stat.st_mtime_nsec,
    )
        .hash(&mut hasher);
    hasher.finish()
}

/// `files` is a directory, or the image of a raw device.
fn fingerprint(files: &Path) -> io::Result<Vec<u8>> {
    let mut sum = hash(&rustix::fs::lstat(files)?);
    if RealFs.is_dir(files)? == Some(true) {
        walk::walk(files, |visit, entry| match visit {
            Visit::Leave => Ok(()),
            Visit::Enter | Visit::Leaf => {
                sum = sum.wrapping_add(hash(entry.stat));
                Ok(())
            }
            Visit::Mount | Visit::TooDeep => Err(io::ErrorKind::Unsupported.into()),
        })?;
    }
    Ok(format!("{sum:016x}").into_bytes())
}

/// For a clone that has just been made in `dir`.
pub fn begin(dir: &Path) -> io::Result<()> {
    RealFs.write(&dir.join(NOTE), NEVER_MOUNTED)
}

/// Must succeed before any pod gets the files.
pub fn note_mount(dir: &Path, files: &Path) -> io::Result<()> {
    let note = dir.join(NOTE);
    match RealFs.read(&note) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(noted) if noted != NEVER_MOUNTED => return Ok(()),
        _ => {}
    }
    let noted = fingerprint(files).and_then(|sum| RealFs.write(&note, &sum));
    // A full disk must not keep a pod from the data.
    noted
        .and_then(|()| RealFs.sync(&note))
        .or_else(|_| RealFs.remove(&note).and_then(|()| RealFs.sync(dir)))
}

/// What the files must be compared with, if that is needed at all.
pub enum Baseline {
    Written,
    NeverMounted,
    Fingerprint(Vec<u8>),
}

pub fn baseline(dir: &Path) -> Baseline {
    match RealFs.read(&dir.join(NOTE)) {
        Ok(noted) if noted == NEVER_MOUNTED => Baseline::NeverMounted,
        Ok(noted) => Baseline::Fingerprint(noted),
        Err(_) => Baseline::Written,
    }
}

pub fn matches(files: &Path, noted: &[u8]) -> bool {
    fingerprint(files).is_ok_and(|sum| sum == noted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::{self, File};
    use std::os::unix::fs::{FileExt, PermissionsExt};

    #[test]
    fn reading_leaves_a_clone_pristine_and_no_change_does_even_with_its_times_put_back() {
        type Change = fn(&Path) -> io::Result<()>;
        let overwrite: Change = |file| {
            let (was, file) = (fs::metadata(file)?.modified()?, File::options().write(true).open(file)?);
            file.write_all_at(b"x", 0).and_then(|()| file.set_modified(was))
        };
        let changes: [(Change, bool); 5] = [
            (|file| fs::read(file).map(drop), true),
            (overwrite, false),
            (|file| fs::remove_file(file), false),
            (|file| fs::rename(file, file.with_file_name("other")), false),
            (
                |file| fs::set_permissions(file, fs::Permissions::from_mode(0o400)),
                false,
            ),
        ];
        for (at, (change, expected)) in changes.into_iter().enumerate() {
            let dir = tempfile::tempdir().unwrap();
            let (files, file) = (dir.path().join("data"), dir.path().join("data/deep/file"));
            fs::create_dir_all(files.join("deep")).unwrap();
            fs::write(&file, "content").unwrap();
            begin(dir.path()).unwrap();
            note_mount(dir.path(), &files).unwrap();
            // No pod starts within one tick of the clock.
            std::thread::sleep(std::time::Duration::from_millis(20));
            change(&file).unwrap();
            note_mount(dir.path(), &files).unwrap();
            let Baseline::Fingerprint(noted) = baseline(dir.path()) else {
                panic!("it has no fingerprint")
            };
            assert_eq!(matches(&files, &noted), expected, "change {at}");
        }
    }
}
