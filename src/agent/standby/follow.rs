//! The thread that takes the rounds of one group of standbys, and seals them.
//!
//! Keeps true: nothing is written to data whose record is not that of an open standby, and a standby is sealed only with a
//! whole round of its primary, once that is fenced or has lost its lease.

use super::Link;
use super::lease::uptime;
use super::watch::Following;
use crate::agent::store::active::ActiveStore;
use crate::agent::{Agent, data_key};
use crate::api::{Seal, SealAfter};
use crate::storage::copy::remote::Report;
use crate::storage::copy::rounds::spool::{self, Spool};
use crate::storage::copy::rounds::{Currency, Inbox, News};
use crate::storage::copy::{CopyError, interruption, not_yet};
use crate::storage::{Entry, Record, backend};
use crate::types::{Bytes, Role, Sealed, VolumeAttributes, VolumeId};
use jiff::Timestamp;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// The first tries often come before the primary's agent has heard of the standby.
const QUIET_TRIES: u32 = 4;
/// A stream that got as far as reading the volumes costs more to begin again.
const AFTER_A_FAILED_ROUND: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// Each standby, and its primary.
    pub pairs: Vec<(VolumeId, VolumeId)>,
    /// The primaries' node.
    pub node: String,
    /// The ID of a request to be sealed once the lease has run out.
    pub lease_end: Option<String>,
}

impl Assignment {
    fn ids(&self) -> impl Iterator<Item = &VolumeId> {
        self.pairs.iter().map(|(id, _)| id)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.ids().any(|id| other.ids().any(|theirs| theirs == id))
    }
}

pub struct Follower {
    pub assignment: Assignment,
    pub link: Arc<Link>,
    pub thread: JoinHandle<()>,
}

impl Follower {
    pub fn start(agent: &Arc<Agent>, assignment: Assignment) -> io::Result<Self> {
        let link: Arc<Link> = Arc::default();
        let group = Group {
            agent: agent.clone(),
            assignment: assignment.clone(),
            link: link.clone(),
        };
        let thread = std::thread::Builder::new().spawn(move || group.run())?;
        Ok(Self {
            assignment,
            link,
            thread,
        })
    }
}

struct Group {
    agent: Arc<Agent>,
    assignment: Assignment,
    link: Arc<Link>,
}

impl Group {
    fn run(&self) {
        let (mut pause, mut tries) = (FIRST_RETRY, 0);
        while let Err(error) = self.follow(&mut || (pause, tries) = (FIRST_RETRY, 0)) {
            if self.link.ensure_not_cut().is_err() {
                break;
            }
            let is_passing = matches!(
                CopyError::of(&error),
                Some(CopyError::Interrupted(_) | CopyError::NotYet(_))
            );
            tries += 1;
            if tries > QUIET_TRIES || !is_passing {
                self.each(|known| {
                    known.set_problem(Some(&error.to_string()));
                    known.is_interrupted = true;
                });
            }
            let is_urgent = is_passing || self.assignment.lease_end.is_some();
            self.link.rest(if is_urgent { pause } else { AFTER_A_FAILED_ROUND });
            pause = LAST_RETRY.min(pause * 2);
        }
        self.each(|known| known.open_to = None);
        self.agent.standbys.changed.notify_one();
    }

    fn each(&self, mut change: impl FnMut(&mut Following)) {
        let mut all = self.agent.standbys.following.lock();
        self.assignment
            .ids()
            .for_each(|id| all.get_mut(id).map_or((), &mut change));
    }

    /// The request to be sealed that all the standbys have now.
    fn request(&self) -> Option<Seal> {
        let mut all = self
            .assignment
            .ids()
            .map(|id| self.agent.stored_volume(id)?.body.status.seal);
        let first = all.next()??;
        all.all(|other| other.as_ref() == Some(&first)).then_some(*first)
    }

    fn standby(&self, id: &VolumeId, primary: &VolumeId) -> io::Result<(Arc<ActiveStore>, Record)> {
        let store = self
            .agent
            .store_of(id)
            .ok_or_else(|| not_yet("its store is not in use"))?;
        store.verify().map_err(not_yet)?;
        match store.disk.entry(&store.id, id) {
            Entry::Whole { record, .. } if record.attributes.standby_of() == Some(primary) => Ok((store, record)),
            _ => Err(not_yet(format!(
                "the record of {id} is not that of a standby of {primary}"
            ))),
        }
    }

    /// Ends once the standbys are sealed. `on_news` is called whenever the primary is heard.
    fn follow(&self, on_news: &mut dyn FnMut()) -> io::Result<()> {
        let Assignment { pairs, lease_end, .. } = &self.assignment;
        let found = pairs.iter().map(|(id, primary)| self.standby(id, primary));
        let standbys: Vec<(Arc<ActiveStore>, Record)> = found.collect::<io::Result<_>>()?;
        let request = self.request().map(|seal| seal.id);
        let sealed_for = |record: &Record| record.sealed.as_ref().map(|sealed| sealed.request.clone());
        if request.is_some() && standbys.iter().all(|(_, record)| sealed_for(record) == request) {
            return Ok(());
        }
        let mut spools = Vec::new();
        for ((id, primary), (store, record)) in pairs.iter().zip(&standbys) {
            if record.sealed.is_some() {
                self.unseal(id, primary)?;
            }
            spools.push(Spool::read(&store.disk, id, primary, record.attributes.backend)?);
        }
        spool::recover(&mut spools, &mut |_| Ok(()))?;
        self.take_stock(&spools);
        let request = match lease_end {
            Some(request) => request.clone(),
            None => self.receive(&standbys, &mut spools, on_news)?,
        };
        self.each(|known| known.open_to = None);
        self.seal(&mut spools, &request)
    }

    /// The instant that all the standbys have of their present primaries, if they have one.
    fn instant(spools: &[Spool]) -> Option<Timestamp> {
        let mut all = spools.iter().map(|spool| {
            let round = spool.applied().filter(|round| round.of == spool.of);
            round.map(|round| round.at)
        });
        let first = all.next()??;
        all.all(|other| other == Some(first)).then_some(first)
    }

    fn take_stock(&self, spools: &[Spool]) {
        let mut all = self.agent.standbys.following.lock();
        for spool in spools {
            if let Some(known) = all.get_mut(&spool.id) {
                known.open_to = Some(spool.of.clone());
                known.lag.get_or_insert_default().restart(Self::instant(spools));
            }
        }
    }

    /// Earlier data of the same volume on a standby's store.
    fn seed_for(&self, store: &ActiveStore, standby: &VolumeAttributes) -> Option<PathBuf> {
        let state = self.agent.runtime.state();
        let is_like_it = |old: &&crate::cache::StoredVolume| {
            let attributes = old.attributes();
            let has_its_form = backend::of(attributes.backend).data_name() == backend::of(standby.backend).data_name();
            let is_of_its_volume = Some(old.lineage()) == standby.lineage.as_ref();
            attributes.store == store.id && is_of_its_volume && has_its_form && old.is_whole()
        };
        let superseded = state
            .cache
            .stored_volumes
            .all()
            .filter(|old| matches!(old.role(), Role::Superseded(_)));
        let latest = superseded
            .filter(is_like_it)
            .max_by_key(|old| old.attributes().generation)?;
        Some(store.disk.data_path(&latest.id, latest.attributes().backend))
    }

    /// Takes rounds until the standbys have the last one. Returns the ID of the request for that.
    fn receive(
        &self,
        standbys: &[(Arc<ActiveStore>, Record)],
        spools: &mut [Spool],
        on_news: &mut dyn FnMut(),
    ) -> io::Result<String> {
        let Assignment { pairs, node, .. } = &self.assignment;
        for ((store, record), spool) in standbys.iter().zip(&mut *spools) {
            let seed = self.seed_for(store, &record.attributes);
            spool.seed(seed.as_deref(), &mut |_| self.link.ensure_not_cut())?;
        }
        let (first, its_primary) = pairs.first().ok_or_else(|| not_yet("its group is empty"))?;
        let connection = self.agent.connect(node, its_primary, first).map_err(|error| {
            interruption(format!(
                "the agent on {node} does not answer, or has no request to send it: {error}"
            ))
        })?;
        self.link.attach(connection.socket)?;
        let mut watches: Vec<_> = pairs.iter().map(|_| |_: Report| self.link.ensure_not_cut()).collect();
        let mut inbox = Inbox::open(connection.stream, spools, watches.iter_mut().map(|watch| watch as _))?;
        let (mut request, mut is_delayed) = (None::<Seal>, false);
        loop {
            // A round that has been committed is applied whatever is asked meanwhile.
            let news = inbox.next(&|| self.room(), &mut |currency| self.note(currency), &mut |_| Ok(()))?;
            on_news();
            self.each(|known| known.is_interrupted = false);
            match news {
                News::Current(currency) => {
                    self.note(currency);
                    if !std::mem::take(&mut is_delayed) {
                        self.each(|known| known.set_problem(None));
                    }
                    if let Some(seal) = request.filter(|it| it.after == SealAfter::LastRound && currency.is_final) {
                        return inbox.acknowledge().map(|()| seal.id);
                    }
                }
                News::Delayed(why) => {
                    is_delayed = true;
                    self.each(|known| known.set_problem(Some(&why)));
                }
                News::Checked => {}
                News::Differs(at, file) => return Err(self.note_difference(at, &file)),
            }
            // Only a notice from after the request shows that the fence is that request's own.
            request = self.request();
            inbox.acknowledge()?;
            Link::release_memory();
        }
    }

    /// A primary is measured only now and then.
    fn room(&self) -> Vec<Bytes> {
        let charge = |id: &VolumeId| self.agent.stored_volume(id).map_or(Bytes::ZERO, |data| data.charge());
        let with_margin = |room: Bytes| room + Bytes::new(room.get() / 10);
        self.assignment.ids().map(charge).map(with_margin).collect()
    }

    fn note(&self, currency: Currency) {
        let pulses = self.agent.standbys.pulses.lock();
        let alive_at = pulses.get(&self.assignment.node).and_then(|pulse| pulse.alive_at);
        self.each(|known| known.lag.get_or_insert_default().note(currency.as_of, alive_at));
    }

    fn note_difference(&self, at: usize, file: &str) -> io::Error {
        let id = self.assignment.ids().nth(at);
        tracing::warn!(
            ?id,
            file,
            "a scrub found a file of a standby to differ from its primary's"
        );
        let mut all = self.agent.standbys.following.lock();
        if let Some(known) = id.and_then(|id| all.get_mut(id)) {
            known.mended = Some(format!("{file:?} at {:.0}", Timestamp::now()));
        }
        interruption("a file differs, so all of it is compared again")
    }

    fn seal(&self, spools: &mut [Spool], request: &str) -> io::Result<()> {
        if Self::instant(spools).is_none() {
            return Err(io::Error::other("it has had no whole round of its primary"));
        }
        let rounds: Vec<_> = spools.iter_mut().map(Spool::close).collect::<io::Result<_>>()?;
        while self.assignment.lease_end.is_some() && !self.has_outlasted_lease(request) {
            self.link.ensure_not_cut()?;
            self.link.rest(Duration::from_millis(50));
        }
        for ((id, primary), round) in self.assignment.pairs.iter().zip(rounds) {
            self.rewrite(id, primary, |store, record| {
                let sent = VolumeAttributes {
                    size: round.size,
                    backend: round.backend,
                    ..record.attributes.clone()
                };
                record.attributes.size = round.size;
                let dir = store.disk.volume_dir(id);
                crate::agent::copy::settle_backend(store, &dir, &sent, &mut record.attributes, &mut |_| Ok(()))?;
                store.disk.set_resize_due(id, round.resize_due)?;
                record.sealed = Some(Sealed {
                    request: request.into(),
                    at: round.at,
                });
                Ok(())
            })?;
            tracing::info!(%id, at = %round.at, "sealed the standby");
        }
        self.each(|known| known.set_problem(None));
        Ok(())
    }

    fn has_outlasted_lease(&self, request: &str) -> bool {
        let (all, now) = (self.agent.standbys.following.lock(), uptime());
        let mut each = self.assignment.ids().map(|id| all.get(id));
        each.all(|known| known.is_some_and(|known| known.grantor.may_seal(request, now)))
    }

    fn unseal(&self, id: &VolumeId, primary: &VolumeId) -> io::Result<()> {
        self.rewrite(id, primary, |store, record| {
            if !self.agent.stored_volume(id).is_some_and(|data| data.is_standby()) {
                return Err(not_yet("it has been promoted"));
            }
            record.sealed = None;
            store.disk.set_resize_due(id, false)
        })
    }

    fn rewrite(
        &self,
        id: &VolumeId,
        primary: &VolumeId,
        change: impl FnOnce(&ActiveStore, &mut Record) -> io::Result<()>,
    ) -> io::Result<()> {
        let _lock = self.agent.lock(id);
        let (store, mut record) = self.standby(id, primary)?;
        change(&store, &mut record)?;
        record.serial = record.serial.saturating_add(1);
        store.disk.rewrite(id, &record)?;
        self.agent.enqueue(data_key(id));
        Ok(())
    }
}
