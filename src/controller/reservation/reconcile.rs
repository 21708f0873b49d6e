//! A Reservation's life: placed, grown and shrunk, covered, idled out, moved and deleted.

use super::gating::PendingPods;
use super::placement::{self, Placement};
use super::{eviction, holder};
use crate::api::{Phase, Reason, ReservationStatus, names};
use crate::cache::{Cache, Kind, Pod, Reservation};
use crate::domain::ledger::{self, NodeLedger};
use crate::domain::{gate, membership, predicates, store};
use crate::runtime::{Plan, ReadyCondition, status};
use crate::types::{Backend, Bytes, Delay, Resources, STORAGE, some_of};

struct ParsedSpec {
    resources: Resources,
    release_after_idle: Delay,
    fallback_after: Delay,
}

/// One round of deciding. `status` starts as the old one, and is written at the end if it changed.
struct ReservationReconciler<'c, 'p> {
    cache: &'c Cache,
    reservation: &'c Reservation,
    members: Vec<&'c Pod>,
    status: ReservationStatus,
    plan: &'p mut Plan,
}

pub fn reconcile(cache: &Cache, reservation: &Reservation, plan: &mut Plan) {
    let members = membership::members(cache, reservation).collect();
    let mut reconciler =
        ReservationReconciler { cache, reservation, members, status: reservation.status.clone(), plan };
    let condition = match parse_spec(reservation) {
        _ if reservation.meta.deleted.is_some() => reconciler.finalize(),
        Ok(spec) => reconciler.hold(&spec),
        Err(condition) => {
            reconciler.sync_holder_without_store();
            Some(reconciler.block(condition, Delay::Forever))
        }
    };
    if let Some(condition) = condition {
        reconciler.report(condition);
    }
}

fn parse_spec(reservation: &Reservation) -> Result<ParsedSpec, ReadyCondition> {
    let spec = &reservation.spec;
    let span = |field: &str, text: &Option<String>| {
        text.as_deref()
            .map_or(Ok(Delay::Forever), str::parse)
            .map_err(|error| Reason::InvalidSpec.because(format!("spec.{field}: {error}")))
    };
    Ok(ParsedSpec {
        resources: spec
            .resources
            .clone()
            .try_into()
            .map_err(|error| Reason::InvalidSpec.because(format!("spec.resources.{error}")))?,
        release_after_idle: span("releaseAfterIdle", &spec.release_after_idle)?,
        fallback_after: span("fallbackAfter", &spec.fallback_after)?,
    })
}

impl<'c> ReservationReconciler<'c, '_> {
    fn is_tier(&self) -> bool {
        self.reservation.instance().is_some()
    }

    fn running(&self) -> impl Iterator<Item = &'c Pod> {
        self.members.iter().copied().filter(|pod| pod.is_active() && pod.node.is_some())
    }

    /// Returns no verdict if the Reservation is going away.
    fn finalize(&mut self) -> Option<ReadyCondition> {
        let (cache, meta) = (self.cache, &self.reservation.meta);
        holder::remove(membership::holder_of(cache, self.reservation), self.plan);
        self.status.held = self.status.held.only(|name| name == STORAGE);
        let reserved_data = self.status.store.iter().flat_map(|store| ledger::reserved_data(cache, &meta.name, store));
        let volumes = some_of(
            reserved_data.filter(|data| data.status.phase == Phase::Live).map(|data| &data.attributes().owner.name),
        );
        if volumes.is_empty() {
            self.plan.drop_finalizer(meta, names::FINALIZER);
            return None;
        }
        // It holds nothing for its pods any more, so they run as any other would, wherever their volumes are.
        for pod in self.members.iter().filter(|pod| pod.is_active() && pod.is_gated()) {
            gate::ungate_or_delete(pod, self.plan);
        }
        Some(Reason::InUse.because(format!("it is deleted when these volumes are: {volumes}")))
    }

    fn hold(&mut self, spec: &ParsedSpec) -> Option<ReadyCondition> {
        let (cache, meta) = (self.cache, &self.reservation.meta);
        let can_idle = self.members.is_empty() && spec.release_after_idle != Delay::Forever;
        self.status.idle_since = can_idle.then(|| self.status.idle_since.unwrap_or(self.plan.now));
        let idle = self.plan.due(self.status.idle_since.and_then(|since| spec.release_after_idle.after(since)));
        let job = meta
            .controller
            .as_ref()
            .filter(|owner| owner.kind == "Job")
            .and_then(|job| cache.jobs.get(meta.name.sibling(&job.name)));
        if self.is_tier() && (idle || job.is_some_and(|job| job.finished)) {
            self.plan.delete(meta);
            return None;
        }
        if spec.resources.storage() > Bytes::ZERO {
            self.plan.add_finalizer(meta);
        }
        let mut wanted = spec.resources.only(|name| !idle || !matches!(name, "cpu" | "memory"));
        if self.is_tier() && self.members.is_empty() && self.status.node.is_some() {
            // The pod that asked for more has gone, and the next may ask for something else.
            wanted = wanted.min(&self.status.held);
        }
        let condition = if self.status.node.is_some() {
            self.keep(&wanted, spec.fallback_after)
        } else {
            self.place(&wanted, spec.fallback_after)
        };
        let rests = format!(
            "no pod has used it for {}, so it gave up its CPU and memory; it takes them again when one arrives",
            spec.release_after_idle
        );
        Some(if idle && condition.reason == Reason::Held { Reason::Idle.because(rests) } else { condition })
    }

    fn place(&mut self, wanted: &Resources, fallback_after: Delay) -> ReadyCondition {
        let (cache, reservation) = (self.cache, self.reservation);
        let found = if self.is_tier() {
            holder::remove(membership::holder_of(cache, reservation), self.plan);
            self.members.iter().filter(|pod| pod.is_active()).for_each(|pod| gate::ungate_or_delete(pod, self.plan));
            let landed = self
                .running()
                .find_map(|pod| Some((pod, placement::beside(cache, pod).filter(|placement| placement.node.ready)?)));
            let landed = landed
                .ok_or_else(|| Reason::WaitingForFirstConsumer.because("it is placed where its pod is next scheduled"));
            landed.and_then(|(pod, placement)| {
                placement::fits(cache, reservation, placement, wanted, self.plan.now)?;
                // Nothing guards the room yet. If the pod has left, a stranger that the cache lacks may have it.
                self.plan.confirm(cache, Kind::Pod, &pod.meta.name);
                Ok(placement)
            })
        } else {
            placement::place(cache, reservation, wanted, self.plan)
                .map_err(|condition| self.block(condition, fallback_after))
        };
        found.map_or_else(|condition| condition, |placement| self.grant(placement, wanted))
    }

    /// Tells the waiting pods why they wait, and lets those go that have waited long enough.
    fn block(&mut self, condition: ReadyCondition, fallback_after: Delay) -> ReadyCondition {
        let pending = PendingPods::blocked(self.cache, self.reservation, &condition);
        let overdue = pending.overdue(self.cache, fallback_after, self.plan);
        self.send_away(&pending, &overdue);
        condition
    }

    fn send_away(&mut self, pending: &PendingPods, overdue: &[&Pod]) {
        for pod in overdue.iter().filter(|pod| pod.is_gated()) {
            gate::ungate_or_delete(pod, self.plan);
            self.plan.event(
                &pod.meta,
                "FellBack",
                "its Reservation could not take it in time, so it may run on any node",
                false,
            );
        }
        pending.tell(overdue, self.plan);
    }

    fn grant(&mut self, placement: Placement, wanted: &Resources) -> ReadyCondition {
        self.plan.allocate(&self.reservation.meta, placement.store.map(|store| &store.id));
        self.plan.assume(&placement.node.meta.name, wanted.saturating_sub(&self.status.held).compute());
        self.status.store = placement.store.map(|store| store.id.clone());
        self.status.held = wanted.clone();
        self.settle_on(placement)
    }

    fn settle_on(&mut self, placement: Placement) -> ReadyCondition {
        self.status.node = Some(placement.node.meta.name.to_string());
        self.status.guarded_since = Some(self.plan.now);
        self.status.node_allocatable = placement.node.allocatable.only(|name| self.status.held.get(name) > 0);
        held_on(placement)
    }

    fn unplace(&mut self, why: &str) -> ReadyCondition {
        holder::remove(membership::holder_of(self.cache, self.reservation), self.plan);
        self.status = ReservationStatus { idle_since: self.status.idle_since, ..ReservationStatus::default() };
        self.plan.event(&self.reservation.meta, "FellBack", &format!("it gives up its place, because {why}"), false);
        Reason::Placing.because("it is looking for another node")
    }

    fn whereabouts(&self) -> Result<Placement<'c>, ReadyCondition> {
        let store = self.status.store.as_ref().map(|id| store::present(self.cache, id)).transpose()?;
        let name = store.map(|store| &store.status.node).or(self.status.node.as_ref()).map_or("", String::as_str);
        let node = self
            .cache
            .nodes
            .get(name)
            .ok_or_else(|| Reason::NodeUnavailable.because(format!("node {name} is gone")))?;
        Ok(Placement { node, store })
    }

    fn keep(&mut self, wanted: &Resources, fallback_after: Delay) -> ReadyCondition {
        let (cache, reservation) = (self.cache, self.reservation);
        self.status.held = self.status.held.min(wanted);
        if self
            .status
            .store
            .as_ref()
            .and_then(|id| cache.stores.get(id.as_str()))
            .is_some_and(|store| store.spec.forgotten)
        {
            return self.unplace("its store was forgotten");
        }
        let found = self.whereabouts();
        let name =
            found.as_ref().map_or(self.status.node.clone(), |placement| Some(placement.node.meta.name.to_string()));
        if let Some(placement) = found.as_ref().ok().filter(|_| name != self.status.node) {
            return self.settle_on(*placement);
        }
        let away = |pod: &Pod| {
            pod.node.as_ref().and_then(|node| cache.nodes.get(node)).is_some_and(|node| node.ready) && pod.node != name
        };
        if self.is_tier() && self.running().any(away) && self.running().all(|pod| pod.node != name) {
            return self.unplace("its pod runs on another node");
        }
        let placement = match found {
            Ok(placement) => placement,
            Err(condition) => {
                let pending = PendingPods::blocked(cache, reservation, &condition);
                if let Some(condition) = self.fall_back(&pending, wanted, fallback_after, true) {
                    return condition;
                }
                self.sync_holder_without_store();
                return condition;
            }
        };
        let mut growth = Ok(());
        if self.status.held != *wanted {
            growth = placement::fits(cache, reservation, placement, wanted, self.plan.now);
            if growth.is_ok() {
                return self.grant(placement, wanted);
            }
        }
        let mut ledger = NodeLedger::of(cache, placement.node, None, self.plan.now);
        // A pod that the guard has just let in is counted by the queue.
        ledger.share(reservation).used =
            self.members.iter().filter(|pod| pod.node == name).map(|pod| &pod.requests).sum();
        ledger.share(reservation).held = ledger::footprint(&self.status.held);
        let outage = predicates::outage(placement.node, &reservation.spec.tolerations);
        let pending = PendingPods::at(cache, reservation, placement, &ledger);
        if let Some(condition) = self.fall_back(&pending, wanted, fallback_after, outage.is_some()) {
            return condition;
        }
        pending.nominate(placement.node.meta.name.as_str(), self.plan);
        let sync_holder = self.sync_holder(placement, &mut ledger, &pending.incoming(), outage.is_some());
        pending.pin_and_ungate(placement, self.plan);
        let growth = growth.map_err(|it| {
            it.reason.because(format!(
                "it keeps what it holds, and cannot add {}: {}",
                wanted.saturating_sub(&self.status.held),
                it.message
            ))
        });
        let up = outage.map_or(Ok(()), |why| Err(Reason::NodeUnavailable.because(why)));
        up.and(sync_holder).and(self.has_its_storage(placement)).and(growth).err().unwrap_or_else(|| held_on(placement))
    }

    /// Whether the store can still give the storage that is held. What lies in images is safe whatever happens.
    fn has_its_storage(&self, placement: Placement) -> Result<(), ReadyCondition> {
        let Some(store) = placement.store else { return Ok(()) };
        let reserved_data = ledger::reserved_data(self.cache, &self.reservation.meta.name, &store.id);
        let images: Bytes =
            reserved_data.filter(|data| data.attributes().backend == Backend::Image).map(|it| it.charge()).sum();
        if self.status.held.storage() <= images {
            return Ok(());
        }
        store::health(store)?;
        if store.status.overcommitted {
            return Err(Reason::Short.because(format!(
                "{} on {} has less room than is promised, because a volume or other files have outgrown theirs; \
                 `berth status` shows it",
                store.id, store.status.node
            )));
        }
        Ok(())
    }

    /// While no pod can come in, the guard still keeps others out. Without a holder the scheduler would send them to
    /// this node again and again.
    fn sync_holder_without_store(&mut self) {
        let (cache, reservation) = (self.cache, self.reservation);
        let Some(node) = self.status.node.as_ref().and_then(|name| cache.nodes.get(name)) else {
            return holder::remove(
                membership::holder_of(cache, reservation).filter(|holder| holder.node.is_none()),
                self.plan,
            );
        };
        let mut ledger = NodeLedger::of(cache, node, None, self.plan.now);
        ledger.share(reservation).held = ledger::footprint(&self.status.held);
        let outage = predicates::outage(node, &reservation.spec.tolerations).is_some();
        // The caller has a more pressing cause to report.
        let _ = self.sync_holder(Placement { node, store: None }, &mut ledger, &Resources::default(), outage);
    }

    /// Deals with the pods that cannot come in. Returns a verdict if the Reservation moves for them.
    fn fall_back(
        &mut self,
        pending: &PendingPods<'c>,
        wanted: &Resources,
        after: Delay,
        node_is_out: bool,
    ) -> Option<ReadyCondition> {
        let (cache, reservation) = (self.cache, self.reservation);
        let overdue = pending.overdue(cache, after, self.plan);
        if self.is_tier()
            && pending.waiting.iter().any(|(pod, condition)| condition.reason == Reason::WrongNode && pod.is_gated())
        {
            return Some(self.unplace("its pod must now run on another node"));
        }
        let has_data = || ledger::reserved_data_anywhere(cache, &reservation.meta.name).any(|data| data.exists());
        let can_move = || {
            node_is_out
                && self.running().next().is_none()
                && !has_data()
                && placement::candidates(cache, reservation, wanted, self.plan.now).is_ok()
        };
        if !overdue.is_empty() && (self.is_tier() || can_move()) {
            return Some(self.unplace(&format!("its node could not take its pod for {after}")));
        }
        self.send_away(pending, &overdue);
        None
    }

    /// Keeps a holder on the room that no pod uses or is nominated to.
    fn sync_holder(
        &mut self,
        placement: Placement,
        ledger: &mut NodeLedger<'c>,
        incoming: &Resources,
        outage: bool,
    ) -> Result<(), ReadyCondition> {
        let (cache, reservation, node) = (self.cache, self.reservation, placement.node.meta.name.as_str());
        let holder = membership::holder_of(cache, reservation);
        let place = ledger.share(reservation).clone();
        let unused = place.held.saturating_sub(&(&place.used + incoming)).compute();
        // If intruders have some of the room, a holder of what is left still keeps the scheduler off the rest.
        let free = (&ledger.allocatable + &place.covered).saturating_sub(&(&ledger.physical + incoming));
        let size = unused.min(&free.max(&place.covered));
        let keeps = |holder: &&Pod| {
            holder.node.as_deref() == Some(node) && holder.requests.compute().saturating_sub(&unused).is_empty()
        };
        if size.is_empty() || outage {
            holder::remove(holder.filter(|holder| size.is_empty() || !keeps(holder)), self.plan);
        } else {
            holder::ensure(cache, reservation, &size, &[node], self.plan);
        }
        let uncovered = unused.saturating_sub(&place.covered);
        if uncovered.is_empty() && self.status.guarded_since.is_none() {
            // Its holder may sit in room that another Reservation holds, and has yet to cover.
            let taken =
                ledger.clone().guarded().missing_for(|ledger| ledger.share(reservation).held = place.held.clone());
            if !taken.is_empty() {
                return Err(Reason::Short.because(format!(
                    "other pods took {taken} of its room on node {node} while no holder covered it"
                )));
            }
            self.settle_on(placement);
        }
        let rejected = cache.assumed.rejections.get(&reservation.meta.key()).map(|it| it.since);
        let waiting = holder.filter(|holder| holder.node.is_none());
        let since = waiting.map(|holder| holder.meta.created).or(rejected).filter(|_| !uncovered.is_empty() && !outage);
        // The scheduler would send pods to uncovered room again and again, and they would starve on the guard's refusals.
        if self.plan.due(since.and_then(|since| cache.settings.stand_down_after.after(since))) {
            self.status.guarded_since = None;
        }
        let lost =
            eviction::shortfall(ledger).min(&place.held.saturating_sub(&place.used).saturating_sub(&place.covered));
        if self.status.guarded_since.is_none() {
            let why = waiting.and_then(|holder| holder.unschedulable.as_deref()).unwrap_or("other pods have the room");
            Err(Reason::Short
                .because(format!("no holder covers {uncovered} on node {node}, so other pods may take it: {why}")))
        } else if !lost.is_empty() {
            Err(Reason::Short.because(format!(
                "other pods on node {node} have {lost} of its room; it returns when they leave or are evicted"
            )))
        } else {
            Ok(())
        }
    }

    fn report(mut self, condition: ReadyCondition) {
        let (cache, meta, old) = (self.cache, &self.reservation.meta, &self.reservation.status);
        let condition = condition.or_rejection(cache, meta);
        if !condition.reason.is_ready() || self.members.iter().any(|pod| pod.node.is_none()) {
            // Room may be missing only because of a binding that was allowed and never happened.
            self.plan.due(Some(cache.assumed.pods_assumed_until));
        }
        let here: Vec<&Pod> =
            self.members.iter().copied().filter(|pod| pod.node.is_some() && pod.node == self.status.node).collect();
        let reserved_data: Bytes = self
            .status
            .store
            .iter()
            .flat_map(|store| ledger::reserved_data(cache, &meta.name, store))
            .map(|data| data.charge())
            .sum();
        self.status.used =
            here.iter().map(|pod| &pod.requests).sum::<Resources>().compute().with(STORAGE, reserved_data.signed());
        self.status.consumers = here.iter().map(|pod| pod.meta.name.name().to_owned()).collect();
        self.status.observed_generation = meta.generation;
        self.status.conditions = status::conditions(&old.conditions, &condition, None, self.plan.now);
        let on_its_way = condition.reason.is_brief() && old.conditions.is_empty();
        let changed_hands = || {
            let (used, consumers) = (old.used.clone(), old.consumers.clone());
            // The idle time may start late, but must not go on past a pod's visit.
            let idle_since = old.idle_since.and(self.status.idle_since);
            *old == ReservationStatus { used, consumers, idle_since, ..self.status.clone() }
        };
        let reworded = || {
            let rest = ReservationStatus { conditions: old.conditions.clone(), ..self.status.clone() };
            *old == rest && status::is_rewording(&old.conditions, &self.status.conditions)
        };
        if *old != self.status {
            let (is_passing, is_reworded) = (on_its_way || changed_hands(), reworded());
            if is_passing && self.plan.debounce(status::STATUS_DEBOUNCE)
                || is_reworded && self.plan.debounce(status::MESSAGE_DEBOUNCE)
            {
                return;
            }
        }
        // The status goes before any Event: it is the compare-and-swap that makes a move or a grant real.
        let events = std::mem::take(&mut self.plan.reports);
        self.plan.set_status(meta, old, &self.status);
        self.plan.announce(meta, &old.conditions, [Some(&condition), None]);
        self.plan.reports.extend(events);
    }
}

fn held_on(placement: Placement) -> ReadyCondition {
    Reason::Held.because(format!("its room is held on node {}", placement.node.meta.name))
}
