//! Copies of real trees.

use super::since::MARGIN;
use super::*;
use crate::storage::linux::filesystem::Filesystem;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::process::Command;

/// All that a copy must keep, as text.
pub fn describe(root: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    verify::mirror(root, root, |visit, entry, path| {
        if visit == crate::storage::walk::Visit::Leave {
            return Ok(());
        }
        let (stat, mut names) = (entry.stat, [0; 200]);
        let length = rustix::fs::llistxattr(path, &mut names).unwrap();
        let mut colour = [0; 400];
        let _ = rustix::fs::lgetxattr(path, "user.colour", &mut colour);
        let content = match entry.kind() {
            rustix::fs::FileType::RegularFile => crate::types::digest(&[&format!("{:?}", fs::read(path)?)], 8),
            _ => format!("{:?}", fs::read_link(path).ok()),
        };
        let name = format!("{:?}", path.strip_prefix(root).unwrap());
        let time = (stat.st_mtime, stat.st_mtime_nsec);
        let names = &names[..length];
        let facts = format!("{:o} {time:?} {names:?} {colour:?} {content}", stat.st_mode);
        lines.push((name, facts, stat.st_ino));
        Ok(())
    })
    .unwrap();
    lines.sort();
    let first_name = |inode: u64| &lines.iter().find(|(_, _, other)| *other == inode).unwrap().0;
    lines
        .iter()
        .map(|(name, facts, inode)| format!("{name} {facts} {}", first_name(*inode)))
        .collect()
}

type Trees = (tempfile::TempDir, PathBuf, PathBuf);

pub fn trees() -> Trees {
    let dir = tempfile::tempdir().unwrap();
    let (source, copy) = (dir.path().join("source"), dir.path().join("copy"));
    fs::create_dir(&source).unwrap();
    (dir, source, copy)
}

/// Waits until what has been written is old enough to be trusted.
pub fn age() {
    std::thread::sleep(MARGIN.unsigned_abs() + std::time::Duration::from_millis(100));
}

pub fn open_to_write(path: PathBuf) -> File {
    File::options().write(true).open(path).unwrap()
}

/// Gives how much the pass told its watch of.
pub fn counted_last_pass(copy: &mut impl Passes) -> io::Result<Bytes> {
    let mut sum = Bytes::ZERO;
    copy.last_pass(&mut |count| {
        sum += count;
        Ok(())
    })?;
    Ok(sum)
}

pub fn fill_with_oddities(source: &Path, outside: &Path) {
    let script = "mkdir -p a/b; echo one >a/b/file; ln a/b/file second; mkfifo pipe; printf x >\"$(printf 'odd\\377\\n')\"; chmod 2750 a";
    crate::storage::tests::run(Command::new("sh").args(["-ec", script]).current_dir(source));
    symlink(outside, source.join("outside")).unwrap();
    rustix::fs::setxattr(
        source.join("second"),
        "user.colour",
        &b"red".repeat(100),
        rustix::fs::XattrFlags::empty(),
    )
    .unwrap();
    File::create(source.join("sparse"))
        .unwrap()
        .write_all_at(b"end", 1 << 20)
        .unwrap();
}

#[test]
fn a_copy_keeps_links_holes_special_files_attributes_and_names_of_any_bytes_and_follows_no_link() {
    let (dir, source, copy) = trees();
    fill_with_oddities(&source, dir.path());
    copy_still(&source, &copy, &mut |_| Ok(())).unwrap();
    assert_eq!(describe(&copy), describe(&source));
    assert!(fs::metadata(copy.join("sparse")).unwrap().blocks() < 64);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
}

/// Many of these fail, as when a directory is not there, and change nothing.
fn change(root: &Path, random: &mut fastrand::Rng) -> io::Result<()> {
    let mut pick = || (0..random.usize(1..4)).fold(root.to_owned(), |path, _| path.join(["a", "b"][random.usize(..2)]));
    let (path, other) = (pick(), pick());
    // Each file has the same size and time, so that neither tells of a change.
    let overwrite = |file: File, byte: u8| {
        // They are heavy enough for their renames to be followed.
        file.write_all_at(&[byte; 70 << 10], 5000)?;
        file.set_modified(std::time::UNIX_EPOCH)
    };
    match random.u8(..12) {
        0..3 => fs::create_dir(path),
        3..6 => overwrite(
            File::options().write(true).create(true).truncate(false).open(path)?,
            random.u8(..),
        ),
        6 => fs::hard_link(other, path),
        7 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(path)),
        8 => fs::set_permissions(path, fs::Permissions::from_mode(0o700 | random.u32(..0o100))),
        9 => fs::rename(other, path),
        _ => Ok(rustix::fs::renameat_with(
            CWD,
            other,
            CWD,
            path,
            rustix::fs::RenameFlags::EXCHANGE,
        )?),
    }
}

/// All are filled first, so that one wait makes them old enough to be trusted.
pub fn random_trees(count: u64) -> Vec<(u64, Trees, fastrand::Rng)> {
    let fill = |seed| {
        let (trees, mut random) = (trees(), fastrand::Rng::with_seed(seed));
        (0..60).for_each(|_| drop(change(&trees.1, &mut random)));
        (seed, trees, random)
    };
    let cases = (0..count).map(fill).collect();
    age();
    cases
}

/// Changes the source during one or two live passes, and before the last.
pub fn meddled_passes(copy: &mut impl Passes, source: &Path, seed: u64, random: &mut fastrand::Rng) -> io::Result<()> {
    let mut meddle = |_| {
        if random.u8(..8) == 0 {
            let _ = change(source, random);
        }
        Ok(())
    };
    (0..seed % 2 + 1).try_for_each(|_| copy.live_pass(&mut meddle))?;
    (0..4).for_each(|_| drop(change(source, random)));
    copy.last_pass(&mut |_| Ok(()))
}

#[test]
fn the_last_pass_leaves_an_equal_copy_whatever_changed_before_and_during_the_others() {
    for (seed, (_dir, source, copy), mut random) in random_trees(150) {
        let mut copier = Copier::new(&source, &copy, Bytes::mebi(9)).unwrap();
        meddled_passes(&mut copier, &source, seed, &mut random).unwrap();
        copier.finish().unwrap();
        assert_eq!(describe(&copy), describe(&source), "seed {seed}");
    }
}

#[test]
fn the_last_pass_reads_only_what_has_changed_and_gives_a_new_hole_back() {
    let (_dir, source, copy) = trees();
    for name in ["idle", "busy"] {
        fs::write(source.join(name), vec![1; 1 << 20]).unwrap();
    }
    age();
    let mut copier = Copier::new(&source, &copy, Bytes::mebi(9)).unwrap();
    copier.live_pass(&mut |_| Ok(())).unwrap();
    let busy = open_to_write(source.join("busy"));
    content::punch_hole(&busy, 0..1 << 19).unwrap();
    let read = counted_last_pass(&mut copier).unwrap();
    copier.finish().unwrap();
    assert_eq!(describe(&copy), describe(&source));
    assert!(fs::metadata(copy.join("busy")).unwrap().blocks() < 1100);
    let expected = if Filesystem::of(&source).unwrap() == Filesystem::Other {
        3 << 19
    } else {
        1 << 19
    };
    assert_eq!(read, Bytes::new(expected));
}

#[test]
fn a_pass_stops_once_the_copy_has_outgrown_its_room() {
    let (_dir, source, copy) = trees();
    (0..8).for_each(|name| fs::write(source.join(name.to_string()), vec![1; 1 << 20]).unwrap());
    let mut copier = Copier::new(&source, &copy, Bytes::mebi(2)).unwrap();
    copier.can_clone = false;
    let error = copier.last_pass(&mut |_| Ok(())).unwrap_err();
    assert_eq!(CopyError::of(&error), Some(&CopyError::OutOfRoom));
    assert_eq!(fs::read_dir(copy).unwrap().count(), 3);
}

#[test]
fn a_file_that_a_pass_read_in_the_middle_of_a_long_write_is_copied_again() {
    let (_dir, source, copy) = trees();
    fs::write(source.join("log"), "first half, second half").unwrap();
    age();
    let mut copier = Copier::new(&source, &copy, Bytes::mebi(1)).unwrap();
    copier.live_pass(&mut |_| Ok(())).unwrap();
    fs::write(copy.join("log"), "first half").unwrap();
    copier.last_pass(&mut |_| Ok(())).unwrap();
    assert_eq!(describe(&copy), describe(&source));
}

/// A large file and a directory of small ones, and ways to move them that no one directory's listing tells of.
pub fn fill_for_renames(source: &Path) -> [(PathBuf, PathBuf); 2] {
    for dir in ["first", "second", "first/many"] {
        fs::create_dir(source.join(dir)).unwrap();
    }
    fs::write(source.join("second/large"), vec![1; 4 << 20]).unwrap();
    (0..64).for_each(|n| fs::write(source.join(format!("first/many/{n}")), [2; 32 << 10]).unwrap());
    [("second/large", "first/renamed"), ("first/many", "second/moved")]
        .map(|(from, to)| (source.join(from), source.join(to)))
}

#[test]
fn what_was_renamed_between_passes_is_renamed_in_the_copy() {
    let (_dir, source, copy) = trees();
    let renames = fill_for_renames(&source);
    let mut copier = Copier::new(&source, &copy, Bytes::mebi(9)).unwrap();
    copier.can_clone = false;
    copier.live_pass(&mut |_| Ok(())).unwrap();
    let before = ["second/large", "first/many/7"].map(|path| File::open(copy.join(path)).unwrap());
    renames.iter().for_each(|(from, to)| fs::rename(from, to).unwrap());
    copier.last_pass(&mut |_| Ok(())).unwrap();
    copier.finish().unwrap();
    assert_eq!(describe(&copy), describe(&source));
    assert_eq!(before.map(|file| file.metadata().unwrap().nlink()), [1, 1]);
}

#[test]
fn a_failure_names_its_file() {
    let (_dir, source, copy) = trees();
    fs::create_dir(source.join("deep")).unwrap();
    fs::write(source.join("deep/file\n"), "content").unwrap();
    let mut fail = |count: Bytes| match count {
        Bytes::ZERO => Ok(()),
        _ => Err(rustix::io::Errno::IO.into()),
    };
    let said = copy_still(&source, &copy, &mut fail).unwrap_err().to_string();
    assert!(said.starts_with(r#""deep/file\n": Input/output error"#), "{said}");
}
