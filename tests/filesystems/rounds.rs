//! A standby has each instant of its volumes whole, whenever its stream is cut.

use crate::disk::{Disk, assert_equal, describe, sh};
use crate::writes::{Mapping, open, open_direct, write_block};
use berth::storage::backend::Notes;
use berth::storage::copy::Passes;
use berth::storage::copy::remote::{Report, Summary};
use berth::storage::copy::rounds::spool::{self, Spool};
use berth::storage::copy::rounds::{Currency, Inbox, Mirrored, News, Outbox};
use berth::storage::{self, RealFs};
use berth::types::{Backend, Bytes, VolumeId};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

const FILL: &str = "mkdir -p a/deep b; for f in a/deep/big b/big b/linked; do head -c 6000000 /dev/urandom >$f; done
                    ln b/linked a/link; echo one >a/small; echo two >b/small; fallocate -l 5M a/unwritten";
const ROOM: Bytes = Bytes::mebi(1024);

/// It breaks once so many bytes have been written to it.
struct Metered<'a>(UnixStream, &'a AtomicI64);

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Metered<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.1.load(Ordering::SeqCst) < 0 {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let count = self.0.write(bytes)?;
        self.1.fetch_sub(count as i64, Ordering::SeqCst);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Two directories and an image on one filesystem, and their standbys on another.
struct Pair {
    disks: [Disk; 2],
    sources: [PathBuf; 3],
    /// How much more the primary may write to the stream.
    budget: AtomicI64,
}

const BACKENDS: [Backend; 3] = [Backend::Directory, Backend::Directory, Backend::Image];

fn id(at: usize) -> VolumeId {
    VolumeId::derive(&[&at.to_string()])
}

impl Pair {
    fn new(from: &str, to: &str, is_plain: bool) -> Self {
        let disks = [Disk::new(from), Disk::new(to)];
        let mut sources = ["one", "two", "three"].map(|name| disks[0].volume(name, is_plain).0);
        sources[..2].iter().for_each(|source| sh(source, FILL));
        sh(
            &disks[0].root(),
            "rmdir three/data; fallocate -l 16M three/image; echo x | dd of=three/image conv=notrunc status=none",
        );
        sources[2].set_file_name("image");
        (0..3).for_each(|at| sh(&disks[1].root(), &format!("mkdir -p volumes/{}", id(at))));
        Self {
            disks,
            sources,
            budget: AtomicI64::new(i64::MAX),
        }
    }

    /// As a new agent finds them.
    fn spools(&self) -> Vec<Spool> {
        let store = storage::Disk {
            fs: RealFs,
            root: self.disks[1].root(),
        };
        let read = |at: usize| Spool::read(&store, &id(at), &id(at), BACKENDS[at]).unwrap();
        let mut spools: Vec<Spool> = (0..3).map(read).collect();
        spool::recover(&mut spools, &mut |_| Ok(())).unwrap();
        spools
    }

    /// Opens a stream, and returns the standbys' last news. They fail in the nth stretch that they apply.
    fn connect(&self, mut fails_at: usize, work: impl FnOnce(&mut Outbox<Metered>)) -> io::Result<News> {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mirrored = |at: usize| {
            let dir = self.disks[0].root().join(VolumeId::random().unwrap().as_str());
            std::fs::create_dir(&dir).unwrap();
            Mirrored {
                id: id(at),
                source: self.sources[at].clone(),
                dir,
            }
        };
        let follow = move || {
            let (mut spools, mut watches) = (self.spools(), [|_: Report| Ok(()); 3]);
            let mut inbox = Inbox::open(theirs, &mut spools, watches.iter_mut().map(|watch| watch as _))?;
            let mut watch = |_| {
                fails_at -= 1;
                if fails_at == 0 {
                    Err(io::Error::other("the power is cut"))
                } else {
                    Ok(())
                }
            };
            loop {
                match inbox.next(&|| vec![ROOM; 3], &mut |_| (), &mut watch)? {
                    differs @ News::Differs(..) => return Ok(differs),
                    _ => inbox.acknowledge()?,
                }
            }
        };
        std::thread::scope(|scope| {
            let standby = scope.spawn(follow);
            work(&mut Outbox::open(Metered(ours, &self.budget), (0..3).map(mirrored).collect()).unwrap());
            standby.join().unwrap()
        })
    }

    /// Returns how many bytes it took. `meanwhile` runs just before the pause.
    fn round(&self, outbox: &mut Outbox<Metered>, meanwhile: impl FnOnce()) -> io::Result<i64> {
        let (since, before) = (outbox.begin_round()?, self.budget.load(Ordering::SeqCst));
        for copier in &mut outbox.copiers {
            copier.room = ROOM;
            copier.live_pass(&mut |_| Ok(()))?;
        }
        meanwhile();
        outbox
            .copiers
            .iter_mut()
            .try_for_each(|it| it.last_pass(&mut |_| Ok(())))?;
        let summary = |backend| Summary {
            size: 1 << 24,
            backend,
            resize_due: false,
            notes: Notes::default(),
            pause_millis: 0,
        };
        let currency = Currency {
            as_of: jiff::Timestamp::now(),
            is_final: false,
        };
        outbox.send(since, currency, BACKENDS.map(summary).into(), &mut |_| Ok(()))?;
        Ok(before - self.budget.load(Ordering::SeqCst))
    }

    fn standby(&self, at: usize) -> PathBuf {
        let dir = self.disks[1].root().join("volumes").join(id(at).as_str());
        dir.join(self.sources[at].file_name().unwrap())
    }

    /// The notes on a standby's directories go when it is closed.
    fn state(&self, of: impl Fn(usize) -> PathBuf) -> String {
        format!("{:#?}", [0, 1, 2].map(|at| describe(&of(at)))).replace("user.berth.mirrors\\\\0", "")
    }

    #[track_caller]
    fn assert_in_sync(&self, case: &str) {
        let (ours, theirs) = (
            self.state(|at| self.sources[at].clone()),
            self.state(|at| self.standby(at)),
        );
        let difference = ours.lines().zip(theirs.lines()).find(|(ours, theirs)| ours != theirs);
        assert_eq!(difference, None, "{case}");
    }
}

fn age() {
    std::thread::sleep(Duration::from_millis(2100));
}

const CHANGES: [&str; 9] = [
    "mv b/big t; mv a/deep/big b/big; mv t a/deep/big; mv a/small b/small",
    "mv a t; mv b a; mv t b",
    "mkdir new; cp b/deep/big new/big; echo x | dd of=new/big conv=notrunc status=none",
    "mv b/deep/big t; rmdir b/deep; mv new b/deep; mv t b/deep/big",
    "fallocate -p -o 200000 -l 300000 a/big; truncate -s 5000001 b/deep/big; chmod 700 b",
    "truncate -s 7000000 b/deep/big; echo more >>a/big; echo x | dd of=b/unwritten seek=99 conv=notrunc status=none",
    "echo more >>b/link; ln a/big b/second",
    "rm a/linked b/second; echo x | dd of=a/big conv=notrunc status=none",
    "rm -r b; echo file >b",
];

fn every_change_arrives(from: &str, to: &str, is_plain: bool) {
    let pair = Pair::new(from, to, is_plain);
    let [first, second, image] = &pair.sources;
    let mapping = Mapping::of(&second.join("a/deep/big"));
    age();
    let ended = pair.connect(usize::MAX, |outbox| {
        pair.round(outbox, || ()).unwrap();
        pair.assert_in_sync("the first round");
        assert!(!outbox.may_have_changed().unwrap());
        mapping.write(100, 1);
        assert!(outbox.may_have_changed().unwrap());
        let sent = pair.round(outbox, || {
            mapping.write(100, 2);
            write_block(&open_direct(image), 1000, 3);
        });
        pair.assert_in_sync("a mapping and direct I/O");
        let most = if from == "ext4" { 2 * 8192 } else { 2 * 4096 };
        assert!(sent.as_ref().unwrap() < &(most + 4096), "{sent:?} bytes for two blocks");
        for (at, change) in CHANGES.iter().enumerate() {
            if at % 2 == 0 {
                sh(first, change);
                pair.round(outbox, || mapping.write(100, at as u8)).unwrap();
            } else {
                pair.round(outbox, || sh(first, change)).unwrap();
            }
            pair.assert_in_sync(change);
        }
    });
    assert!(ended.unwrap_err().to_string().contains("closed the connection"));
    for (at, mut spool) in pair.spools().into_iter().enumerate() {
        spool.close().unwrap();
        assert_equal(&pair.sources[at], &pair.standby(at), "closed");
    }
}

#[test]
fn every_change_arrives_from_xfs_and_only_the_blocks_that_changed_are_sent() {
    every_change_arrives("xfs", "btrfs", false);
}

#[test]
fn every_change_arrives_from_a_subvolume_on_btrfs() {
    every_change_arrives("btrfs", "ext4", false);
}

#[test]
fn every_change_arrives_from_a_plain_directory_on_btrfs() {
    every_change_arrives("btrfs", "btrfs", true);
}

#[test]
fn every_change_arrives_from_ext4() {
    every_change_arrives("ext4", "xfs", false);
}

fn change_all(pair: &Pair, byte: u8) {
    let files = [
        pair.sources[0].join("b/big"),
        pair.sources[1].join("b/big"),
        pair.sources[2].clone(),
    ];
    for file in files.map(|path| open(&path)) {
        (0..64).for_each(|block| write_block(&file, block, byte));
    }
    pair.sources[..2]
        .iter()
        .for_each(|source| sh(source, &format!("echo >a/{byte}; rm -f a/{}", byte - 1)));
}

#[test]
fn the_standbys_of_a_group_have_one_whole_round_wherever_the_next_is_cut_short() {
    let pair = Pair::new("xfs", "ext4", false);
    let cuts = [100_000, 400_000, 700_000].map(|bytes| (bytes, usize::MAX));
    let crashes = [3, 30, 60].map(|stretch| (i64::MAX, stretch));
    let mut outcomes = Vec::new();
    pair.connect(usize::MAX, |outbox| drop(pair.round(outbox, || ())))
        .unwrap_err();
    for (byte, (budget, fails_at)) in (1..).zip(cuts.into_iter().chain(crashes)) {
        let old = pair.state(|at| pair.standby(at));
        change_all(&pair, byte);
        let cut_short = |outbox: &mut Outbox<Metered>| {
            pair.budget.store(budget, Ordering::SeqCst);
            pair.round(outbox, || ()).unwrap_err();
            pair.budget.store(i64::MAX, Ordering::SeqCst);
        };
        pair.connect(fails_at, cut_short).unwrap_err();
        let instants: Vec<_> = pair.spools().iter().map(|spool| spool.applied().unwrap().at).collect();
        assert_eq!(instants, [instants[0]; 3]);
        let is_old = pair.state(|at| pair.standby(at)) == old;
        if !is_old {
            pair.assert_in_sync("recovered");
        }
        outcomes.push(is_old);
    }
    assert_eq!(outcomes, [true, true, true, false, false, false]);
}

#[test]
fn a_round_that_only_some_spools_were_marked_with_is_dropped() {
    let pair = Pair::new("xfs", "xfs", false);
    pair.connect(usize::MAX, |outbox| drop(pair.round(outbox, || ())))
        .unwrap_err();
    let old = pair.state(|at| pair.standby(at));
    change_all(&pair, 1);
    let blocker: &Path = &pair.standby(2).with_file_name("standby.json.new");
    sh(blocker.parent().unwrap(), "rm standby.json.new; mkdir standby.json.new");
    pair.connect(usize::MAX, |outbox| drop(pair.round(outbox, || ()).unwrap_err()))
        .unwrap_err();
    std::fs::remove_dir(blocker).unwrap();
    assert!(pair.spools().iter().all(|spool| spool.applied().is_some()));
    assert!(pair.state(|at| pair.standby(at)) == old);
}

#[test]
fn a_scrub_finds_a_block_that_has_gone_bad_and_the_next_stream_mends_it() {
    let pair = Pair::new("btrfs", "xfs", false);
    let scrub_all = |outbox: &mut Outbox<Metered>| {
        let (mut done, mut parts) = (Some(Bytes::ZERO), 0);
        while let Some(so_far) = done {
            (done, parts) = (outbox.scrub(so_far, Bytes::new(7_000_000))?, parts + 1);
        }
        Ok::<_, io::Error>(parts)
    };
    let news = pair.connect(usize::MAX, |outbox| {
        pair.round(outbox, || ()).unwrap();
        assert_eq!(scrub_all(outbox).unwrap(), 11);
        write_block(&open(&pair.standby(1).join("a/deep/big")), 1400, 7);
        scrub_all(outbox).unwrap_err();
    });
    assert_eq!(news.unwrap(), News::Differs(1, "data/a/deep/big".into()));
    pair.connect(usize::MAX, |outbox| drop(pair.round(outbox, || ())))
        .unwrap_err();
    pair.assert_in_sync("mended");
}
