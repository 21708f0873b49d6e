//! Reconciles a Reservation: places it, lets it idle, deletes it, and reports. `placed` looks after one that has a node.
//!
//! Reads: the Reservation, its pods and holder, its node with all that is there, its store, and the namespace's quotas.
//! Writes: its status and finalizer, its holder, its pods' gates, pins and nominations, and its borrowers' evictions.
//! Keeps true: room is held only if the node, the store and the quota have it, and held room goes only to its own pods.

use super::gating::PendingPods;
use super::placement::{self, Placement};
use super::{cron_job, holder, scale_up};
use crate::api::{EventReason, Phase, Reason, ReservationStatus, names};
use crate::cache::{Cache, Kind, Node, Pod, Reservation, StoredVolume};
use crate::domain::lending::LendingPolicy;
use crate::domain::{gate, ledger, membership, workloads};
use crate::runtime::{Plan, ReadyCondition, status};
use crate::types::{Bytes, Delay, Resources, STORAGE, some_of};
use jiff::Timestamp;

struct ParsedSpec {
    resources: Resources,
    release_after_idle: Delay,
    fallback_after: Delay,
}

/// One round of deciding. `status` starts as the old one, and is written at the end if it changed.
pub struct ReservationReconciler<'c, 'p> {
    pub cache: &'c Cache,
    pub reservation: &'c Reservation,
    pub members: Vec<&'c Pod>,
    pub status: ReservationStatus,
    /// Absent if it does not lend, or its spec for that is invalid.
    pub policy: Option<LendingPolicy>,
    /// What it should hold now. `hold` sets this and the next, if the spec is valid.
    pub wanted: Resources,
    pub fallback_after: Delay,
    pub plan: &'p mut Plan,
}

pub fn reconcile(cache: &Cache, reservation: &Reservation, plan: &mut Plan) {
    let members = membership::members(cache, reservation).collect();
    let policy = LendingPolicy::of(reservation, plan.now);
    let mut reconciler = ReservationReconciler {
        cache,
        reservation,
        members,
        status: reservation.status.clone(),
        policy: policy.clone().unwrap_or(None),
        wanted: Resources::default(),
        fallback_after: Delay::Forever,
        plan,
    };
    reconciler.review_loans();
    let condition = match parse_spec(reservation) {
        _ if reservation.meta.deleted.is_some() => reconciler.finalize(),
        Ok(spec) => reconciler.hold(&spec),
        Err(condition) => {
            reconciler.sync_holder_without_store();
            Some(reconciler.block(condition))
        }
    };
    match (condition, policy) {
        (Some(condition), Err(bad_policy)) if condition.reason.is_ready() => reconciler.report(bad_policy),
        (Some(condition), _) => reconciler.report(condition),
        (None, _) => {}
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
    pub fn is_tier(&self) -> bool {
        self.reservation.instance().is_some()
    }

    /// Whether it is a CronJob's, and between two runs.
    fn is_held_ahead(&self) -> bool {
        self.members.is_empty() && cron_job::next_pod(self.cache, self.reservation).is_some()
    }

    pub fn running(&self) -> impl Iterator<Item = &'c Pod> {
        self.members
            .iter()
            .copied()
            .filter(|pod| pod.is_active() && pod.node.is_some())
    }

    pub fn holder(&self) -> Option<&'c Pod> {
        membership::holder_of(self.cache, self.reservation)
    }

    /// The data that uses its storage on its store.
    pub fn reserved_data(&self) -> impl Iterator<Item = &'c StoredVolume> {
        let on_store = |store| ledger::reserved_data(self.cache, &self.reservation.meta.name, store);
        self.status.store.iter().flat_map(on_store)
    }

    /// Returns no condition if the Reservation is going away.
    fn finalize(&mut self) -> Option<ReadyCondition> {
        holder::remove(self.holder(), self.plan);
        self.status.held = self.status.held.only(|name| name == STORAGE);
        let live = self.reserved_data().filter(|data| data.status.phase == Phase::Live);
        let volumes = some_of(live.map(|data| &data.attributes().owner.name));
        if volumes.is_empty() {
            self.plan.drop_finalizer(&self.reservation.meta, names::FINALIZER);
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
        let is_unused = self.members.is_empty();
        self.status.idle_since = is_unused.then(|| self.status.idle_since.unwrap_or(self.plan.now));
        let idle = self.plan.due(
            self.status
                .idle_since
                .and_then(|since| spec.release_after_idle.after(since)),
        );
        let job = workloads::controller(meta, "Job").and_then(|job| cache.jobs.get(meta.name.sibling(&job.name)));
        if self.is_tier() && (idle || job.is_some_and(|job| job.finished)) {
            self.plan.delete(meta);
            return None;
        }
        if spec.resources.storage() > Bytes::ZERO {
            self.plan.add_finalizer(meta);
        }
        self.fallback_after = spec.fallback_after;
        self.wanted = spec.resources.only(|name| !idle || !matches!(name, "cpu" | "memory"));
        if self.is_tier() && is_unused && self.status.node.is_some() && !self.is_held_ahead() {
            // The pod that asked for more has gone, and the next may ask for something else.
            self.wanted = self.wanted.min(&self.status.held);
        }
        let condition = if self.status.node.is_some() {
            self.keep()
        } else {
            self.place()
        };
        let rests = format!(
            "no pod has used it for {}, so it gave up its CPU and memory; it takes them again when one arrives",
            spec.release_after_idle
        );
        Some(if idle && condition.reason == Reason::Held {
            Reason::Idle.because(rests)
        } else {
            condition
        })
    }

    fn place(&mut self) -> ReadyCondition {
        if self.is_tier() && !self.is_held_ahead() {
            return self.place_beside_pod();
        }
        match self.find_place() {
            Ok(placement) => self.grant(placement),
            Err(wait) => {
                scale_up::reconcile(self.cache, self.reservation, &self.wanted, &wait, self.plan);
                self.block(wait)
            }
        }
    }

    fn place_beside_pod(&mut self) -> ReadyCondition {
        holder::remove(self.holder(), self.plan);
        scale_up::withdraw(self.cache, self.reservation, self.plan);
        for pod in self.members.iter().filter(|pod| pod.is_active()) {
            gate::ungate_or_delete(pod, self.plan);
        }
        let landing = |pod| placement::beside(self.cache, pod).filter(|placement| placement.node.ready);
        let Some((pod, placement)) = self.running().find_map(|pod| Some((pod, landing(pod)?))) else {
            return Reason::WaitingForFirstConsumer.because("it is placed where its pod is next scheduled");
        };
        if !placement::can_run_holder(self.cache, placement.node) {
            let node = &placement.node.meta.name;
            return Reason::NoMatchingNode
                .because(format!("Berth's image does not run on the architecture of node {node}"));
        }
        if let Err(condition) = self.fits(placement) {
            return condition;
        }
        // Nothing guards the room yet. If the pod has left, another pod that the cache lacks may have it.
        self.plan.confirm(self.cache, Kind::Pod, &pod.meta.name);
        self.grant(placement)
    }

    /// Tells the waiting pods why they wait, and lets those go that have waited long enough.
    fn block(&mut self, condition: ReadyCondition) -> ReadyCondition {
        let pending = PendingPods::blocked(self.cache, self.reservation, &condition);
        let overdue = pending.overdue(self.cache, self.fallback_after, self.plan);
        self.send_away(&pending, &overdue);
        condition
    }

    pub fn send_away(&mut self, pending: &PendingPods, overdue: &[&Pod]) {
        for pod in overdue.iter().filter(|pod| pod.is_gated()) {
            gate::ungate_or_delete(pod, self.plan);
            self.plan.event(
                &pod.meta,
                EventReason::FellBack,
                "its Reservation could not take it in time, so it may run on any node",
            );
        }
        pending.explain(overdue, self.plan);
    }

    pub fn grant(&mut self, placement: Placement) -> ReadyCondition {
        let store = placement.store.map(|store| &store.id);
        self.plan.allocate(&self.reservation.meta, store);
        let more = self.wanted.saturating_sub(&self.status.held);
        self.plan.assume(&placement.node.meta.name, more.compute());
        self.status.store = store.cloned();
        self.status.held = self.wanted.clone();
        self.settle_on(placement)
    }

    pub fn settle_on(&mut self, placement: Placement) -> ReadyCondition {
        settle(&mut self.status, placement.node, self.plan.now);
        held_on(placement)
    }

    fn report(mut self, condition: ReadyCondition) {
        let (cache, meta, old) = (self.cache, &self.reservation.meta, &self.reservation.status);
        let condition = condition.or_rejection(cache, meta);
        if !condition.reason.is_ready() || self.members.iter().any(|pod| pod.node.is_none()) {
            // Room may be missing only because of a binding that was allowed and never happened.
            self.plan.due(Some(cache.assumed.pods_assumed_until));
        }
        let here: Vec<&Pod> = self
            .members
            .iter()
            .copied()
            .filter(|pod| pod.node.is_some() && pod.node == self.status.node)
            .collect();
        let reserved_data: Bytes = self.reserved_data().map(|data| data.charge()).sum();
        self.status.used = here
            .iter()
            .map(|pod| &pod.requests)
            .sum::<Resources>()
            .compute()
            .with(STORAGE, reserved_data.signed());
        self.status.consumers = here.iter().map(|pod| pod.meta.name.name().to_owned()).collect();
        let was_left = !old.used.compute().saturating_sub(&self.status.used).is_empty();
        if !self.reservation.lends() {
            self.status.vacated_at = None;
        } else if was_left {
            self.status.vacated_at = Some(self.plan.now);
        }
        self.status.observed_generation = meta.generation;
        self.status.conditions = status::conditions(&old.conditions, &condition, None, self.plan.now);
        let on_its_way = condition.reason.is_brief() && old.conditions.is_empty();
        let changed_hands = || {
            let (used, consumers) = (old.used.clone(), old.consumers.clone());
            // The idle time may start late, but must not go on past a pod's visit.
            let idle_since = old.idle_since.and(self.status.idle_since);
            *old == ReservationStatus {
                used,
                consumers,
                idle_since,
                ..self.status.clone()
            }
        };
        let reworded = || {
            let rest = ReservationStatus {
                conditions: old.conditions.clone(),
                ..self.status.clone()
            };
            *old == rest && status::is_rewording(&old.conditions, &self.status.conditions)
        };
        if *old != self.status {
            // What a lender has on offer follows from its status.
            let is_passing = on_its_way || changed_hands() && !self.reservation.lends();
            let is_reworded = reworded();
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

/// Notes that the room is held on this node from now on.
pub fn settle(status: &mut ReservationStatus, node: &Node, now: Timestamp) {
    status.node = Some(node.meta.name.to_string());
    status.guarded_since = Some(now);
    status.node_allocatable = node.allocatable.only(|name| status.held.get(name) > 0);
}

pub fn held_on(placement: Placement) -> ReadyCondition {
    Reason::Held.because(format!("its room is held on node {}", placement.node.meta.name))
}
