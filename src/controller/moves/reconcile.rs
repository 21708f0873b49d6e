//! Reconciles a Move: chooses its target, holds room there, and has `replace` put a copy behind each claim.
//!
//! Reads: the Move, its volumes with their pods and Reservations, and the nodes and stores that could take them.
//! Writes: its stand-ins, the copies' StoredVolumes, and the places of its Reservations.
//! Keeps true: what must be on one node goes together, and has its room on the target before any pod stops.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use super::{stand_in, switch, transfer};
use crate::api::{EventReason, MoveStatus, MovedReservation, Phase, Reason, ReplacedVolume, ReplacementPhase};
use crate::cache::{By, Cache, Move, Node, Pod, StoredVolume};
use crate::controller::replace::reservations;
use crate::controller::replace::{Halt, Machine, Step, Use};
use crate::domain::moves::group::Group;
use crate::domain::moves::target::Search;
use crate::domain::standby;
use crate::domain::{replacements, resolution};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Bytes, RequestKind, Requester, StoreId, VolumeId, digest, some_of};

/// `status` starts as the old one. The machine has the part that all replacements share.
struct Moving<'c> {
    cache: &'c Cache,
    object: &'c Move,
    status: MoveStatus,
}

fn requester(object: &Move) -> Requester {
    let spec = &object.spec;
    // A later drain of the same store may give a Move the same name.
    let of_drain = object.drained_store().map(|_| &object.meta.uid);
    Requester {
        kind: RequestKind::Move,
        name: object.meta.name.name().into(),
        spec: digest(
            &[&json!([spec.volumes, spec.reservation, spec.to, of_drain]).to_string()],
            16,
        ),
    }
}

pub fn reconcile(cache: &Cache, object: &Move, plan: &mut Plan) {
    if object.status.is_over() {
        stand_in::remove_all(cache, object, plan);
    }
    let mut machine = Machine::new(
        cache,
        &object.meta,
        requester(object),
        object.spec.cutover,
        &object.status,
        plan,
    );
    let status = object.status.clone();
    let (condition, status) = if switch::is_meant(cache, object) {
        let mut switching = switch::Switching { cache, object, status };
        (machine.run(&mut switching), switching.status)
    } else {
        let mut moving = Moving { cache, object, status };
        (machine.run(&mut moving), moving.status)
    };
    machine.report(condition, &object.status, |progress| match progress.phase {
        Some(ReplacementPhase::Waiting)
            if progress.volumes.is_empty() && progress.attempts == object.status.attempts =>
        {
            MoveStatus {
                progress,
                from: status.from,
                ..MoveStatus::default()
            }
        }
        _ => MoveStatus { progress, ..status },
    });
}

impl<'c> Use<'c> for Moving<'c> {
    const HAS_LAST_PASS: bool = true;
    const DONE: Reason = Reason::Moved;
    const FAILED: Reason = Reason::MoveFailed;

    fn has_chosen(&self) -> bool {
        self.object.status.node.is_some()
    }

    fn choose(&mut self, machine: &mut Machine<'c, '_>) -> Step {
        let (cache, object) = (self.cache, self.object);
        transfer::max_rate(object)?;
        let group = self.group()?;
        self.status.from = Some(group.node.into());
        if let Some(other) = group.moves(cache).next() {
            return Err(Reason::InUse
                .because(format!("Move {} goes first", other.meta.name.name()))
                .into());
        }
        let search = self.search(&group, machine.plan.now);
        let is_drained = |store: &&StoreId| object.drained_store() == Some(store.as_str());
        let has_left = object.drained_store().is_some() && !group.leaving.iter().any(is_drained);
        if has_left || search.is_there_already() {
            machine.status.phase = Some(ReplacementPhase::Done);
            return Ok(Reason::Moved.because("it is there already"));
        }
        for volume in &group.volumes {
            replacements::is_free(cache, volume.request.name(), Some(volume.data))?;
            transfer::can_leave(cache, volume.data)?;
        }
        if let Some((node, standbys)) = standby::for_move(cache, &group, &object.spec.to)
            && search.check_node(node).is_ok()
        {
            return Ok(self.choose_standbys(machine, &group, node, &standbys));
        }
        let target = search.run()?;
        let (attempts, attempt) = machine.next_attempt();
        for (load, store) in &target.stores {
            machine.plan.allocate(&object.meta, Some(&store.id));
            self.status
                .reservations
                .extend(load.reservation.map(|it| MovedReservation {
                    name: it.meta.name.name().into(),
                    from: load.from.clone(),
                    store: store.id.clone(),
                }));
            machine
                .status
                .volumes
                .extend(load.volumes.iter().map(|volume| ReplacedVolume {
                    name: volume.request.name().name().into(),
                    from: Some(volume.data.id.clone()),
                    to: VolumeId::derive(&[&attempt, volume.data.id.as_str(), store.id.as_str()]),
                    store: store.id.clone(),
                }));
        }
        machine.plan.add_finalizer(&object.meta);
        machine.status.attempts = Some(attempts);
        self.status.node = Some(target.node.meta.name.to_string());
        Ok(Reason::Placing.because(format!("it holds room on node {}", target.node.meta.name)))
    }

    fn fill(&mut self, machine: &mut Machine<'c, '_>) -> Result<(), Halt> {
        let group = self.group()?;
        let node = transfer::target_node(self.cache, self.object)?;
        self.check_unchanged(&group)?;
        let rate = transfer::max_rate(self.object)?;
        // Standbys have their own.
        if machine.pairs.iter().all(|pair| pair.standby().is_none()) {
            stand_in::hold_all(self.cache, self.object, &group, machine.plan)?;
        }
        transfer::request_copies(machine, node.meta.name.as_str(), rate)?;
        machine.status.phase = Some(ReplacementPhase::Copying);
        transfer::await_catching_up(machine, &mut self.status)?;

        let search = self.search(&group, machine.plan.now);
        let held_up = |why: ReadyCondition| why.after("the copy is ready, but");
        search.check_node(node).map_err(held_up)?;
        if node.meta.name.as_str() != group.node {
            search.check_compute(node, false).map_err(held_up)?;
        }
        self.status.from = Some(group.node.into());
        Ok(())
    }

    fn other_pods(&self) -> Vec<&'c Pod> {
        let (cache, status) = (self.cache, &self.status);
        // On its own node, a Reservation changes its store under the pods that use none of its volumes.
        if status.from == status.node {
            return Vec::new();
        }
        let from = status.from.as_deref().unwrap_or("");
        reservations::members_on(cache, &self.object.meta, &status.reservations, from)
    }

    fn redirect(&mut self, machine: &mut Machine<'c, '_>) -> Result<Option<String>, Halt> {
        transfer::follow_disks(machine, &mut self.status);
        let have_arrived = stand_in::hand_over(self.cache, self.object, machine.plan);
        transfer::make_room(machine)?;
        Ok((!have_arrived).then(|| "its Reservations".into()))
    }

    fn undo(&mut self, machine: &mut Machine<'c, '_>) {
        stand_in::take_back(self.cache, self.object, machine.plan);
        self.status.rate = None;
    }

    fn done(&mut self, machine: &mut Machine<'c, '_>) -> String {
        let (cache, object) = (self.cache, self.object);
        self.status.left = Some(Bytes::ZERO);
        self.status.rate = None;
        for target in machine.pairs.iter().filter_map(|pair| pair.target) {
            if let Some(owner) = resolution::owner_of(cache, target) {
                let (store, node) = (&target.attributes().store, &target.status.node);
                let message = format!("{} took it to {store} on {node}", machine.requester);
                machine.plan.event(owner, EventReason::Moved, &message);
            }
        }
        let of_volumes = object.status.volumes.iter().map(|it| &it.store);
        let ids = of_volumes.chain(object.status.reservations.iter().map(|it| &it.store));
        let stores: BTreeSet<String> = ids
            .filter_map(|id| Some(cache.stores.get(id.as_str())?.describe()))
            .collect();
        let mut message = format!("it is on {}", some_of(stores));
        let sources: Vec<&VolumeId> = object.status.volumes.iter().filter_map(|it| it.from.as_ref()).collect();
        if !sources.is_empty() {
            message += &format!(". Its old data is Released: {}", some_of(&sources));
        }
        let is_of_these = |data: &&StoredVolume| {
            let mut sources = machine.pairs.iter().filter_map(|pair| pair.source);
            let is_snapshot = data.status.phase == Phase::Live && data.attributes().is_snapshot();
            is_snapshot
                && sources.any(|it| it.lineage() == data.lineage() && it.attributes().store == data.attributes().store)
        };
        let in_namespace = cache.stored_volumes.by(By::Label, object.meta.name.namespace());
        let mut pieces: Vec<&StoredVolume> = in_namespace.filter(is_of_these).collect();
        // The first to be told begins at once.
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.made_at()));
        let follows = object.spec.snapshots.follow();
        for piece in &pieces {
            machine.plan.edit(piece, |_, status| status.follows = follows);
        }
        let snapshots: BTreeSet<&String> = pieces.iter().map(|it| &it.attributes().owner.name).collect();
        if !snapshots.is_empty() {
            let fate = if follows {
                "follow it now, and `berth snapshots` shows where they are"
            } else {
                "stay where they are, and can be cloned or rolled back to from there"
            };
            message += &format!(". These Snapshots {fate}: {}", some_of(snapshots));
        }
        message
    }
}

impl<'c> Moving<'c> {
    /// Standbys lack only a last round.
    fn choose_standbys(
        &mut self,
        machine: &mut Machine,
        group: &Group,
        node: &Node,
        standbys: &[&StoredVolume],
    ) -> ReadyCondition {
        for (volume, standby) in group.volumes.iter().zip(standbys) {
            machine.status.volumes.push(ReplacedVolume {
                name: volume.request.name().name().into(),
                from: Some(volume.data.id.clone()),
                to: standby.id.clone(),
                store: standby.attributes().store.clone(),
            });
        }
        let moved = standby::reservations(self.cache, group, standbys);
        self.status.reservations = moved.into_iter().map(|(moved, _)| moved).collect();
        machine.plan.allocate(&self.object.meta, None);
        machine.plan.add_finalizer(&self.object.meta);
        machine.status.attempts = Some(machine.next_attempt().0);
        self.status.node = Some(node.meta.name.to_string());
        Reason::Placing.because(format!("it takes the standbys on node {}", node.meta.name))
    }

    fn group(&self) -> Result<Group<'c>, ReadyCondition> {
        Group::of(self.cache, self.object.meta.name.namespace(), &self.object.spec)
    }

    fn search<'g>(&self, group: &'g Group<'c>, now: Timestamp) -> Search<'g, 'c> {
        Search {
            cache: self.cache,
            group,
            to: &self.object.spec.to,
            name: &self.object.meta.name,
            now,
        }
    }

    /// A pod may have come that ties another volume to these.
    fn check_unchanged(&self, group: &Group) -> Result<(), Halt> {
        let (meta, status) = (&self.object.meta, &self.object.status);
        let stays_on_node = status.node.as_deref() == Some(group.node);
        let must_go = |store: &StoreId| !stays_on_node || group.leaving.contains(&store);
        let mut volumes = group.volumes.iter().filter(|it| must_go(&it.data.attributes().store));
        let has_volumes = volumes.all(|it| {
            status
                .volumes
                .iter()
                .any(|moved| moved.from.as_ref() == Some(&it.data.id))
        });
        let mut reservations = group
            .reservations
            .iter()
            .filter(|it| it.status.store.as_ref().is_some_and(must_go));
        let has_reservations = reservations.all(|it| {
            status
                .reservations
                .iter()
                .any(|moved| moved.name == it.meta.name.name())
        });
        let mut rivals = group.moves(self.cache);
        let has_older_rival = rivals.any(|other| (other.meta.created, &other.meta.name) < (meta.created, &meta.name));
        if has_volumes && has_reservations && !has_older_rival {
            return Ok(());
        }
        Err(Halt::ChooseAgain(
            Reason::Placing.because("what must go together has changed"),
        ))
    }
}
