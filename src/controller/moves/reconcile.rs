//! Reconciles a Move: chooses its target, holds room there, and leads it through `transfer` and `cutover`.
//!
//! Reads: the Move, its volumes with their pods and Reservations, and the nodes and stores that could take them.
//! Writes: its status and finalizer, its stand-ins, the copies' StoredVolumes, the sources' departures, and evictions.
//! Keeps true: a copy gets its owner only when all are whole and their sources are fenced. Until then, giving up leaves
//! all as it was; from then on nothing stops it.

use super::{leftovers, stand_in};
use crate::api::{MovePhase, MoveSpec, MoveStatus, MovedReservation, MovedVolume, Reason, names};
use crate::cache::{Cache, Move, Node, StoredVolume};
use crate::domain::moves::group::Group;
use crate::domain::moves::target::Search;
use crate::domain::{resolution, store};
use crate::runtime::{Plan, ReadyCondition, Write, difference, status};
use crate::types::{Bytes, VolumeId};
use serde_json::json;

/// Why a step goes no further.
pub enum Halt {
    Wait(ReadyCondition),
    /// The target no longer fits, or the group has changed.
    ChooseAgain(ReadyCondition),
    Fail(String),
}

impl From<ReadyCondition> for Halt {
    fn from(condition: ReadyCondition) -> Self {
        Self::Wait(condition)
    }
}

/// One volume's data, and its copy once that has an object.
#[derive(Clone, Copy)]
pub struct Pair<'c> {
    pub moved: &'c MovedVolume,
    pub source: Option<&'c StoredVolume>,
    pub copy: Option<&'c StoredVolume>,
}

impl Pair<'_> {
    pub fn is_fenced(&self) -> bool {
        self.source
            .is_some_and(|source| source.moved_to() == Some(&self.moved.to))
    }

    pub fn is_whole(&self) -> bool {
        self.copy
            .is_some_and(|copy| copy.exists() && copy.status.disk.is_some() && copy.status.problem.is_none())
    }

    pub fn is_adopted(&self) -> bool {
        self.copy.is_some_and(|copy| !copy.attributes().owner.uid.is_empty())
    }
}

/// One round of deciding. `status` starts as the old one, and is written at the end if it changed.
pub struct MoveReconciler<'c, 'p> {
    pub cache: &'c Cache,
    pub object: &'c Move,
    pub pairs: Vec<Pair<'c>>,
    pub status: MoveStatus,
    pub plan: &'p mut Plan,
}

pub fn reconcile(cache: &Cache, object: &Move, plan: &mut Plan) {
    if object.status.is_over() {
        stand_in::remove_all(cache, object, plan);
        let status = MoveStatus {
            observed_generation: object.meta.generation,
            ..object.status.clone()
        };
        plan.set_status(&object.meta, &object.status, &status);
        return plan.drop_finalizer(&object.meta, names::FINALIZER);
    }
    let find = |id: &VolumeId| cache.stored_volumes.get(id.as_str());
    let pairs = object
        .status
        .volumes
        .iter()
        .map(|moved| Pair {
            moved,
            source: find(&moved.from),
            copy: find(&moved.to),
        })
        .collect();
    let mut reconciler = MoveReconciler {
        cache,
        object,
        pairs,
        status: object.status.clone(),
        plan,
    };
    let outcome = if reconciler.must_finish() {
        reconciler.finish()
    } else if object.meta.deleted.is_some() {
        reconciler.undo();
        return plan.drop_finalizer(&object.meta, names::FINALIZER);
    } else {
        reconciler.advance()
    };
    let condition = outcome.unwrap_or_else(|halt| reconciler.halt(halt));
    reconciler.report(condition);
}

impl<'c> MoveReconciler<'c, '_> {
    fn advance(&mut self) -> Result<ReadyCondition, Halt> {
        if self.status.node.is_none() {
            return self.choose();
        }
        self.check_pairs()?;
        if self.status.is_cutting_over() {
            return self.cut_over();
        }
        let (group, node) = (self.group()?, self.target_node()?);
        self.check_unchanged(&group)?;
        let rate = self.max_rate()?;
        stand_in::hold_all(self.cache, self.object, &group, self.plan)?;
        self.order_copies(rate)?;
        self.status.phase = Some(MovePhase::Copying);
        self.await_catching_up()?;
        let search = self.search(&group);
        let has_room = || match node.meta.name.as_str() == group.node {
            true => Ok(()),
            false => search.check_compute(node, false),
        };
        search
            .check_node(node)
            .and_then(|()| has_room())
            .map_err(|why| why.after("the copy is ready, but"))?;
        self.begin_cutover(&group)
    }

    pub fn group(&self) -> Result<Group<'c>, ReadyCondition> {
        Group::of(self.cache, self.object.meta.name.namespace(), &self.object.spec)
    }

    fn search<'g>(&self, group: &'g Group<'c>) -> Search<'g, 'c> {
        Search {
            cache: self.cache,
            group,
            to: &self.object.spec.to,
            name: &self.object.meta.name,
            now: self.plan.now,
        }
    }

    /// For each volume, which has an equal share.
    fn max_rate(&self) -> Result<Option<Bytes>, ReadyCondition> {
        let given = &self.object.spec.max_rate;
        if given.is_null() || given == "" {
            return Ok(None);
        }
        match Bytes::try_from(given.clone()) {
            Ok(rate) if rate >= MoveSpec::SLOWEST_RATE => {
                Ok(Some(Bytes::new(rate.get() / self.pairs.len().max(1) as u64)))
            }
            _ => Err(Reason::InvalidSpec.because(format!(
                "spec.maxRate: it must be a quantity from {}, such as 100Mi",
                MoveSpec::SLOWEST_RATE
            ))),
        }
    }

    fn choose(&mut self) -> Result<ReadyCondition, Halt> {
        let (cache, object) = (self.cache, self.object);
        self.status.phase = Some(MovePhase::Waiting);
        self.max_rate()?;
        let group = self.group()?;
        self.status.from = Some(group.node.into());
        if let Some(other) = group.moves(cache).next() {
            return Err(Reason::InUse
                .because(format!("Move {} goes first", other.meta.name.name()))
                .into());
        }
        let has_left = object
            .drained_store()
            .is_some_and(|drained| group.leaving.iter().all(|store| store.as_str() != drained));
        if has_left || self.search(&group).is_there_already() {
            self.status.phase = Some(MovePhase::Done);
            return Ok(Reason::Moved.because("it is there already"));
        }
        for volume in &group.volumes {
            leftovers::can_leave(cache, volume.data)?;
        }
        let target = self.search(&group).run()?;
        let attempt = self.status.attempts.unwrap_or(0).saturating_add(1);
        for (load, store) in &target.stores {
            self.plan.allocate(&object.meta, Some(&store.id));
            self.status
                .reservations
                .extend(load.reservation.map(|it| MovedReservation {
                    name: it.meta.name.name().into(),
                    from: load.from.clone(),
                    store: store.id.clone(),
                }));
            self.status
                .volumes
                .extend(load.volumes.iter().map(|volume| MovedVolume {
                    name: volume.request.name().name().into(),
                    from: volume.data.id.clone(),
                    to: VolumeId::derive(&[
                        &object.meta.uid,
                        &attempt.to_string(),
                        volume.data.id.as_str(),
                        store.id.as_str(),
                    ]),
                    store: store.id.clone(),
                }));
        }
        self.plan.add_finalizer(&object.meta);
        self.status.attempts = Some(attempt);
        self.status.node = Some(target.node.meta.name.to_string());
        Ok(Reason::Placing.because(format!("it holds room on node {}", target.node.meta.name)))
    }

    /// Each source must still be its volume's, and each copy still possible.
    fn check_pairs(&self) -> Result<(), Halt> {
        for pair @ Pair { moved, source, copy } in &self.pairs {
            if pair.is_adopted() {
                return Err(Halt::Wait(Reason::Ambiguous.because(format!("{} has an owner already, and no agent has reported the fence of {}. If that lasts, delete this Move, and run `berth why {}`", moved.to, moved.from, moved.name))));
            }
            if !source.is_some_and(|source| self.is_in_use(source)) {
                return Err(Halt::Fail(
                    match source.and_then(|source| resolution::owner_of(self.cache, source)) {
                        Some(owner) if owner.deleted.is_some() => format!("{} is being deleted", moved.name),
                        _ => format!("{} was deleted, was lost or got other data meanwhile", moved.name),
                    },
                ));
            }
            if copy.is_some_and(|copy| !copy.exists() || copy.status.arrival.is_none()) {
                return Err(Halt::Fail(format!(
                    "the copy of {} on {} is lost",
                    moved.name, moved.store
                )));
            }
        }
        Ok(())
    }

    /// Its stores may have been cordoned, or have followed their disks.
    fn target_node(&mut self) -> Result<&'c Node, Halt> {
        let status = &self.object.status;
        let stores = status
            .volumes
            .iter()
            .map(|it| &it.store)
            .chain(status.reservations.iter().map(|it| &it.store));
        for id in stores {
            let found = self.cache.stores.get(id.as_str());
            let is_usable = found.is_some_and(|it| {
                !it.spec.is_closed() && !it.spec.forgotten && Some(&it.status.node) == status.node.as_ref()
            });
            if !is_usable {
                return Err(Halt::ChooseAgain(
                    Reason::Placing.because(format!("{id} is no longer open to it")),
                ));
            }
            store::present(self.cache, id)
                .and_then(store::answers)
                .map_err(|why| why.after("its target is away:"))?;
        }
        let node = status.node.as_ref().and_then(|name| self.cache.nodes.get(name));
        node.ok_or_else(|| Halt::ChooseAgain(Reason::Placing.because("its node is gone")))
    }

    /// A pod may have come that ties another volume to these.
    fn check_unchanged(&self, group: &Group) -> Result<(), Halt> {
        let stays_on_node = self.status.node.as_deref() == Some(group.node);
        let must_go = |store: &_| !stays_on_node || group.leaving.contains(&store);
        let mut volumes = group.volumes.iter().filter(|it| must_go(&it.data.attributes().store));
        let mut reservations = group
            .reservations
            .iter()
            .filter(|it| it.status.store.as_ref().is_some_and(must_go));
        let has_all = volumes.all(|it| self.status.volumes.iter().any(|moved| moved.from == it.data.id))
            && reservations.all(|it| {
                self.status
                    .reservations
                    .iter()
                    .any(|moved| moved.name == it.meta.name.name())
            });
        let has_older_rival = group
            .moves(self.cache)
            .any(|other| (other.meta.created, &other.meta.name) < (self.object.meta.created, &self.object.meta.name));
        if has_all && !has_older_rival {
            return Ok(());
        }
        Err(Halt::ChooseAgain(
            Reason::Placing.because("what must go together has changed"),
        ))
    }

    fn halt(&mut self, halt: Halt) -> ReadyCondition {
        match halt {
            Halt::Wait(condition) => condition,
            Halt::ChooseAgain(condition) => {
                self.undo();
                self.status = MoveStatus {
                    phase: Some(MovePhase::Waiting),
                    attempts: self.status.attempts,
                    from: self.status.from.take(),
                    ..MoveStatus::default()
                };
                condition
            }
            Halt::Fail(why) => {
                self.undo();
                self.status.phase = Some(MovePhase::Failed);
                self.status.rate = None;
                Reason::MoveFailed.because(format!("{why}. To try again, delete this Move and apply it again"))
            }
        }
    }

    /// `leftovers` then drops the copies and opens the sources, as it does for a Move that has vanished.
    fn undo(&mut self) {
        stand_in::take_back(self.cache, self.object, self.plan);
    }

    /// The status rests on the steps, so it is written only after them. A refusal of one is told all the same.
    fn report(mut self, condition: ReadyCondition) {
        let (meta, old) = (&self.object.meta, &self.object.status);
        let conditions =
            |condition: &ReadyCondition| status::conditions(&old.conditions, condition, None, self.plan.now);
        if self.cache.assumed.rejections.contains_key(&meta.key()) && !self.plan.steps.is_empty() {
            let told = MoveStatus {
                conditions: conditions(&condition.or_rejection(self.cache, meta)),
                ..old.clone()
            };
            return self.plan.set_status(meta, old, &told);
        }
        self.status.observed_generation = meta.generation;
        self.status.conditions = conditions(&condition);
        if self.status != *old {
            self.plan
                .steps
                .push(Write::patch_status(meta, difference(&json!(old), &json!(self.status))));
        }
        self.plan.announce(meta, &old.conditions, [Some(&condition), None]);
    }
}
