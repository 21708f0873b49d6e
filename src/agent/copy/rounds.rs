//! Sends the rounds of one group of primaries, for as long as their requests stand.

use super::Source;
use crate::agent::Agent;
use crate::agent::standby::Link;
use crate::agent::store::active::ActiveStore;
use crate::agent::transfer::Connection;
use crate::agent::transfer::Stream;
use crate::api::{Pairing, Phase, Stage};
use crate::cache::StoredVolume;
use crate::storage::Record;
use crate::storage::copy::remote::Summary;
use crate::storage::copy::rounds::{Currency, Mirrored, Outbox};
use crate::storage::copy::{interruption, is_interruption};
use crate::types::{Bytes, VolumeId};
use jiff::Timestamp;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// After a pause, the pods run this many times as long, so that pauses take at most 2% of their time.
const RUN_FOR_EACH_PAUSE: u32 = 49;
const SLOW: &str = "its rounds are further apart than asked, so that pauses take at most 2% of its pods' time. On XFS and \
                    btrfs a pause is far shorter";
/// How often fenced primaries say so.
const WHILE_FENCED: Duration = Duration::from_millis(50);
/// A new stream compares all there is, and a scrub begins this long after that or the last.
const SCRUB_AFTER: Duration = Duration::from_secs(7 * 86_400);
/// What a scrub reads for each second between two rounds.
const SCRUB_RATE: Bytes = Bytes::mebi(8);
const MOST_SCRUBBED_AT_ONCE: Bytes = Bytes::mebi(1024);

/// A primary as its object and its record are now.
struct Primary {
    data: StoredVolume,
    store: Arc<ActiveStore>,
    record: Record,
    resize_due: bool,
}

impl Primary {
    /// Only the record proves that no pod can write to it any more.
    fn is_fenced_for_its_standby(&self) -> bool {
        let standby = self.data.status.pairing.as_ref().map(|pairing| &pairing.peer);
        let request = self.data.status.outgoing.as_ref();
        let is_asked_for = request.is_some_and(|it| it.stage == Stage::Fencing && Some(&it.to) == standby);
        is_asked_for && self.record.fence.as_ref() == standby
    }
}

pub struct Rounds<'a> {
    agent: &'a Agent,
    /// The standbys' node.
    pub node: String,
    /// Each primary, and its standby.
    pairs: Vec<(VolumeId, VolumeId)>,
    link: Arc<Link>,
    /// Their directories in `staging`.
    mirrors: Vec<(Arc<ActiveStore>, VolumeId)>,
}

fn pairing_of<'d>(agent: &Agent, data: &'d StoredVolume) -> Option<&'d Pairing> {
    let is_own = data.status.phase == Phase::Live && data.status.node == agent.node;
    data.status.pairing.as_deref().filter(|_| is_own)
}

impl<'a> Rounds<'a> {
    /// Gives nothing unless `primary` is the first of a group, and `standby` is its own.
    pub fn open(agent: &'a Agent, primary: &VolumeId, standby: &VolumeId) -> Option<Self> {
        let first = agent.stored_volume(primary)?;
        let pairing =
            pairing_of(agent, &first).filter(|it| it.peer == *standby && it.group.first() == Some(primary))?;
        let pair = |id: &VolumeId| {
            Some((
                id.clone(),
                agent.stored_volume(id)?.status.pairing.as_ref()?.peer.clone(),
            ))
        };
        Some(Self {
            agent,
            node: pairing.node.clone(),
            pairs: pairing.group.iter().map(pair).collect::<Option<_>>()?,
            link: Arc::default(),
            mirrors: Vec::new(),
        })
    }

    fn ids(&self) -> impl Iterator<Item = &VolumeId> {
        self.pairs.iter().map(|(id, _)| id)
    }

    /// The primaries and the first one's request, while all their requests are as they were.
    fn primaries(&self) -> io::Result<(Vec<Primary>, Pairing)> {
        self.link.ensure_not_cut()?;
        let changed = || interruption("its request has changed");
        let mut all = Vec::new();
        for (id, standby) in &self.pairs {
            let is_the_same = |data: &StoredVolume| {
                let pairing = pairing_of(self.agent, data);
                pairing.is_some_and(|it| it.peer == *standby && it.node == self.node && it.group.iter().eq(self.ids()))
            };
            let data = self.agent.stored_volume(id).filter(is_the_same).ok_or_else(changed)?;
            let store = self.agent.store_of(id).ok_or_else(changed)?;
            let (record, resize_due) = store.whole(id)?;
            all.push(Primary {
                data,
                store,
                record,
                resize_due,
            });
        }
        let pairing = all.first().and_then(|first| first.data.status.pairing.clone());
        Ok((all, *pairing.ok_or_else(changed)?))
    }

    pub fn run(&mut self, connection: Connection) -> io::Result<()> {
        self.link.attach(connection.socket)?;
        for id in self.ids() {
            let earlier = self.agent.standbys.sending.lock().insert(id.clone(), self.link.clone());
            earlier.inspect(|link| link.cut());
        }
        let mut volumes = Vec::new();
        for Primary {
            data, store, record, ..
        } in self.primaries()?.0
        {
            let mirror = VolumeId::random()?;
            self.agent.standbys.mirrors.lock().insert(mirror.clone(), data.charge());
            self.agent.operations.set_staging(&mirror, true);
            self.mirrors.push((store.clone(), mirror.clone()));
            volumes.push(Mirrored {
                source: store.disk.data_path(&data.id, record.attributes.backend),
                dir: store.disk.stage(&mirror)?,
                id: data.body.id,
            });
        }
        self.send(&mut Outbox::open(connection.stream, volumes)?)
    }

    fn send(&self, outbox: &mut Outbox<Stream>) -> io::Result<()> {
        // When the next round may begin for its pods' sake, and when the last one did.
        let (mut rested_at, mut began_at) = (Instant::now(), None::<Instant>);
        let mut scrub = (Instant::now() + SCRUB_AFTER, Bytes::ZERO);
        // The serials of the records that were fenced when the last round began.
        let mut sent_fenced: Option<Vec<i64>> = None;
        loop {
            let (primaries, pairing) = self.primaries()?;
            let every = pairing.every.duration().min(SCRUB_AFTER);
            let is_final = primaries.iter().all(Primary::is_fenced_for_its_standby);
            let is_hurried = is_final || *self.link.wanted.lock() > began_at;
            let due = began_at.map_or(rested_at, |time| rested_at.max(time + every));
            if !is_hurried && Instant::now() < due {
                self.link.rest(due.saturating_duration_since(Instant::now()));
                continue;
            }
            let (began, as_of) = (Instant::now(), Timestamp::now());
            began_at = Some(began);
            let fenced = is_final.then(|| primaries.iter().map(|it| it.record.serial).collect());
            if is_final && fenced == sent_fenced || !outbox.may_have_changed()? {
                outbox.say_unchanged(Currency { as_of, is_final })?;
            } else {
                let (is_sent, pause) = self.send_round(outbox, &primaries, &pairing, is_final)?;
                rested_at = began + pause * (RUN_FOR_EACH_PAUSE + 1);
                if !is_sent {
                    self.link.rest(Duration::from_secs(1));
                    continue;
                }
                if rested_at > began + every * 2 && !is_hurried {
                    outbox.say_delayed(SLOW)?;
                }
            }
            *self.link.sent.lock() = Some(began);
            sent_fenced = fenced;
            if is_final {
                self.link.rest(WHILE_FENCED);
            } else if Instant::now() >= scrub.0 {
                let amount = Bytes::new(SCRUB_RATE.get().saturating_mul(every.as_secs())).min(MOST_SCRUBBED_AT_ONCE);
                scrub = match outbox.scrub(scrub.1, amount)? {
                    Some(done) => (scrub.0, done),
                    None => (Instant::now() + SCRUB_AFTER, Bytes::ZERO),
                };
            }
        }
    }

    /// Returns whether an instant could be taken, and for how long pods were paused.
    fn send_round(
        &self,
        outbox: &mut Outbox<Stream>,
        primaries: &[Primary],
        pairing: &Pairing,
        is_final: bool,
    ) -> io::Result<(bool, Duration)> {
        let since = outbox.begin_round()?;
        let mut sources = Vec::new();
        for (primary, copier) in primaries.iter().zip(&mut outbox.copiers) {
            // It is measured only now and then.
            copier.room = primary.data.charge() + Bytes::new(primary.data.charge().get() / 10);
            sources.push(Source {
                store: &primary.store,
                id: &primary.data.id,
                attributes: &primary.record.attributes,
            });
        }
        let mut watch = |_| self.link.ensure_not_cut();
        let taken = self.agent.copy_instant(
            &pairing.peer,
            pairing.max_pause,
            &sources,
            &mut outbox.copiers,
            &mut watch,
        );
        let spent = self.agent.pauser.forget(&pairing.peer);
        let moment = match taken {
            Err(error) if is_interruption(&error) => return Err(error),
            Err(error) => {
                return outbox
                    .say_delayed(&format!("no round could be taken: {error}"))
                    .map(|()| (false, spent));
            }
            Ok(moment) => moment,
        };
        let summary = |(primary, notes): (&Primary, _)| Summary {
            size: primary.record.attributes.size.get(),
            backend: primary.record.attributes.backend,
            resize_due: primary.resize_due,
            notes,
            pause_millis: moment.pause.as_millis() as u64,
        };
        let summaries = primaries
            .iter()
            .zip(moment.notes.iter().cloned())
            .map(summary)
            .collect();
        let currency = Currency {
            as_of: moment.at,
            is_final,
        };
        outbox.send(since, currency, summaries, &mut |sent: Bytes| {
            self.agent.standbys.sent_bytes.fetch_add(sent.get(), Ordering::Relaxed);
            self.link.ensure_not_cut()
        })?;
        Ok((true, moment.pause))
    }
}

impl Drop for Rounds<'_> {
    fn drop(&mut self) {
        let standbys = &self.agent.standbys;
        standbys.sending.lock().retain(|_, link| !Arc::ptr_eq(link, &self.link));
        self.link.cut();
        for (store, mirror) in &self.mirrors {
            let _ = store.disk.unstage(mirror);
            self.agent.operations.set_staging(mirror, false);
            standbys.mirrors.lock().remove(mirror);
        }
    }
}

impl Agent {
    /// Ends the streams that are no longer wanted, and those whose mirrors could fill their store while they wait.
    pub fn tend_senders(&self) {
        let links = self.standbys.sending.lock().clone();
        for (id, link) in links {
            let is_wanted = self
                .stored_volume(&id)
                .is_some_and(|data| pairing_of(self, &data).is_some());
            if !is_wanted || self.store_of(&id).is_none_or(|store| is_nearly_full(self, &store)) {
                link.cut();
            }
        }
    }
}

fn is_nearly_full(agent: &Agent, store: &ActiveStore) -> bool {
    let capacity = agent
        .runtime
        .state()
        .cache
        .stores
        .get(store.id.as_str())
        .map(|it| it.status.capacity);
    let least = Bytes::new(capacity.unwrap_or_default().get() / 50).min(Bytes::mebi(2048));
    *store.free.lock() < least
}
