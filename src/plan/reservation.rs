//! A Reservation's life: placed, grown and shrunk, covered, idled out, moved and deleted.

use super::anchor::{self, Anchor};
use super::handover::{self, Queue};
use super::ledger::{self, NodeLedger};
use super::{Plan, Verdict, holder, intruders, selectors, status, store};
use crate::api::{Phase, Reason, ReservationStatus, names};
use crate::model::{Backend, Bytes, Resources, STORAGE, Span, some_of};
use crate::world::{Kind, Pod, Reservation, World};

struct Wish {
    resources: Resources,
    release_after_idle: Span,
    fallback_after: Span,
}

/// One round of deciding. `status` starts as the old one, and is written at the end if it changed.
struct Round<'w, 'p> {
    world: &'w World,
    reservation: &'w Reservation,
    members: Vec<&'w Pod>,
    status: ReservationStatus,
    plan: &'p mut Plan,
}

pub fn decide(world: &World, reservation: &Reservation, plan: &mut Plan) {
    let members = ledger::members(world, reservation).collect();
    let mut round = Round { world, reservation, members, status: reservation.status.clone(), plan };
    let verdict = match wish(reservation) {
        _ if reservation.meta.deleted.is_some() => round.retire(),
        Ok(wish) => round.pursue(&wish),
        Err(verdict) => {
            round.cover_without_store();
            Some(round.block(verdict, Span::Forever))
        }
    };
    if let Some(verdict) = verdict {
        round.report(verdict);
    }
}

fn wish(reservation: &Reservation) -> Result<Wish, Verdict> {
    let spec = &reservation.spec;
    let span = |field: &str, text: &Option<String>| {
        text.as_deref()
            .map_or(Ok(Span::Forever), str::parse)
            .map_err(|error| Reason::InvalidSpec.because(format!("spec.{field}: {error}")))
    };
    Ok(Wish {
        resources: spec
            .resources
            .clone()
            .try_into()
            .map_err(|error| Reason::InvalidSpec.because(format!("spec.resources.{error}")))?,
        release_after_idle: span("releaseAfterIdle", &spec.release_after_idle)?,
        fallback_after: span("fallbackAfter", &spec.fallback_after)?,
    })
}

impl<'w> Round<'w, '_> {
    fn is_tier(&self) -> bool {
        self.reservation.instance().is_some()
    }

    fn running(&self) -> impl Iterator<Item = &'w Pod> {
        self.members.iter().copied().filter(|pod| pod.is_active() && pod.node.is_some())
    }

    /// Returns no verdict if the Reservation is going away.
    fn retire(&mut self) -> Option<Verdict> {
        let (world, meta) = (self.world, &self.reservation.meta);
        holder::remove(holder::of(world, self.reservation), self.plan);
        self.status.held = self.status.held.only(|name| name == STORAGE);
        let carved = self.status.store.iter().flat_map(|store| ledger::carved(world, &meta.name, store));
        let volumes =
            some_of(carved.filter(|data| data.status.phase == Phase::Live).map(|data| &data.terms().owner.name));
        if volumes.is_empty() {
            self.plan.drop_finalizer(meta, names::FINALIZER);
            return None;
        }
        // It holds nothing for its pods any more, so they run as any other would, wherever their volumes are.
        for pod in self.members.iter().filter(|pod| pod.is_active() && pod.is_gated()) {
            handover::let_go(pod, self.plan);
        }
        Some(Reason::InUse.because(format!("it is deleted when these volumes are: {volumes}")))
    }

    fn pursue(&mut self, wish: &Wish) -> Option<Verdict> {
        let (world, meta) = (self.world, &self.reservation.meta);
        let can_idle = self.members.is_empty() && wish.release_after_idle != Span::Forever;
        self.status.idle_since = can_idle.then(|| self.status.idle_since.unwrap_or(self.plan.now));
        let idle = self.plan.due(self.status.idle_since.and_then(|since| wish.release_after_idle.after(since)));
        let job = meta
            .controller
            .as_ref()
            .filter(|owner| owner.kind == "Job")
            .and_then(|job| world.jobs.get(meta.name.sibling(&job.name)));
        if self.is_tier() && (idle || job.is_some_and(|job| job.finished)) {
            self.plan.delete(meta);
            return None;
        }
        if wish.resources.storage() > Bytes::ZERO {
            self.plan.protect(meta);
        }
        let mut wanted = wish.resources.only(|name| !idle || !matches!(name, "cpu" | "memory"));
        if self.is_tier() && self.members.is_empty() && self.status.node.is_some() {
            // The pod that asked for more has gone, and the next may ask for something else.
            wanted = wanted.min(&self.status.held);
        }
        let verdict = if self.status.node.is_some() {
            self.keep(&wanted, wish.fallback_after)
        } else {
            self.place(&wanted, wish.fallback_after)
        };
        let rests = format!(
            "no pod has used it for {}, so it gave up its CPU and memory; it takes them again when one arrives",
            wish.release_after_idle
        );
        Some(if idle && verdict.reason == Reason::Held { Reason::Idle.because(rests) } else { verdict })
    }

    fn place(&mut self, wanted: &Resources, fallback_after: Span) -> Verdict {
        let (world, reservation) = (self.world, self.reservation);
        let found = if self.is_tier() {
            holder::remove(holder::of(world, reservation), self.plan);
            self.members.iter().filter(|pod| pod.is_active()).for_each(|pod| handover::let_go(pod, self.plan));
            let landed = self
                .running()
                .find_map(|pod| Some((pod, anchor::beside(world, pod).filter(|anchor| anchor.node.ready)?)));
            let landed = landed
                .ok_or_else(|| Reason::WaitingForFirstConsumer.because("it is placed where its pod is next scheduled"));
            landed.and_then(|(pod, anchor)| {
                anchor::fits(world, reservation, anchor, wanted, self.plan.now)?;
                // Nothing guards the room yet. If the pod has left, a stranger that the cache lacks may have it.
                self.plan.confirm(world, Kind::Pod, &pod.meta.name);
                Ok(anchor)
            })
        } else {
            anchor::place(world, reservation, wanted, self.plan).map_err(|verdict| self.block(verdict, fallback_after))
        };
        found.map_or_else(|verdict| verdict, |anchor| self.grant(anchor, wanted))
    }

    /// Tells the waiting pods why they wait, and lets those go that have waited long enough.
    fn block(&mut self, verdict: Verdict, fallback_after: Span) -> Verdict {
        let queue = Queue::blocked(self.world, self.reservation, &verdict);
        let overdue = queue.overdue(self.world, fallback_after, self.plan);
        self.send_away(&queue, &overdue);
        verdict
    }

    fn send_away(&mut self, queue: &Queue, overdue: &[&Pod]) {
        for pod in overdue.iter().filter(|pod| pod.is_gated()) {
            handover::let_go(pod, self.plan);
            self.plan.event(
                &pod.meta,
                "FellBack",
                "its Reservation could not take it in time, so it may run on any node",
                false,
            );
        }
        queue.tell(overdue, self.plan);
    }

    fn grant(&mut self, anchor: Anchor, wanted: &Resources) -> Verdict {
        self.plan.allocate(&self.reservation.meta, anchor.store.map(|store| &store.id));
        self.plan.promise(&anchor.node.meta.name, (wanted - &self.status.held).compute());
        self.status.store = anchor.store.map(|store| store.id.clone());
        self.status.held = wanted.clone();
        self.settle_on(anchor)
    }

    fn settle_on(&mut self, anchor: Anchor) -> Verdict {
        self.status.node = Some(anchor.node.meta.name.to_string());
        self.status.guarded_since = Some(self.plan.now);
        self.status.node_allocatable = anchor.node.allocatable.only(|name| self.status.held.get(name) > 0);
        held_on(anchor)
    }

    fn unanchor(&mut self, why: &str) -> Verdict {
        holder::remove(holder::of(self.world, self.reservation), self.plan);
        self.status = ReservationStatus { idle_since: self.status.idle_since, ..ReservationStatus::default() };
        self.plan.event(&self.reservation.meta, "FellBack", &format!("it gives up its place, because {why}"), false);
        Reason::Placing.because("it is looking for another node")
    }

    fn whereabouts(&self) -> Result<Anchor<'w>, Verdict> {
        let store = self.status.store.as_ref().map(|id| store::present(self.world, id)).transpose()?;
        let name = store.map(|store| &store.status.node).or(self.status.node.as_ref()).map_or("", String::as_str);
        let node = self
            .world
            .nodes
            .get(name)
            .ok_or_else(|| Reason::NodeUnavailable.because(format!("node {name} is gone")))?;
        Ok(Anchor { node, store })
    }

    fn keep(&mut self, wanted: &Resources, fallback_after: Span) -> Verdict {
        let (world, reservation) = (self.world, self.reservation);
        self.status.held = self.status.held.min(wanted);
        if self
            .status
            .store
            .as_ref()
            .and_then(|id| world.stores.get(id.as_str()))
            .is_some_and(|store| store.spec.forgotten)
        {
            return self.unanchor("its store was forgotten");
        }
        let found = self.whereabouts();
        let name = found.as_ref().map_or(self.status.node.clone(), |anchor| Some(anchor.node.meta.name.to_string()));
        if let Some(anchor) = found.as_ref().ok().filter(|_| name != self.status.node) {
            return self.settle_on(*anchor);
        }
        let away = |pod: &Pod| {
            pod.node.as_ref().and_then(|node| world.nodes.get(node)).is_some_and(|node| node.ready) && pod.node != name
        };
        if self.is_tier() && self.running().any(away) && self.running().all(|pod| pod.node != name) {
            return self.unanchor("its pod runs on another node");
        }
        let anchor = match found {
            Ok(anchor) => anchor,
            Err(verdict) => {
                let queue = Queue::blocked(world, reservation, &verdict);
                if let Some(verdict) = self.fall_back(&queue, wanted, fallback_after, true) {
                    return verdict;
                }
                self.cover_without_store();
                return verdict;
            }
        };
        let mut growth = Ok(());
        if self.status.held != *wanted {
            growth = anchor::fits(world, reservation, anchor, wanted, self.plan.now);
            if growth.is_ok() {
                return self.grant(anchor, wanted);
            }
        }
        let mut ledger = NodeLedger::of(world, anchor.node, None, self.plan.now);
        // A pod that the guard has just let in is counted by the queue.
        ledger.place(reservation).used =
            self.members.iter().filter(|pod| pod.node == name).map(|pod| &pod.requests).sum();
        ledger.place(reservation).held = ledger::footprint(&self.status.held);
        let outage = selectors::outage(anchor.node, &reservation.spec.tolerations);
        let queue = Queue::at(world, reservation, anchor, &ledger);
        if let Some(verdict) = self.fall_back(&queue, wanted, fallback_after, outage.is_some()) {
            return verdict;
        }
        queue.nominate(anchor.node.meta.name.as_str(), self.plan);
        let cover = self.cover(anchor, &mut ledger, &queue.incoming(), outage.is_some());
        queue.let_in(anchor, self.plan);
        let growth = growth.map_err(|it| {
            it.reason.because(format!(
                "it keeps what it holds, and cannot add {}: {}",
                wanted - &self.status.held,
                it.message
            ))
        });
        let up = outage.map_or(Ok(()), |why| Err(Reason::NodeUnavailable.because(why)));
        up.and(cover).and(self.has_its_storage(anchor)).and(growth).err().unwrap_or_else(|| held_on(anchor))
    }

    /// Whether the store can still give the storage that is held. What lies in images is safe whatever happens.
    fn has_its_storage(&self, anchor: Anchor) -> Result<(), Verdict> {
        let Some(store) = anchor.store else { return Ok(()) };
        let carved = ledger::carved(self.world, &self.reservation.meta.name, &store.id);
        let images: Bytes = carved.filter(|data| data.terms().backend == Backend::Image).map(|it| it.charge()).sum();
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
    fn cover_without_store(&mut self) {
        let (world, reservation) = (self.world, self.reservation);
        let Some(node) = self.status.node.as_ref().and_then(|name| world.nodes.get(name)) else {
            return holder::remove(holder::of(world, reservation).filter(|holder| holder.node.is_none()), self.plan);
        };
        let mut ledger = NodeLedger::of(world, node, None, self.plan.now);
        ledger.place(reservation).held = ledger::footprint(&self.status.held);
        let outage = selectors::outage(node, &reservation.spec.tolerations).is_some();
        // The caller has a more pressing cause to report.
        let _ = self.cover(Anchor { node, store: None }, &mut ledger, &Resources::default(), outage);
    }

    /// Deals with the pods that cannot come in. Returns a verdict if the Reservation moves for them.
    fn fall_back(&mut self, queue: &Queue<'w>, wanted: &Resources, after: Span, node_is_out: bool) -> Option<Verdict> {
        let (world, reservation) = (self.world, self.reservation);
        let overdue = queue.overdue(world, after, self.plan);
        if self.is_tier()
            && queue.waiting.iter().any(|(pod, verdict)| verdict.reason == Reason::WrongNode && pod.is_gated())
        {
            return Some(self.unanchor("its pod must now run on another node"));
        }
        let has_data = || ledger::carved_anywhere(world, &reservation.meta.name).any(|data| data.exists());
        let can_move = || {
            node_is_out
                && self.running().next().is_none()
                && !has_data()
                && anchor::candidates(world, reservation, wanted, self.plan.now).is_ok()
        };
        if !overdue.is_empty() && (self.is_tier() || can_move()) {
            return Some(self.unanchor(&format!("its node could not take its pod for {after}")));
        }
        self.send_away(queue, &overdue);
        None
    }

    /// Keeps a holder on the room that no pod uses or is nominated to.
    fn cover(
        &mut self,
        anchor: Anchor,
        ledger: &mut NodeLedger<'w>,
        incoming: &Resources,
        outage: bool,
    ) -> Result<(), Verdict> {
        let (world, reservation, node) = (self.world, self.reservation, anchor.node.meta.name.as_str());
        let holder = holder::of(world, reservation);
        let place = ledger.place(reservation).clone();
        let unused = (&place.held - &(&place.used + incoming)).compute();
        // If intruders have some of the room, a holder of what is left still keeps the scheduler off the rest.
        let free = &(&ledger.allocatable + &place.covered) - &(&ledger.physical + incoming);
        let size = unused.min(&free.max(&place.covered));
        let keeps =
            |holder: &&Pod| holder.node.as_deref() == Some(node) && (&holder.requests.compute() - &unused).is_empty();
        if size.is_empty() || outage {
            holder::remove(holder.filter(|holder| size.is_empty() || !keeps(holder)), self.plan);
        } else {
            holder::ensure(world, reservation, &size, &[node], self.plan);
        }
        let uncovered = &unused - &place.covered;
        if uncovered.is_empty() && self.status.guarded_since.is_none() {
            // Its holder may sit in room that another Reservation holds, and has yet to cover.
            let taken =
                ledger.clone().guarded().missing_for(|ledger| ledger.place(reservation).held = place.held.clone());
            if !taken.is_empty() {
                return Err(Reason::Short.because(format!(
                    "other pods took {taken} of its room on node {node} while no holder covered it"
                )));
            }
            self.settle_on(anchor);
        }
        let rejected = world.memory.rejections.get(&reservation.meta.key()).map(|it| it.since);
        let waiting = holder.filter(|holder| holder.node.is_none());
        let since = waiting.map(|holder| holder.meta.created).or(rejected).filter(|_| !uncovered.is_empty() && !outage);
        // The scheduler would send pods to uncovered room again and again, and they would starve on the guard's refusals.
        if self.plan.due(since.and_then(|since| world.settings.stand_down_after.after(since))) {
            self.status.guarded_since = None;
        }
        let lost = intruders::shortfall(ledger).min(&(&(&place.held - &place.used) - &place.covered));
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

    fn report(mut self, verdict: Verdict) {
        let (world, meta, old) = (self.world, &self.reservation.meta, &self.reservation.status);
        let verdict = verdict.or_rejection(world, meta);
        if !verdict.reason.is_ready() || self.members.iter().any(|pod| pod.node.is_none()) {
            // Room may be missing only because of a binding that was allowed and never happened.
            self.plan.due(Some(world.memory.promises_end));
        }
        let here: Vec<&Pod> =
            self.members.iter().copied().filter(|pod| pod.node.is_some() && pod.node == self.status.node).collect();
        let carved: Bytes = self
            .status
            .store
            .iter()
            .flat_map(|store| ledger::carved(world, &meta.name, store))
            .map(|data| data.charge())
            .sum();
        self.status.used =
            here.iter().map(|pod| &pod.requests).sum::<Resources>().compute().with(STORAGE, carved.signed());
        self.status.consumers = here.iter().map(|pod| pod.meta.name.name().to_owned()).collect();
        self.status.observed_generation = meta.generation;
        self.status.conditions = status::conditions(&old.conditions, &verdict, None, self.plan.now);
        let on_its_way = verdict.reason.is_brief() && old.conditions.is_empty();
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
            if is_passing && self.plan.puts_off(status::PATIENCE)
                || is_reworded && self.plan.puts_off(status::REWORDING)
            {
                return;
            }
        }
        // The status goes before any Event: it is the compare-and-swap that makes a move or a grant real.
        let events = std::mem::take(&mut self.plan.reports);
        self.plan.set_status(meta, old, &self.status);
        self.plan.announce(meta, &old.conditions, [Some(&verdict), None]);
        self.plan.reports.extend(events);
    }
}

fn held_on(anchor: Anchor) -> Verdict {
    Reason::Held.because(format!("its room is held on node {}", anchor.node.meta.name))
}
