//! A copy has every write from before its last pass, however quick that pass is.

use crate::disk::{Disk, assert_equal, sh};
use crate::writes::{BLOCK, Mapping, open, open_direct, submit_block, write_block};
use berth::storage::copy::{Copier, Passes, copy_still, held};
use berth::types::Bytes;
use std::any::Any;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Enough for a copy to keep a journal.
const IDLE_FILES: usize = 2100;
const FILL: &str = "mkdir -p a/deep b idle; for f in a/deep/big b/big; do head -c 2000000 /dev/urandom >$f; done
                    echo one >a/small; echo two >b/small; fallocate -l 4M a/unwritten; cat a/unwritten >/dev/null";

/// Gets the source, and something that makes the live passes. What it returns stays open until the copy is made.
type Case = fn(&Path, &mut dyn FnMut()) -> Box<dyn Any>;

fn afterwards(source: &Path, passes: &mut dyn FnMut(), script: &str) -> Box<dyn Any> {
    passes();
    sh(source, script);
    Box::new(())
}

/// Each with whether the last pass is to leave the idle files alone.
const CASES: [(&str, bool, Case); 15] = [
    ("a mapping of an idle file", true, |source, passes| {
        let mapping = Mapping::of(&source.join("a/deep/big"));
        passes();
        mapping.write(100, 1);
        Box::new(mapping)
    }),
    ("a mapped page that was dirty before", true, |source, passes| {
        let mapping = Mapping::of(&source.join("a/deep/big"));
        mapping.write(100, 1);
        age();
        passes();
        mapping.write(100, 2);
        Box::new(mapping)
    }),
    ("a mapping that is gone", true, |source, passes| {
        let mapping = Mapping::of(&source.join("a/deep/big"));
        passes();
        mapping.write(100, 1);
        Box::new(())
    }),
    ("direct I/O", true, |source, passes| {
        let file = open_direct(&source.join("b/big"));
        passes();
        write_block(&file, 100, 1);
        Box::new(file)
    }),
    ("asynchronous direct I/O", true, |source, passes| {
        let file = open_direct(&source.join("b/big"));
        passes();
        submit_block(&file, 100, 1);
        Box::new(file)
    }),
    (
        "writes within one tick, with their time put back",
        true,
        |source, passes| {
            let file = open(&source.join("b/big"));
            let time = file.metadata().unwrap().modified().unwrap();
            for byte in 1..4 {
                write_block(&file, 100, byte);
                passes();
                write_block(&file, 100, byte + 10);
                file.set_modified(time).unwrap();
            }
            Box::new(file)
        },
    ),
    ("renames of files", true, |source, passes| {
        afterwards(
            source,
            passes,
            "mv b/big t; mv a/deep/big b/big; mv t a/deep/big; mv a/small b/small; chmod 700 idle; rm -r a/deep",
        )
    }),
    ("directories that change places twice", false, |source, passes| {
        afterwards(source, passes, "mv a t; mv b a; mv t b");
        afterwards(
            source,
            passes,
            "echo new >b/small; mv a t; mv b a; mv t b; chmod 700 idle",
        )
    }),
    ("a write through a name that is gone", false, |source, passes| {
        afterwards(source, passes, "ln a/small b/link; echo new >b/link; rm b/link")
    }),
    ("a write through a directory that is gone", false, |source, passes| {
        afterwards(
            source,
            passes,
            "mkdir new; ln a/small new/link; echo new >new/link; rm -r new",
        )
    }),
    ("a new name for an idle file", false, |source, passes| {
        afterwards(source, passes, "ln a/deep/big b/link")
    }),
    ("holes and new ends", true, |source, passes| {
        afterwards(
            source,
            passes,
            "fallocate -p -o 200000 -l 300000 b/big; truncate -s 1000001 a/deep/big",
        );
        afterwards(
            source,
            passes,
            "truncate -s 2000000 a/deep/big; echo more >>b/big; rm a/small",
        )
    }),
    ("blocks that were set aside", true, |source, passes| {
        passes();
        write_block(&open(&source.join("a/unwritten")), 500, 1);
        Box::new(())
    }),
    ("a change that another copy shares", true, |source, passes| {
        passes();
        write_block(&open(&source.join("b/big")), 100, 1);
        copy_still(&source.join("b/big"), &source.with_file_name("other"), &mut |_| Ok(())).unwrap();
        Box::new(())
    }),
    ("a tenant's own clone", true, |source, passes| {
        afterwards(source, passes, "cp --reflink=auto a/deep/big b/big")
    }),
];

/// Waits until what has been written is old enough to be trusted.
fn age() {
    std::thread::sleep(Duration::from_millis(2100));
}

fn fill(source: &Path) {
    sh(source, FILL);
    (0..IDLE_FILES).for_each(|n| fs::write(source.join(format!("idle/{n}")), []).unwrap());
}

fn live_passes(copier: &mut Copier) {
    (0..3).for_each(|_| copier.live_pass(&mut |_| Ok(())).unwrap());
}

/// Returns how many steps it took, of which each entry is one.
fn last_pass(copier: &mut Copier, writers: &[&str]) -> usize {
    let mut steps = 0;
    copier.note_writers(&|| writers.iter().map(PathBuf::from).collect());
    let mut count = |_| {
        steps += 1;
        Ok(())
    };
    copier.last_pass(&mut count).unwrap();
    steps
}

fn new_copier(source: &Path, copy: &Path) -> Copier {
    Copier::of_volume(source, copy, Bytes::mebi(1000)).unwrap()
}

fn every_write_is_copied(filesystem: &str, is_plain: bool) {
    let disk = Disk::new(filesystem);
    let volumes = CASES.map(|(name, ..)| disk.volume(&name.replace('/', ""), is_plain));
    volumes.iter().for_each(|(source, _)| fill(source));
    age();
    for ((name, is_quick, case), (source, copy)) in CASES.into_iter().zip(volumes) {
        let mut copier = new_copier(&source, &copy);
        let _open = case(&source, &mut || live_passes(&mut copier));
        let steps = last_pass(&mut copier, &["/proc/self"]);
        assert!(copier.is_complete().unwrap(), "{name}");
        copier.finish().unwrap();
        assert_equal(&source, &copy, name);
        assert_eq!(fs::read_dir(copy.parent().unwrap()).unwrap().count(), 1, "{name}");
        assert!(steps < 100 || !is_quick, "{name}: the last pass took {steps} steps");
    }
}

#[test]
fn every_kind_of_write_is_copied_on_xfs_and_idle_files_are_not_visited() {
    every_write_is_copied("xfs", false);
}

#[test]
fn every_kind_of_write_is_copied_on_ext4_and_idle_files_are_not_visited() {
    every_write_is_copied("ext4", false);
}

#[test]
fn every_kind_of_write_is_copied_from_a_subvolume_on_btrfs() {
    every_write_is_copied("btrfs", false);
}

#[test]
fn every_kind_of_write_is_copied_from_a_plain_directory_on_btrfs() {
    every_write_is_copied("btrfs", true);
}

#[test]
fn a_write_by_a_process_that_was_not_looked_into_is_found_after_the_pause() {
    let disk = Disk::new("xfs");
    let (source, copy) = disk.volume("unseen", false);
    fill(&source);
    age();
    let (mut copier, mapping) = (new_copier(&source, &copy), Mapping::of(&source.join("b/big")));
    live_passes(&mut copier);
    mapping.write(100, 1);
    last_pass(&mut copier, &[]);
    assert!(!copier.is_complete().unwrap());
    copier.reopen();
    live_passes(&mut copier);
    last_pass(&mut copier, &[]);
    assert!(copier.is_complete().unwrap());
    copier.finish().unwrap();
    assert_equal(&source, &copy, "the second pause");
}

/// Many of these fail, as when a directory is not there, and change nothing.
fn meddle(root: &Path, random: &mut fastrand::Rng, with_directories: bool) -> std::io::Result<()> {
    let names = ["a", "b", "deep", "big"];
    let mut pick = || (0..random.usize(1..4)).fold(root.to_owned(), |path, _| path.join(names[random.usize(..4)]));
    let (path, other) = (pick(), pick());
    let file = || fs::File::options().write(true).create(true).truncate(false).open(&path);
    // A new directory ends a journal, so only some writers make any.
    match random.u8(..40) {
        0..4 if with_directories => fs::create_dir(&path),
        4..6 if with_directories => fs::remove_dir_all(&path),
        0..6 => fs::remove_file(&path),
        6..12 if with_directories || other.is_file() => fs::rename(other, &path),
        12..15 => file()?.set_len(random.u64(..3_000_000)),
        15 => file()?.sync_data(),
        _ => file()?.write_all_at(
            &vec![random.u8(..); random.usize(1..3 * BLOCK)],
            random.u64(..3_000_000),
        ),
    }
}

#[test]
fn a_copy_is_equal_whatever_a_writer_did_during_its_live_passes() {
    for filesystem in ["xfs", "ext4"] {
        let disk = Disk::new(filesystem);
        let volumes: Vec<_> = (0..8).map(|seed| disk.volume(&seed.to_string(), false)).collect();
        volumes.iter().for_each(|(source, _)| fill(source));
        age();
        for (seed, (source, copy)) in (0..).zip(volumes) {
            let (mut copier, stop) = (new_copier(&source, &copy), AtomicBool::new(false));
            let mut random = fastrand::Rng::with_seed(seed);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    for _ in (0..3000).take_while(|_| !stop.load(Ordering::Relaxed)) {
                        let _ = meddle(&source, &mut random, seed % 3 == 0);
                        std::thread::sleep(Duration::from_micros(200));
                    }
                });
                (0..2).for_each(|_| live_passes(&mut copier));
                stop.store(true, Ordering::Relaxed);
            });
            (0..20).for_each(|_| drop(meddle(&source, &mut random, seed % 3 == 0)));
            last_pass(&mut copier, &["/proc/self"]);
            assert!(copier.is_complete().unwrap(), "{filesystem}, seed {seed}");
            copier.finish().unwrap();
            assert_equal(&source, &copy, &format!("{filesystem}, seed {seed}"));
        }
    }
}

#[test]
fn a_fragmented_image_of_several_pieces_is_relinked_and_shares_every_block() {
    let disk = Disk::new("xfs");
    let (source, copy) = disk.volume("image", false);
    let (source, copy) = (source.with_file_name("image"), copy.with_file_name("image"));
    sh(
        source.parent().unwrap(),
        "head -c 4096 /dev/urandom >image; truncate -s 200M image",
    );
    let (file, mut random) = (open(&source), fastrand::Rng::with_seed(1));
    let mut scribble = |count| (0..count).for_each(|_| write_block(&file, random.usize(..51_200), random.u8(..)));
    let mut copier = new_copier(&source, &copy);
    for count in [3000, 300] {
        scribble(count);
        live_passes(&mut copier);
    }
    scribble(300);
    last_pass(&mut copier, &[]);
    copier.finish().unwrap();
    assert_equal(&source, &copy, "the image");
    let measured = |path: &Path| (path.to_owned(), held::alone(path).unwrap());
    assert_eq!(held::beyond(&measured(&source), &measured(&copy)).unwrap(), Bytes::ZERO);
}

#[test]
fn blocks_that_were_only_set_aside_are_not_copied_even_after_they_have_been_read() {
    for filesystem in ["xfs", "ext4", "btrfs"] {
        let (disk, other) = (Disk::new(filesystem), tempfile::tempdir().unwrap());
        let (source, copy) = (disk.root().join("image"), other.path().join("image"));
        sh(&disk.root(), "fallocate -l 100M image; cat image >/dev/null");
        (0..256).for_each(|block| write_block(&open(&source), 20_000 + block, 1));
        let expected = held::to_copy(&source).unwrap();
        copy_still(&source, &copy, &mut |_| Ok(())).unwrap();
        assert_equal(&source, &copy, filesystem);
        let taken = Bytes::new(fs::metadata(&copy).unwrap().blocks() * 512);
        // The kernel may write a whole large page of its cache.
        assert!(
            taken.max(expected) <= Bytes::mebi(5),
            "{filesystem}: {taken}, {expected}"
        );
    }
}
