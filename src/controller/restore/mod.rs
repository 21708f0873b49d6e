//! Reconciles a Restore: asks `replace` to give its volumes the data that `domain::restore` plans for them.
//!
//! Reads: the Restore, and all that those two read.
//! Writes: the StoredVolumes of new data, and through `owner` the volumes and claims that are to have it.
//! Keeps true: it is carried out once, and a name that it is to give data gets no other meanwhile.

use crate::api::MovedReservation;
use crate::api::{EventReason, Phase, Reason, ReplacementPhase, RestoreStatus, StoredVolumeSpec, StoredVolumeStatus};
use crate::cache::{Cache, Pod, Restore};
use crate::controller::replace::reservations;
use crate::controller::replace::{Halt, Machine, Pair, Step, Use};
use crate::domain::restore::{Planner, Present, Target, import};
use crate::domain::standby;
use crate::domain::{request, resolution, restore};
use crate::runtime::Plan;
use crate::types::{VolumeId, some_of};

pub mod fetch;
mod original;
mod owner;

struct Restoring<'c> {
    cache: &'c Cache,
    object: &'c Restore,
    /// They are made once the status names them, since `replace::abort` drops any other.
    new_data: Vec<(VolumeId, StoredVolumeSpec)>,
    percent: Option<u8>,
    fetch: fetch::Fetch,
    replaced: Vec<VolumeId>,
    reservations: Vec<MovedReservation>,
}

pub fn reconcile(cache: &Cache, object: &Restore, plan: &mut Plan) {
    let requester = restore::requester(&object.meta.name, &object.spec);
    let mut machine = Machine::new(
        cache,
        &object.meta,
        requester,
        object.spec.cutover,
        &object.status,
        plan,
    );
    if object.spec.from.original {
        let condition = machine.run(&mut original::GoingBack { cache, object });
        return machine.report(condition, &object.status, |progress| RestoreStatus {
            progress,
            ..RestoreStatus::default()
        });
    }
    machine.only_if_node_lost = object.spec.only_if_node_lost;
    let mut restoring = Restoring {
        cache,
        reservations: object.status.reservations.clone(),
        object,
        new_data: Vec::new(),
        percent: machine.pairs.iter().find_map(|pair| pair.target?.percent()),
        fetch: fetch::Fetch {
            is_done: object.status.fetched,
            percent: None,
        },
        replaced: object.status.replaced.clone(),
    };
    let condition = machine.run(&mut restoring);
    machine.report(condition, &object.status, |progress| RestoreStatus {
        percent: if progress.is_over() {
            None
        } else {
            restoring.fetch.percent.or(restoring.percent)
        },
        fetched: restoring.fetch.is_done && !progress.volumes.is_empty(),
        reservations: if progress.volumes.is_empty() {
            Vec::new()
        } else {
            restoring.reservations
        },
        progress,
        replaced: restoring.replaced,
    });
    for (id, spec) in &restoring.new_data {
        let node = cache
            .stores
            .get(spec.attributes.store.as_str())
            .map_or("", |store| &store.status.node);
        plan.create_stored_volume(id, spec, &StoredVolumeStatus::new(Phase::Incoming, node));
    }
}

impl<'c> Use<'c> for Restoring<'c> {
    const HAS_LAST_PASS: bool = false;
    const DONE: Reason = Reason::Restored;
    const FAILED: Reason = Reason::RestoreFailed;

    fn has_chosen(&self) -> bool {
        !self.object.status.volumes.is_empty()
    }

    fn choose(&mut self, machine: &mut Machine<'c, '_>) -> Step {
        self.check_lost(machine.cache)?;
        if self.object.backup().is_some() {
            if let Some(time) = fetch::done_at(self.cache, self.object, &machine.requester) {
                return Ok(machine.already_done(self, time));
            }
            fetch::make_missing(self.cache, self.object, machine.plan)?;
        }
        let (attempts, attempt) = machine.next_attempt();
        let planner = Planner {
            cache: machine.cache,
            name: &self.object.meta.name,
            spec: &self.object.spec,
            attempt,
            now: machine.plan.now,
        };
        let targets = if self.object.spec.from.standby {
            let (targets, reservations) = planner.standbys()?;
            self.reservations = reservations;
            targets
        } else {
            planner.targets()?
        };
        if targets.is_empty() {
            machine.status.phase = Some(ReplacementPhase::Done);
            return Ok(Reason::Restored.because("its volumes have that data already"));
        }
        machine.plan.add_finalizer(machine.object);
        machine.status.attempts = Some(attempts);
        machine.status.phase = Some(ReplacementPhase::Copying);
        for Target { volume, new } in targets {
            machine.plan.allocate(machine.object, Some(&volume.store));
            self.new_data.extend(new.map(|spec| (volume.to.clone(), spec)));
            machine.status.volumes.push(volume);
        }
        Ok(Reason::Copying.because("its data is being prepared"))
    }

    fn fill(&mut self, machine: &mut Machine<'c, '_>) -> Result<(), Halt> {
        self.check_choice(machine)?;
        machine.announce_to_sources(|_, _| ())?;
        if self.object.spec.from.standby {
            machine.await_standbys()?;
        }
        // Data that only gets its owner back may be on a disk that is away.
        let is_at_stake = |pair: &Pair| pair.volume.from.is_some() || !pair.is_whole();
        if machine.pairs.iter().any(is_at_stake) {
            machine.check_targets()?;
        }
        for pair in &machine.pairs {
            let progress = pair.target.and_then(|target| target.status.progress.as_deref());
            let awaits_last_pass = progress
                .and_then(|it| it.transfer.as_ref())
                .is_some_and(|it| it.is_caught_up);
            let is_import = self.object.spec.from.directory.is_some();
            let is_filled = pair.is_whole() || is_import && awaits_last_pass;
            if !is_filled {
                let state = progress.map_or("it is being prepared", |progress| &progress.message);
                return Err(Reason::Copying.because(format!("{}: {state}", pair.volume.name)).into());
            }
            if is_import {
                import::can_replace(machine.cache, &machine.claim_of(*pair))?;
            }
        }
        if self.object.backup().is_some() {
            self.fetch.run(self.cache, self.object, &machine.pairs, machine.plan)?;
        }
        Ok(())
    }

    fn check_failover(&self, machine: &Machine<'c, '_>) -> Result<(), Halt> {
        self.check_choice(machine)
    }

    fn other_pods(&self) -> Vec<&'c Pod> {
        let (cache, Restore { meta, body }) = (self.cache, self.object);
        let from = body
            .status
            .reservations
            .first()
            .and_then(|it| cache.stores.get(it.from.as_str()));
        let node = from.map_or("", |store| &store.status.node);
        reservations::members_on(cache, meta, &body.status.reservations, node)
    }

    fn redirect(&mut self, machine: &mut Machine<'c, '_>) -> Result<Option<String>, Halt> {
        let is_any_promoted = machine.pairs.iter().any(|pair| machine.is_promoted::<Self>(*pair));
        if !is_any_promoted {
            self.check_choice(machine)?;
        }
        let is_import = self.object.spec.from.directory.is_some();
        let have_arrived = reservations::switch_all(self.cache, machine.object, &self.reservations, machine.plan);
        let mut wait = (!have_arrived).then(|| "its Reservations".to_owned());
        for pair in machine.pairs.clone() {
            let Some(target) = pair.target else { continue };
            let (cache, name) = (machine.cache, machine.claim_of(pair));
            if machine.is_promoted::<Self>(pair) {
                // A backup of etcd may lack the owner that the data was promoted for.
                let has_had_owner = target.is_released() || resolution::owner_of(cache, target).is_some();
                if has_had_owner || self.object.meta.deleted.is_some() {
                    continue;
                }
                if is_import && request::foreign_claim(cache, &name).is_some() {
                    import::can_replace(cache, &name)?;
                }
            }
            wait = wait.or(owner::prepare(cache, &name, target, is_import, machine.plan));
        }
        Ok(wait)
    }

    fn undo(&mut self, machine: &mut Machine<'c, '_>) {
        if !machine.pairs.iter().any(|pair| machine.is_promoted::<Self>(*pair)) {
            reservations::switch_back(self.cache, machine.object, &self.reservations, machine.plan);
        }
    }

    fn done(&mut self, machine: &mut Machine<'c, '_>) -> String {
        let (name, snapshot) = (self.object.meta.name.name(), &self.object.spec.from.snapshot);
        for target in machine.pairs.iter().filter_map(|pair| pair.target) {
            let Some(owner) = resolution::owner_of(machine.cache, target) else {
                continue;
            };
            if self.object.spec.from.standby {
                let message = format!(
                    "Restore {name} promoted its standby {} on {}",
                    target.id, target.status.node
                );
                machine.plan.event(owner, EventReason::FailedOver, &message);
            } else if snapshot.is_empty() {
                let message = format!(
                    "Restore {name} gave it the data {} on {}",
                    target.id, target.status.node
                );
                machine.plan.event(owner, EventReason::Restored, &message);
            } else {
                let message = format!("Restore {name} rolled it back to Snapshot {snapshot}");
                machine.plan.event(owner, EventReason::RolledBack, &message);
            }
        }
        self.replaced = machine
            .pairs
            .iter()
            .filter_map(|pair| pair.volume.from.clone())
            .collect();
        let has = |pair: &Pair| format!("{} has {}", pair.volume.name, pair.volume.to);
        some_of(machine.pairs.iter().map(has))
    }
}

impl Restoring<'_> {
    fn check_lost(&self, cache: &Cache) -> Result<(), Halt> {
        let Restore { meta, body } = self.object;
        let chosen = body.status.volumes.iter().map(|volume| &volume.name);
        for name in body.spec.volumes.iter().chain(chosen) {
            if !body.spec.only_if_lost && !body.spec.only_if_node_lost {
                break;
            }
            let survivor = standby::survivor(cache, &meta.name.sibling(name)).filter(|it| it.lag().is_some());
            if survivor.is_some() && body.spec.only_if_lost && body.spec.from.empty {
                return Err(Halt::Fail(format!(
                    "{name} has a standby, which `berth failover {name}` promotes"
                )));
            }
            let Some(data) = Present::of(cache, &meta.name.sibling(name))?
                .data()
                .filter(|it| it.exists())
            else {
                continue;
            };
            if body.spec.only_if_lost {
                return Err(Halt::Fail(format!("{name} has data that is not lost, and keeps it")));
            }
            // Its pods have been killed by then, and it is quicker to go on.
            if !data.has_expired() && !standby::has_lost_its_node(cache, data) {
                return Err(Halt::Fail(format!(
                    "node {} answers, so {name} keeps its data",
                    data.status.node
                )));
            }
        }
        Ok(())
    }

    /// A name that had no data may have got some, and released data may have been taken by another.
    fn check_choice(&self, machine: &Machine) -> Result<(), Halt> {
        self.check_lost(machine.cache)?;
        let again = |why: &str| Halt::ChooseAgain(Reason::Placing.because(why));
        for pair in &machine.pairs {
            let (name, target) = (
                machine.claim_of(*pair),
                pair.target.ok_or_else(|| again("its new data is gone"))?,
            );
            let present = Present::of(machine.cache, &name)?;
            if present
                .data()
                .is_some_and(|it| it.id != target.id && Some(&it.id) != pair.volume.from.as_ref())
            {
                return Err(again("a volume has got other data meanwhile"));
            }
            if !self.object.spec.from.data.is_empty() {
                restore::can_be_restored(machine.cache, target, &name, pair.source).map_err(Halt::ChooseAgain)?;
            } else if target.status.phase != Phase::Incoming {
                return Err(again("its new data was dropped"));
            }
        }
        Ok(())
    }
}
