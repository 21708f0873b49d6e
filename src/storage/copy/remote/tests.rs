//! Transfers of real trees over a pair of sockets.

use super::wire::{Item, Message, Special, Stretch, VERSION, Wire};
use super::*;
use crate::storage::copy::content::punch_hole;
use crate::storage::copy::tests::*;
use crate::storage::copy::walker::Standing;
use crate::storage::copy::{CopyError, Passes, is_interruption};
use crate::types::{Backend, Bytes};
use std::ffi::CString;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

const ROOM: Bytes = Bytes::mebi(64);

fn summary() -> Summary {
    Summary {
        size: 1,
        backend: Backend::Directory,
        resize_due: false,
        notes: Default::default(),
        pause_millis: 0,
    }
}

/// Runs `passes` against a receiver, and gives what the receiver ended with.
fn transfer(
    source: &Path,
    copy: &Path,
    room: Bytes,
    passes: impl FnOnce(&mut Sender<UnixStream>) -> io::Result<()>,
) -> io::Result<Summary> {
    let (near, far) = UnixStream::pair().unwrap();
    let is_directory = source.is_dir();
    std::thread::scope(|scope| {
        let receiver = scope.spawn(|| Receiver::new(far, copy, room, &mut |_| Ok(()))?.run(is_directory));
        let mut sender = Sender::new(near, source);
        let _ = sender
            .greet()
            .and_then(|()| passes(&mut sender))
            .and_then(|()| sender.finish(summary()));
        drop(sender);
        receiver.join().unwrap()
    })
}

fn noise(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn a_transfer_keeps_links_holes_special_files_attributes_and_names_of_any_bytes() {
    let (dir, source, copy) = trees();
    fill_with_oddities(&source, dir.path());
    let passes = |sender: &mut Sender<_>| {
        sender
            .live_pass(&mut |_| Ok(()))
            .and_then(|()| sender.last_pass(&mut |_| Ok(())))
    };
    transfer(&source, &copy, ROOM, passes).unwrap();
    assert_eq!(describe(&copy), describe(&source));
    assert!(fs::metadata(copy.join("sparse")).unwrap().blocks() < 64);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
}

#[test]
fn the_last_pass_leaves_an_equal_copy_whatever_changed_and_wherever_an_earlier_connection_broke() {
    for (seed, (_dir, source, copy), mut random) in random_trees(120) {
        let mut left = seed % 9;
        let mut break_off = |_| {
            left = left.checked_sub(1).ok_or_else(|| io::Error::other("cut"))?;
            Ok(())
        };
        let broken = transfer(&source, &copy, ROOM, |sender| {
            sender.live_pass(&mut break_off).and(Err(io::Error::other("cut")))
        });
        assert!(is_interruption(&broken.unwrap_err()), "seed {seed}");
        let passes = |sender: &mut Sender<_>| meddled_passes(sender, &source, seed, &mut random);
        transfer(&source, &copy, ROOM, passes).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(describe(&copy), describe(&source), "seed {seed}");
    }
}

#[test]
fn only_the_blocks_that_differ_are_sent_again_after_a_change_or_a_break_and_a_new_hole_is_given_back() {
    let (_dir, source, copy) = trees();
    fs::write(source.join("large"), noise(3 << 20, 1)).unwrap();
    fs::write(source.join("small"), noise(1000, 2)).unwrap();
    age();
    let large = open_to_write(source.join("large"));
    let mut sent = Bytes::ZERO;
    let passes = |sender: &mut Sender<_>| {
        sender.live_pass(&mut |_| Ok(()))?;
        punch_hole(&large, 0..1 << 20)?;
        large.write_all_at(b"changed", 2 << 20)?;
        large.write_all_at(b"more", 3 << 20)?;
        counted_last_pass(sender).map(|count| sent = count)
    };
    transfer(&source, &copy, ROOM, passes).unwrap();
    assert!((8196..=9196).contains(&sent.get()), "{sent}");
    assert!(fs::metadata(copy.join("large")).unwrap().blocks() < 4200);
    assert!(fs::read(copy.join("large")).unwrap() == fs::read(source.join("large")).unwrap());

    // A loss of power can leave any bytes in a file of the right size and time.
    open_to_write(copy.join("large"))
        .write_all_at(b"torn", 1 << 20)
        .unwrap();
    let passes = |sender: &mut Sender<_>| counted_last_pass(sender).map(|count| sent = count);
    transfer(&source, &copy, ROOM, passes).unwrap();
    assert_eq!(sent.get(), 8192 + 1000);
    assert!(fs::read(copy.join("large")).unwrap() == fs::read(source.join("large")).unwrap());
}

#[test]
fn scattered_and_adjacent_pages_are_sent_once_also_across_windows() {
    let (_dir, source, copy) = trees();
    fs::write(source.join("table"), noise((17 << 20) + 100, 1)).unwrap();
    age();
    let table = open_to_write(source.join("table"));
    let pages: Vec<u64> = [0, 2, 31, 32, 2047, 2048, 2175].into_iter().chain(100..170).collect();
    let mut sent = Bytes::ZERO;
    let passes = |sender: &mut Sender<_>| {
        sender.live_pass(&mut |_| Ok(()))?;
        for page in &pages {
            table.write_all_at(b"changed", page * 8192 + 8185)?;
        }
        table.write_all_at(b"changed", 17 << 20)?;
        counted_last_pass(sender).map(|count| sent = count)
    };
    transfer(&source, &copy, ROOM, passes).unwrap();
    assert_eq!(sent.get(), pages.len() as u64 * 8192 + 100);
    assert!(fs::read(copy.join("table")).unwrap() == fs::read(source.join("table")).unwrap());
}

#[test]
fn a_copy_that_outgrows_its_room_or_whose_source_changes_in_the_last_pass_does_not_count() {
    let (_dir, source, copy) = trees();
    (0..8).for_each(|name| fs::write(source.join(name.to_string()), vec![1; 1 << 20]).unwrap());
    let outgrown = transfer(&source, &copy, Bytes::mebi(2), |sender| {
        sender.last_pass(&mut |_| Ok(()))
    });
    assert_eq!(CopyError::of(&outgrown.unwrap_err()), Some(&CopyError::OutOfRoom));
    assert!(crate::storage::walk::usage(&copy, || Ok(())).unwrap().bytes <= Bytes::mebi(3));

    let mut write = |_| {
        std::thread::sleep(std::time::Duration::from_millis(15));
        (0..8).try_for_each(|name| open_to_write(source.join(name.to_string())).write_all_at(b"x", 0))
    };
    assert!(is_interruption(
        &transfer(&source, &copy, ROOM, |sender| sender.last_pass(&mut write)).unwrap_err()
    ));
}

#[test]
fn a_file_that_a_pass_read_in_the_middle_of_a_long_write_does_not_pass_for_sent() {
    let (_dir, source, copy) = trees();
    fs::write(source.join("log"), "first half, second half").unwrap();
    age();
    let passes = |sender: &mut Sender<_>| {
        sender.live_pass(&mut |_| Ok(()))?;
        fs::write(copy.join("log"), "first half")?;
        sender.last_pass(&mut |_| Ok(()))
    };
    let outcome = transfer(&source, &copy, ROOM, passes);
    assert!(outcome.is_err_and(|error| is_interruption(&error)) || describe(&copy) == describe(&source));
}

/// Gives these bytes, and takes any.
struct Tape(io::Cursor<Vec<u8>>);

impl Read for Tape {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Tape {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn directory_known_as(known: Option<Standing>) -> Item {
    Item::Directory {
        identity: (1, 1),
        is_no_cow: false,
        known,
    }
}

fn directory() -> Item {
    directory_known_as(Some(Standing::Empty))
}

fn entry(name: &str, item: Item) -> Message {
    Message::Entry(CString::new(name).unwrap(), item)
}

fn file(length: u64) -> Item {
    Item::File {
        length,
        is_no_cow: false,
        updates: true,
    }
}

fn data(offset: u64, length: u64) -> Message {
    Message::Data(Stretch { offset, length })
}

/// A pass that has entered its root, and goes on with these.
fn stream(messages: Vec<Message>) -> Vec<u8> {
    let mut bytes = io::Cursor::new(Vec::new());
    let mut wire = Wire::new(&mut bytes);
    let opening = [
        Message::Version(VERSION),
        Message::BeginPass { is_last: true },
        entry("data", directory()),
    ];
    for message in opening.into_iter().chain(messages) {
        wire.send(&message).unwrap();
        if let Message::Data(Stretch { length, .. }) = message
            && length < 100_000
        {
            wire.send_unframed(&vec![7; length as usize]).unwrap();
        }
    }
    wire.flush().unwrap();
    bytes.into_inner()
}

fn play(bytes: Vec<u8>, copy: &Path) -> io::Error {
    let mut watch = |_| Ok(());
    let receiver = Receiver::new(Tape(io::Cursor::new(bytes)), copy, Bytes::mebi(1), &mut watch).unwrap();
    receiver.run(true).unwrap_err()
}

#[test]
fn a_receiver_refuses_each_path_and_length_that_is_out_of_bounds() {
    let (_dir, _, copy) = trees();
    let compare = |offset, length| Message::Compare(Stretch { offset, length });
    for (messages, cause) in [
        (vec![entry("..", directory())], "a name that no file can have"),
        (vec![entry("../source/x", file(0))], "a name that no file can have"),
        (vec![entry("", Item::Removed)], "a name that no file can have"),
        (
            vec![entry(&"x".repeat(256), Item::Removed)],
            "a name that no file can have",
        ),
        ((0..300).map(|_| entry("d", directory())).collect(), "nested too deep"),
        (vec![entry("f", file(10)), data(5, 6)], "6 bytes at 5, for a file of 10"),
        (vec![entry("f", file(10)), data(u64::MAX, 2)], "for a file of 10"),
        (
            vec![entry("f", file(1 << 30)), data(0, 1 << 29)],
            "536870912 bytes at 0",
        ),
        (
            vec![entry("f", file(1 << 30)), compare(0, 1 << 29)],
            "536870912 bytes at 0",
        ),
        (
            vec![Message::Extended {
                name: Vec::new(),
                value: vec![0; 200_000],
            }],
            "a message of 200",
        ),
        (
            vec![entry(
                "f",
                Item::Special(Special::Node {
                    mode: 0o100_644,
                    device: 0,
                }),
            )],
            "no known kind",
        ),
    ] {
        let error = play(stream(messages), &copy).to_string();
        assert!(error.contains(cause), "{error}, and not {cause}");
    }
}

/// Well-formed turns, so that a stream gets far, with names and links that point outside.
fn hostile_turn(outside: &Path, random: &mut fastrand::Rng) -> Vec<Message> {
    let attributes = || {
        let owner = fs::metadata(outside).unwrap();
        vec![
            Message::Owner {
                user: owner.uid(),
                group: owner.gid(),
            },
            Message::ModeAndTimes {
                mode: 0o777,
                accessed: (1, 0),
                modified: (1, 0),
            },
        ]
    };
    let name = match random.u8(..40) {
        0 => "../../source/victim",
        1 => "a/victim",
        2 => "..",
        other => ["a", "b", "victim"][usize::from(other) % 3],
    };
    let target = [outside.to_owned(), outside.join("victim")][random.usize(..2)].clone();
    let link = Special::Symlink(CString::new(target.to_str().unwrap()).unwrap());
    let known = [Some(Standing::Empty), Some(Standing::Mirrored), None][random.usize(..3)];
    let (mut turn, ends) = match random.u8(..9) {
        0..3 => (vec![entry(name, Item::Special(link))], true),
        3 | 4 => (vec![entry(name, file(9)), data(0, 9)], true),
        5 => (vec![entry(name, directory_known_as(known))], false),
        6 => (vec![entry(name, Item::FirstNameOf((1, random.u64(..99))))], false),
        7 => (vec![entry(name, Item::LinkTo((1, random.u64(..3))))], false),
        _ => (vec![entry(name, Item::Removed)], false),
    };
    turn.extend(attributes().into_iter().filter(|_| ends));
    turn
}

#[test]
fn no_stream_however_made_or_damaged_has_a_receiver_panic_or_touch_anything_outside_its_copy() {
    let (dir, outside, _) = trees();
    fs::write(outside.join("victim"), "kept").unwrap();
    fs::create_dir(dir.path().join("staging")).unwrap();
    let (copy, before) = (dir.path().join("staging/data"), describe(&outside));
    let rounds = std::env::var("BERTH_STREAMS").map_or(1500, |count| count.parse().unwrap());
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = stream((0..12).flat_map(|_| hostile_turn(&outside, &mut random)).collect());
        // A link's target is left whole, so that no damage can aim it at a file that is not the test's.
        let path = outside.to_str().unwrap().as_bytes();
        let is_in_target = |bytes: &[u8], at: usize| {
            bytes[at.saturating_sub(path.len() + 12)..bytes.len().min(at + path.len() + 2)]
                .windows(path.len())
                .any(|it| it == path)
        };
        for _ in 0..seed % 4 {
            let at = random.usize(..bytes.len());
            if !is_in_target(&bytes, at) {
                bytes[at] = random.u8(..);
            }
        }
        play(bytes, &copy);
        assert_eq!(describe(&outside), before, "seed {seed}");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
}

#[test]
fn a_rename_sends_no_data_again_and_the_copy_never_has_any_twice() {
    let (_dir, source, copy) = trees();
    let renames = fill_for_renames(&source);
    age();
    let (mut sent, mut most) = (Bytes::ZERO, Bytes::ZERO);
    let passes = |sender: &mut Sender<_>| {
        sender.live_pass(&mut |_| Ok(()))?;
        renames.iter().for_each(|(from, to)| fs::rename(from, to).unwrap());
        sender.live_pass(&mut |count| {
            sent += count;
            most = most.max(crate::storage::walk::usage(&copy, || Ok(())).unwrap_or_default().bytes);
            Ok(())
        })?;
        sender.last_pass(&mut |_| Ok(()))
    };
    transfer(&source, &copy, ROOM, passes).unwrap();
    assert_eq!(describe(&copy), describe(&source));
    assert_eq!(sent, Bytes::ZERO);
    assert!(most < Bytes::mebi(7), "{most}");
}

#[test]
fn what_is_gone_makes_way_before_anything_new_arrives_also_on_a_new_connection() {
    let (_dir, source, copy) = trees();
    let renames = fill_for_renames(&source);
    transfer(&source, &copy, ROOM, |sender| sender.last_pass(&mut |_| Ok(()))).unwrap();
    renames.iter().for_each(|(from, to)| fs::rename(from, to).unwrap());
    let has_old = || {
        ["second/large", "first/many"]
            .iter()
            .any(|path| copy.join(path).exists())
    };
    let mut watch = |sent: Bytes| {
        assert!(sent == Bytes::ZERO || !has_old());
        Ok(())
    };
    transfer(&source, &copy, ROOM, |sender| sender.last_pass(&mut watch)).unwrap();
    assert_eq!(describe(&copy), describe(&source));
}

#[test]
fn no_rename_reaches_outside_the_copy() {
    let trail = |names: &[&str]| -> Vec<CString> { names.iter().map(|name| CString::new(*name).unwrap()).collect() };
    for outside in [
        trail(&["..", "source", "victim"]),
        trail(&["../source/victim"]),
        trail(&["link", "victim"]),
    ] {
        let (_dir, source, copy) = trees();
        fs::write(source.join("victim"), "whole").unwrap();
        fs::create_dir(&copy).unwrap();
        fs::write(copy.join("own"), "").unwrap();
        std::os::unix::fs::symlink(&source, copy.join("link")).unwrap();
        let (near, far) = UnixStream::pair().unwrap();
        let mut wire = Wire::new(near);
        for message in [
            Message::Version(VERSION),
            Message::BeginPass { is_last: true },
            Message::Hold {
                from: trail(&["own"]),
                number: 0,
            },
            Message::Hold {
                from: outside.clone(),
                number: 1,
            },
            Message::Put { number: 0, to: outside },
            Message::EndPass { entries: 0 },
        ] {
            wire.send(&message).unwrap();
        }
        wire.flush().unwrap();
        Receiver::new(far, &copy, ROOM, &mut |_| Ok(()))
            .unwrap()
            .run(true)
            .unwrap_err();
        assert_eq!(fs::read_to_string(source.join("victim")).unwrap(), "whole");
    }
}

/// tmpfs has none, as ZFS has none.
#[test]
fn no_clones_are_kept_on_a_filesystem_that_cannot_say_where_their_blocks_are() {
    assert!(!super::bases::has_extents(Path::new("/dev/shm")).unwrap());
}
