//! Sends one source to one copy, for as long as an order says so.

use jiff::Timestamp;

use super::Stream;
use crate::agent::Agent;
use crate::agent::pause::Writers;
use crate::agent::store::active::ActiveStore;
use crate::agent::volume::copy::{self, Purpose};
use crate::api::{Departure, DepartureStage};
use crate::cache::{Kind, Name, StoredVolume};
use crate::domain::source;
use crate::storage::copy::remote::{Sender, Summary, interruption, is_interruption};
use crate::storage::{Entry, Record};
use crate::types::{Bytes, Delay, VolumeId};
use std::io;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

const MOST_PASSES_TO_CATCH_UP: u32 = 5;
/// After a pass as short as this, another would gain little.
const SHORT_PASS: Duration = Duration::from_secs(1);
/// Each pass syncs the filesystem on both sides, so those that only keep a copy fresh are at least this far apart.
const LEAST_REST: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);
/// How often a pass reads its order again, and how often a sender at rest shows that it is there.
const HEARTBEAT: Duration = Duration::from_millis(500);

pub struct Session<'a> {
    agent: &'a Agent,
    tasks: &'a tokio::runtime::Handle,
    store: Arc<ActiveStore>,
    source: VolumeId,
    copy: VolumeId,
    purpose: Purpose,
    /// No connection is taken up after this.
    expires: Option<Timestamp>,
    pub peer_node: String,
}

/// A directory in the source's `staging`, for the clones that show what has changed.
struct BasesDir<'a> {
    session: &'a Session<'a>,
    id: VolumeId,
    path: PathBuf,
}

impl<'a> BasesDir<'a> {
    fn new(session: &'a Session<'a>) -> io::Result<Self> {
        let id = VolumeId::random()?;
        session.agent.operations.set_staging(&id, true);
        let mut dir = Self {
            session,
            id,
            path: PathBuf::new(),
        };
        dir.path = session.store.disk.stage(&dir.id)?;
        Ok(dir)
    }
}

impl Drop for BasesDir<'_> {
    fn drop(&mut self) {
        let _ = self.session.store.disk.unstage(&self.id);
        self.session.agent.operations.set_staging(&self.id, false);
    }
}

/// Makes passes until another would shorten the last one but little.
#[derive(Default)]
struct CatchingUp {
    passes: u32,
    previous: Option<Duration>,
}

impl CatchingUp {
    fn is_over_after(&mut self, took: Duration) -> bool {
        self.passes += 1;
        let gains_little = self
            .previous
            .replace(took)
            .is_some_and(|previous| took > previous * 3 / 4);
        took < SHORT_PASS || gains_little || self.passes >= MOST_PASSES_TO_CATCH_UP
    }
}

impl<'a> Session<'a> {
    /// Fails unless a current order has this source sent to that copy.
    pub fn open(
        agent: &'a Agent,
        tasks: &'a tokio::runtime::Handle,
        source: VolumeId,
        copy: VolumeId,
    ) -> io::Result<Self> {
        let refused = || io::Error::other(format!("no order has {source} sent to {copy}"));
        let (data, store) = agent
            .stored_volume(&source)
            .zip(agent.store_of(&source))
            .ok_or_else(refused)?;
        let target: StoredVolume = tasks.block_on(agent.fetch(Kind::StoredVolume, &Name::of(copy.as_str())))?;
        let purpose = copy::why_send(&data, &target).ok_or_else(refused)?;
        let expires = source::order_expires(&target);
        Ok(Self {
            agent,
            tasks,
            store,
            peer_node: target.body.status.node,
            source,
            copy,
            purpose,
            expires,
        })
    }

    pub fn run(&self, stream: Stream) -> io::Result<()> {
        let (record, _) = self.whole()?;
        let mut sender = Sender::new(stream, &self.store.volume(&self.source, &record.attributes).path());
        let has_expired = self.expires.is_some_and(|end| end <= Timestamp::now());
        let sent = sender.greet().and_then(|()| match self.purpose {
            _ if has_expired => Err(io::Error::other(format!(
                "its order is over {} old",
                source::ORDER_LIFE
            ))),
            Purpose::Move => self.send_move(&mut sender),
            Purpose::Clone { max_pause } => self.send_clone(&mut sender, &record, max_pause),
        });
        // A disk that went away meanwhile may come back.
        if let Err(error) = &sent
            && !is_interruption(error)
            && self.store.verify().is_ok()
        {
            sender.give_up(error);
        }
        sent
    }

    /// The source's record, and whether it is due to be resized.
    fn whole(&self) -> io::Result<(Record, bool)> {
        self.store.verify().map_err(interruption)?;
        match self.store.disk.entry(&self.store.id, &self.source) {
            Entry::Whole { record, resize_due } => Ok((record, resize_due)),
            _ => Err(io::Error::other(format!(
                "{} is no longer whole on its disk",
                self.source
            ))),
        }
    }

    fn summary(&self, record: &Record, resize_due: bool, pause: Duration) -> io::Result<Summary> {
        Ok(Summary {
            size: record.attributes.size.get(),
            backend: record.attributes.backend,
            resize_due,
            notes: self.store.volume(&self.source, &record.attributes).notes()?,
            pause_millis: pause.as_millis() as u64,
        })
    }

    /// The order as it is now, and whether the cluster has heard of the source's fence.
    fn departure(&self) -> io::Result<(Departure, bool)> {
        let state = self.agent.runtime.state();
        let data = state
            .cache
            .stored_volumes
            .get(self.source.as_str())
            .filter(|data| data.status.node == self.agent.node);
        let departure = data
            .and_then(|data| data.status.departure.as_deref().cloned())
            .filter(|it| it.to == self.copy && it.stage.is_under_way());
        let is_fenced = data.and_then(|data| data.moved_to()) == Some(&self.copy);
        Ok((
            departure.ok_or_else(|| interruption("its order was withdrawn"))?,
            is_fenced,
        ))
    }

    fn send_move(&self, sender: &mut Sender<Stream>) -> io::Result<()> {
        let (mut catching_up, mut due, mut told) = (CatchingUp::default(), Instant::now(), Instant::now());
        let bases = self
            .departure()?
            .0
            .may_clone
            .then(|| BasesDir::new(self).ok())
            .flatten();
        sender.keep_bases(bases.as_ref().map(|dir| dir.path.as_path()))?;
        loop {
            let (departure, is_fenced) = self.departure()?;
            if is_fenced {
                return self.send_last_pass(sender, bases.is_some());
            }
            if departure.stage == DepartureStage::Copying && Instant::now() >= due {
                let began = Instant::now();
                sender.live_pass(&mut self.pace(bases.is_some()))?;
                sender.is_caught_up |= catching_up.is_over_after(began.elapsed());
                if sender.is_caught_up {
                    due = Instant::now() + LEAST_REST.max(began.elapsed() * 2);
                }
                sender.rest()?;
            } else if told.elapsed() > HEARTBEAT {
                told = Instant::now();
                sender.rest()?;
            } else {
                sleep(POLL);
            }
        }
    }

    /// Only the record on disk proves that no pod can write to the source any more.
    fn send_last_pass(&self, sender: &mut Sender<Stream>, has_bases: bool) -> io::Result<()> {
        let fenced = || match self.whole()? {
            (record, resize_due) if record.moved_to.as_ref() == Some(&self.copy) => Ok((record, resize_due)),
            _ => Err(interruption("its source is not fenced")),
        };
        let (before, _) = fenced()?;
        if self.store.volume(&self.source, &before.attributes).is_in_use()? {
            return Err(interruption("its source is still mounted"));
        }
        sender.last_pass(&mut self.pace(has_bases))?;
        let (record, resize_due) = fenced()?;
        sender.finish(self.summary(&record, resize_due, Duration::ZERO)?)
    }

    /// Follows the order during a pass, and holds the pass to its rate while pods run.
    fn pace(&self, has_bases: bool) -> impl FnMut(Bytes) -> io::Result<()> {
        let (mut looked, mut rate, mut free_at) = (None::<Instant>, None, Instant::now());
        move |sent: Bytes| {
            if looked.is_none_or(|time| time.elapsed() > HEARTBEAT) {
                let (departure, _) = self.departure()?;
                if has_bases && !departure.may_clone && !departure.stage.is_closed() {
                    return Err(interruption("its store needs the room that its clones hold"));
                }
                (looked, rate) = (
                    Some(Instant::now()),
                    departure.max_rate.filter(|_| !departure.stage.is_closed()),
                );
            }
            if let Some(rate) = rate.filter(|_| sent > Bytes::ZERO) {
                // Time in which nothing was sent earns only a moment's credit.
                free_at += Duration::from_secs_f64(sent.get() as f64 / rate.get().max(1) as f64);
                let now = Instant::now();
                free_at = free_at.max(now.checked_sub(POLL).unwrap_or(now));
                sleep(free_at.saturating_duration_since(now));
            }
            Ok(())
        }
    }

    fn send_clone(&self, sender: &mut Sender<Stream>, record: &Record, max_pause: Delay) -> io::Result<()> {
        if record.attributes.is_snapshot() {
            sender.last_pass(&mut |_| Ok(()))?;
            // What is being erased vanishes with no error, and that begins with a rename.
            let (record, resize_due) = self.whole()?;
            return sender.finish(self.summary(&record, resize_due, Duration::ZERO)?);
        }
        let mut catching_up = CatchingUp::default();
        loop {
            let began = Instant::now();
            sender.live_pass(&mut |_| Ok(()))?;
            if catching_up.is_over_after(began.elapsed()) {
                break;
            }
        }
        Self::open(self.agent, self.tasks, self.source.clone(), self.copy.clone()).map_err(interruption)?;
        // Each try pauses pods, so none follows a failure unasked.
        let summary = self
            .send_paused(sender, max_pause)
            .map_err(|error| match error.kind() {
                ErrorKind::WouldBlock => interruption(error),
                _ => io::Error::other(error.to_string()),
            })?;
        sender.finish(summary)
    }

    /// No pod can mount or unmount the source meanwhile.
    fn send_paused(&self, sender: &mut Sender<Stream>, max_pause: Delay) -> io::Result<Summary> {
        let _lock = self.tasks.block_on(self.agent.locks.lock(&self.source));
        let (record, resize_due) = self.whole()?;
        let volume = self.store.volume(&self.source, &record.attributes);
        volume.flush()?;
        let writers = Writers::of(self.agent, self.tasks, std::slice::from_ref(&volume))?;
        let pause = writers.while_paused(&self.copy, max_pause, |is_paused| {
            volume.flush()?;
            sender.last_pass(&mut |_| is_paused())
        })?;
        self.summary(&record, resize_due, pause)
    }
}
