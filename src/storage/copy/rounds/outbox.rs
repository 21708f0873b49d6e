//! The primary's side: each instant is set aside in a mirror, and sent from there once the pods run again.

use super::scrub::Scrub;
use super::{Currency, Greeting, Notice, Received, Shared, Since};
use crate::storage::copy::remote::{Sender, Still, Summary, Wire};
use crate::storage::copy::{Copier, Watch, interruption, place};
use crate::storage::{Fs, RealFs};
use crate::types::{Bytes, VolumeId};
use std::io::{self, Read, Write};
use std::path::PathBuf;

const LATEST: &str = "latest";
/// On btrfs, the snapshot that the standby has.
const EARLIER: &str = "earlier";
const BASES: &str = "bases";

/// A volume that has a standby.
pub struct Mirrored {
    pub id: VolumeId,
    /// Its data.
    pub source: PathBuf,
    /// An empty directory on its filesystem, out of every tenant's reach.
    pub dir: PathBuf,
}

impl Mirrored {
    fn mirror(&self) -> PathBuf {
        self.dir.join(LATEST).join(self.source.file_name().unwrap_or_default())
    }

    fn new_copier(&self) -> io::Result<Copier> {
        RealFs.make_dir(&self.dir.join(LATEST), 0o700)?;
        Copier::of_volume(&self.source, &self.mirror(), Bytes::ZERO).map(Copier::repeated)
    }
}

struct Lane<S> {
    volume: Mirrored,
    sender: Sender<Shared<S>>,
    /// Whether each of its instants is a new snapshot of btrfs's.
    by_snapshots: bool,
}

pub struct Outbox<S> {
    wire: Wire<Shared<S>>,
    lanes: Vec<Lane<S>>,
    /// One for each volume. The caller gives them their room, and makes their passes.
    pub copiers: Vec<Copier>,
    /// From just before the instant that was last sent.
    sent: Option<Since>,
    /// Whether the mirrors have that instant.
    is_as_sent: bool,
}

impl<S: Read + Write> Outbox<S> {
    pub fn open(stream: S, volumes: Vec<Mirrored>) -> io::Result<Self> {
        let stream = Shared::new(stream);
        let mut outbox = Self {
            wire: Wire::new(stream.share()),
            lanes: Vec::new(),
            copiers: Vec::new(),
            sent: None,
            is_as_sent: false,
        };
        outbox.exchange(&Greeting::of(volumes.iter().map(|volume| volume.id.clone())))?;
        for volume in volumes {
            let copier = volume.new_copier()?;
            let mut sender = Sender::new(stream.share(), &volume.mirror());
            if !copier.is_snapshot() {
                RealFs.make_dir(&volume.dir.join(BASES), 0o700)?;
                sender.keep_bases(Some(&volume.dir.join(BASES)))?;
            }
            outbox.lanes.push(Lane {
                by_snapshots: copier.is_snapshot(),
                volume,
                sender,
            });
            outbox.copiers.push(copier);
        }
        Ok(outbox)
    }

    fn exchange(&mut self, message: &impl serde::Serialize) -> io::Result<()> {
        self.wire.send(message)?;
        self.wire.receive().map(|Received| ())
    }

    pub fn may_have_changed(&self) -> io::Result<bool> {
        let Some(sent) = self.sent else { return Ok(true) };
        for lane in &self.lanes {
            if sent.may_have_changed(&lane.volume.source)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn say_unchanged(&mut self, currency: Currency) -> io::Result<()> {
        self.exchange(&Notice::Unchanged(currency))
    }

    pub fn say_delayed(&mut self, why: &str) -> io::Result<()> {
        self.exchange(&Notice::Delayed(why.into()))
    }

    /// Comes before the copiers' first pass for an instant.
    pub fn begin_round(&mut self) -> io::Result<Since> {
        let was_sent = std::mem::take(&mut self.is_as_sent);
        for (lane, copier) in self.lanes.iter().zip(&mut self.copiers) {
            if lane.by_snapshots && was_sent {
                let (latest, earlier) = (lane.volume.dir.join(LATEST), lane.volume.dir.join(EARLIER));
                RealFs.rename(&latest, &earlier)?;
                *copier = lane.volume.new_copier()?;
            }
        }
        Ok(Since::now())
    }

    /// Sends the instant that the copiers have made. It returns when the standbys have all of it on their disks.
    pub fn send(&mut self, began: Since, currency: Currency, summaries: Vec<Summary>, watch: Watch) -> io::Result<()> {
        let mut lanes = self.lanes.iter().zip(&self.copiers);
        if lanes.any(|(lane, copier)| lane.by_snapshots != copier.is_snapshot()) {
            return Err(interruption("a subvolume or a mount has come or gone inside it"));
        }
        self.wire.send(&Notice::Round(currency, summaries))?;
        self.wire.flush()?;
        for (lane, copier) in self.lanes.iter_mut().zip(&mut self.copiers) {
            let (written, earlier) = (copier.next_round(), lane.volume.dir.join(EARLIER));
            // The names that it keeps for hard links are not the volume's.
            place::Links::remove(&lane.volume.mirror())?;
            let still = Still {
                taken: began,
                written: written.as_ref().filter(|_| !lane.by_snapshots),
                earlier: lane.by_snapshots.then_some(&earlier),
            };
            lane.sender.send_instant(still, watch)?;
        }
        let Received = self.wire.receive()?;
        (self.sent, self.is_as_sent) = (Some(began), true);
        let mut earlier = self.lanes.iter().map(|lane| lane.volume.dir.join(EARLIER));
        earlier.try_for_each(|snapshot| RealFs.remove(&snapshot))
    }

    /// Has the standbys check about `amount` more of the last round, past the `done` bytes that they have. Returns how much
    /// they have then, or nothing if that is all. A difference ends the stream.
    pub fn scrub(&mut self, done: Bytes, amount: Bytes) -> io::Result<Option<Bytes>> {
        if !self.is_as_sent {
            return Ok(Some(done));
        }
        self.wire.send(&Notice::Scrub)?;
        let mut scrub = Scrub::new(&mut self.wire, done, amount);
        for (number, lane) in self.lanes.iter().enumerate() {
            scrub.send_checks(number, &lane.volume.mirror())?;
        }
        let done = scrub.finish()?;
        self.wire.receive().map(|Received| done)
    }
}
