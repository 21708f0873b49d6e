//! Sends one source to one copy, for as long as a request says so.

use crate::agent::transfer::Stream;
use jiff::Timestamp;

use super::pace::{LEAST_REST, POLL, Throttle};
use super::request::Purpose;
use super::{Source, catch_up, request};
use crate::agent::Agent;
use crate::agent::store::active::ActiveStore;
use crate::api::{Outgoing, Stage};
use crate::cache::{Kind, Name, StoredVolume};
use crate::domain::source;
use crate::storage::Record;
use crate::storage::backend::Notes;
use crate::storage::copy::remote::{Sender, Summary};
use crate::storage::copy::{CopyError, Passes, interruption};
use crate::types::{Bytes, Delay, VolumeId};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How often a pass reads its request again, and how often a sender at rest shows that it is there.
const HEARTBEAT: Duration = Duration::from_millis(500);

pub struct Session<'a> {
    agent: &'a Agent,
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

impl<'a> Session<'a> {
    /// Fails unless a current request has this source sent to that copy.
    pub fn open(agent: &'a Agent, source: VolumeId, copy: VolumeId) -> io::Result<Self> {
        let refused = || io::Error::other(format!("no request has {source} sent to {copy}"));
        let (data, store) = agent
            .stored_volume(&source)
            .zip(agent.store_of(&source))
            .ok_or_else(refused)?;
        let target: StoredVolume = agent.fetch(Kind::StoredVolume, &Name::of(copy.as_str()))?;
        let purpose = request::why_send(&data, &target).ok_or_else(refused)?;
        let expires = source::request_expires(&target);
        Ok(Self {
            agent,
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
                "its request is over {} old",
                source::REQUEST_LIFE
            ))),
            Purpose::Move => self.send_move(&mut sender),
            Purpose::Clone { max_pause } => self.send_clone(&mut sender, &record, max_pause),
        });
        // A disk that went away meanwhile may come back.
        if let Err(error) = &sent
            && !matches!(
                CopyError::of(error),
                Some(CopyError::Interrupted(_) | CopyError::NotYet(_))
            )
            && self.store.verify().is_ok()
        {
            sender.give_up(error);
        }
        sent
    }

    /// The source's record, and whether it is due to be resized.
    fn whole(&self) -> io::Result<(Record, bool)> {
        self.store.whole(&self.source)
    }

    fn summary(&self, notes: Notes, pause: Duration) -> io::Result<Summary> {
        let (record, resize_due) = self.whole()?;
        Ok(Summary {
            size: record.attributes.size.get(),
            backend: record.attributes.backend,
            resize_due,
            notes,
            pause_millis: pause.as_millis() as u64,
        })
    }

    /// The request as it is now, and whether the cluster has heard of the source's fence.
    fn outgoing(&self) -> io::Result<(Outgoing, bool)> {
        let withdrawn = || interruption("its request was withdrawn");
        let data = self.agent.stored_volume(&self.source);
        let data = data
            .filter(|data| data.status.node == self.agent.node)
            .ok_or_else(withdrawn)?;
        let is_fenced = data.fence() == Some(&self.copy);
        match data.body.status.outgoing {
            Some(outgoing) if outgoing.to == self.copy && outgoing.stage.is_under_way() => Ok((*outgoing, is_fenced)),
            _ => Err(withdrawn()),
        }
    }

    fn send_move(&self, sender: &mut Sender<Stream>) -> io::Result<()> {
        let mut due = Instant::now();
        let mut reported_at = Instant::now();
        let bases = self.outgoing()?.0.may_clone.then(|| BasesDir::new(self).ok()).flatten();
        sender.keep_bases(bases.as_ref().map(|dir| dir.path.as_path()))?;
        loop {
            let (outgoing, is_fenced) = self.outgoing()?;
            if is_fenced {
                return self.send_last_pass(sender, bases.is_some());
            }
            if outgoing.stage == Stage::Filling && Instant::now() >= due {
                let began = Instant::now();
                let mut pace = self.pace(bases.is_some());
                if sender.is_caught_up {
                    sender.live_pass(&mut pace)?;
                    due = Instant::now() + LEAST_REST.max(began.elapsed() * 2);
                } else {
                    catch_up(std::slice::from_mut(sender), &mut pace)?;
                    sender.is_caught_up = true;
                    due = Instant::now() + LEAST_REST;
                }
                sender.rest()?;
            } else if reported_at.elapsed() > HEARTBEAT {
                reported_at = Instant::now();
                sender.rest()?;
            } else {
                sleep(POLL);
            }
        }
    }

    /// Only the record on disk proves that no pod can write to the source any more.
    fn send_last_pass(&self, sender: &mut Sender<Stream>, has_bases: bool) -> io::Result<()> {
        let fenced = || match self.whole()? {
            (record, resize_due) if record.fence.as_ref() == Some(&self.copy) => Ok((record, resize_due)),
            _ => Err(interruption("its source is not fenced")),
        };
        let (before, _) = fenced()?;
        if self.store.volume(&self.source, &before.attributes).is_in_use()? {
            return Err(interruption("its source is still mounted"));
        }
        sender.last_pass(&mut self.pace(has_bases))?;
        let (record, _) = fenced()?;
        let notes = self.store.volume(&self.source, &record.attributes).notes()?;
        sender.finish(self.summary(notes, Duration::ZERO)?)
    }

    /// Follows the request during a pass, and holds the pass to its rate while pods run.
    fn pace(&self, has_bases: bool) -> impl FnMut(Bytes) -> io::Result<()> {
        let (mut looked, mut rate, mut throttle) = (None::<Instant>, None, Throttle::new());
        move |sent: Bytes| {
            if looked.is_none_or(|time| time.elapsed() > HEARTBEAT) {
                let (outgoing, _) = self.outgoing()?;
                if has_bases && !outgoing.may_clone && !outgoing.stage.is_closed() {
                    return Err(interruption("its store needs the room that its clones hold"));
                }
                (looked, rate) = (
                    Some(Instant::now()),
                    outgoing.max_rate.filter(|_| !outgoing.stage.is_closed()),
                );
            }
            throttle.wait(sent, rate);
            Ok(())
        }
    }

    fn send_clone(&self, sender: &mut Sender<Stream>, record: &Record, max_pause: Delay) -> io::Result<()> {
        let senders = std::slice::from_mut(sender);
        let is_live = !record.attributes.is_snapshot();
        if is_live {
            catch_up(senders, &mut |_| Ok(()))?;
            Self::open(self.agent, self.source.clone(), self.copy.clone()).map_err(interruption)?;
        }
        let source = Source {
            store: &self.store,
            id: &self.source,
            attributes: &record.attributes,
        };
        let taken = self
            .agent
            .take_instant(&self.copy, max_pause, &[source], senders, &mut |_| Ok(()));
        let mut moment = taken.map_err(|error| match CopyError::of(&error) {
            // Each try pauses pods, so none follows a failure unasked.
            Some(CopyError::Interrupted(why)) if is_live => io::Error::other(why.clone()),
            _ => error,
        })?;
        sender.finish(self.summary(moment.notes.pop().unwrap_or_default(), moment.pause)?)
    }
}
