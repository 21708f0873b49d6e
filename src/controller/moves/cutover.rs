//! The end of a Move.
//!
//! 1. A pod is evicted, and the sources are closed to new mounts. While a budget refuses that, nothing has changed.
//! 2. Once no pod runs, the claims and the Reservations point at the target. The next pods wait there in their mounts.
//! 3. Each source's agent fences it on its disk when it is unmounted, and sends the last pass.
//! 4. When all copies are whole, each takes its volume's owner, whose reconcile leaves the source behind.

use super::reconcile::{Halt, MoveReconciler, Pair};
use super::stand_in;
use crate::api::{Cutover, DepartureStage, EventReason, Fault, MovePhase, Phase, Reason, Remedy};
use crate::cache::{By, Pod, PodPhase, StoredVolume};
use crate::controller::volume::populator;
use crate::domain::lifecycle::{self, Transition};
use crate::domain::moves::group::{self, Group};
use crate::domain::{membership, request, resolution, views};
use crate::runtime::{ReadyCondition, Write};
use crate::types::{Bytes, Delay, VolumeAttributes, some_of};
use std::collections::BTreeSet;

/// How long after a budget's refusal an eviction is tried again.
const RETRY_EVICTION: Delay = Delay::Seconds(3);
/// How long some pods may be down while a budget keeps others running.
const LONGEST_STANDOFF: Delay = Delay::Seconds(30);

impl<'c> MoveReconciler<'c, '_> {
    fn names_of(&self, pods: &[&Pod]) -> String {
        some_of(
            pods.iter()
                .map(|pod| views::name_seen_from(self.object.meta.name.namespace(), pod)),
        )
    }

    fn until_stopped(&self, why: String, pods: &[&Pod]) -> Halt {
        let own = pods
            .iter()
            .find(|pod| pod.meta.name.namespace() == self.object.meta.name.namespace());
        let remedy = own.map(|pod| Remedy::StopPod(pod.meta.name.name().into()));
        Halt::Wait(
            Reason::InUse
                .because(format!("{why}: {}", self.names_of(pods)))
                .with_remedy(remedy),
        )
    }

    /// The pods of what goes that are on the node that it leaves, and are not on their way out.
    fn pods_at_source(&self) -> Vec<&'c Pod> {
        let (cache, object) = (self.cache, self.object);
        let sibling = |name: &str| object.meta.name.sibling(name);
        let of_volumes = object
            .status
            .volumes
            .iter()
            .flat_map(|it| cache.pods.by(By::Claim, sibling(&it.name).as_str()));
        let reservations = object
            .status
            .reservations
            .iter()
            .filter_map(|it| cache.reservations.get(sibling(&it.name)));
        // On its own node, a Reservation changes its store under the pods that use none of its volumes.
        let members = reservations
            .filter(|_| self.status.from != self.status.node)
            .flat_map(|it| membership::members(cache, it));
        let sources = object
            .status
            .volumes
            .iter()
            .filter_map(|it| cache.stored_volumes.get(it.from.as_str()));
        let mut pods: Vec<&Pod> = of_volumes
            .chain(members)
            .chain(sources.flat_map(|data| views::readers(cache, data)))
            .filter(|pod| pod.is_active() && pod.node.is_some() && pod.node == self.status.from)
            .collect();
        pods.sort_by_key(|pod| &pod.meta.name);
        pods.dedup_by_key(|pod| &pod.meta.name);
        pods
    }

    pub fn begin_cutover(&mut self, group: &Group) -> Result<ReadyCondition, Halt> {
        self.status.from = Some(group.node.into());
        let pods = self.pods_at_source();
        if self.object.spec.cutover == Cutover::WhenStopped && !pods.is_empty() {
            return Err(self.until_stopped("the copy is kept fresh until these pods stop".into(), &pods));
        }
        let bare: Vec<&Pod> = pods.iter().copied().filter(|pod| !group::is_replaceable(pod)).collect();
        if !bare.is_empty() {
            return Err(self.until_stopped(
                "it evicts no pod that may not be made again, and waits for these to stop".into(),
                &bare,
            ));
        }
        if let Some(first) = pods.iter().find(|pod| pod.phase == PodPhase::Running) {
            self.evict(first).map_err(|why| why.after("the copy is ready, but"))?;
        }
        self.set_stage(DepartureStage::Closed);
        self.status.phase = Some(MovePhase::CuttingOver);
        self.status.cutover_at = Some(self.plan.now);
        Ok(Reason::CuttingOver.because("its pods are stopping"))
    }

    fn evict(&mut self, pod: &Pod) -> Result<(), ReadyCondition> {
        let refused_at = self.cache.assumed.protected.get(&pod.meta.name);
        if refused_at.is_some_and(|time| !self.plan.due(RETRY_EVICTION.after(*time))) {
            let name = self.names_of(&[pod]);
            return Err(Reason::DisruptionBudget.because(format!(
                "a PodDisruptionBudget does not allow the eviction of pod {name} yet"
            )));
        }
        let node = self.status.node.as_deref().unwrap_or("");
        let message = format!(
            "Move {} takes its volumes or its Reservation to node {node}",
            self.object.meta.name.name()
        );
        self.plan
            .evict(Write::evict(&pod.meta), &pod.meta, EventReason::Evicted, &message);
        Ok(())
    }

    fn set_stage(&mut self, stage: DepartureStage) {
        // No last pass would follow the fence of a source whose copy has an owner.
        for pair in self.pairs.iter().filter(|pair| !pair.is_adopted()) {
            let Some(source) = pair.source else { continue };
            let has_changed = self.plan.edit(source, |_, status| {
                let own = status
                    .departure
                    .as_mut()
                    .filter(|it| it.to == pair.moved.to && it.stage < stage);
                own.into_iter().for_each(|departure| departure.stage = stage);
            });
            let claim = self.cache.claims.get(source.owner_name());
            if let Some(claim) = claim.filter(|_| has_changed && stage == DepartureStage::Redirected) {
                let message = format!(
                    "Move {} makes its PV again, for {}. Kubernetes may call the claim Lost for a moment; no data is",
                    self.object.meta.name.name(),
                    pair.moved.store
                );
                self.plan.event(&claim.meta, EventReason::Rebinding, &message);
            }
        }
    }

    pub fn cut_over(&mut self) -> Result<ReadyCondition, Halt> {
        for pair in &self.pairs {
            let departure = pair.source.and_then(|source| source.status.departure.as_ref());
            if pair.copy.is_none() || !departure.is_some_and(|it| it.to == pair.moved.to && it.stage.is_under_way()) {
                return Err(Halt::Fail(format!("the order to copy {} was removed", pair.moved.name)));
            }
        }
        self.follow_disks();
        self.stop_pods()?;
        self.set_stage(DepartureStage::Redirected);
        let have_arrived = stand_in::hand_over(self.cache, self.object, self.plan);
        if self.pairs.is_empty() && have_arrived {
            return Ok(self.done());
        }
        self.make_room()?;
        self.check_transfers()?;
        Ok(
            Reason::CuttingOver.because(match self.pairs.iter().find(|pair| !pair.is_fenced()) {
                Some(pair) => format!("it waits for {} to be unmounted", pair.moved.name),
                None => "the last pass is being copied".into(),
            }),
        )
    }

    /// Either disk may turn up on another node.
    fn follow_disks(&mut self) {
        for pair in &self.pairs {
            let (Some(source), Some(store)) = (pair.source, self.cache.stores.get(pair.moved.store.as_str())) else {
                continue;
            };
            self.status.from = Some(source.status.node.clone());
            self.status.node = Some(store.status.node.clone());
            self.plan.edit(source, |_, status| {
                status
                    .departure
                    .iter_mut()
                    .for_each(|it| it.node.clone_from(&store.status.node))
            });
        }
    }

    /// Succeeds once none runs. One that has yet to start goes when its claim's PV is made again.
    fn stop_pods(&mut self) -> Result<(), Halt> {
        let mut running = self.pods_at_source();
        running.retain(|pod| pod.phase == PodPhase::Running);
        if running.is_empty() {
            return Ok(());
        }
        self.set_stage(DepartureStage::Closed);
        let bare: Vec<&Pod> = running
            .iter()
            .copied()
            .filter(|pod| !group::is_replaceable(pod))
            .collect();
        if !bare.is_empty() {
            return Err(Halt::Fail(format!(
                "{} started during the cutover, and may not be made again",
                self.names_of(&bare)
            )));
        }
        let refusals: Vec<ReadyCondition> = running.iter().filter_map(|pod| self.evict(pod).err()).collect();
        let Some(refusal) = refusals.into_iter().next() else {
            return Err(Reason::CuttingOver
                .because(format!("it evicts {}", self.names_of(&running)))
                .into());
        };
        if self
            .plan
            .due(self.status.cutover_at.and_then(|time| LONGEST_STANDOFF.after(time)))
        {
            return Err(Halt::Fail(format!(
                "its pods must all stop at once, and {}",
                refusal.message
            )));
        }
        Err(refusal.into())
    }

    /// Whether there is no way back: a copy has taken over, or each is whole and its source fenced.
    pub fn must_finish(&self) -> bool {
        let is_wanted = |source: &StoredVolume| !source.is_released() && self.keeps_its_owner(source);
        let are_ready = self.pairs.iter().all(|pair| {
            let is_current = pair.copy.is_some_and(|copy| copy.status.arrival.is_some());
            pair.is_fenced() && pair.is_whole() && is_current && pair.source.is_some_and(is_wanted)
        });
        let has_switched = |pair: &Pair| match pair.source.filter(|source| source.exists()) {
            Some(source) => pair.is_fenced() && (pair.is_adopted() || source.is_left_behind()),
            None => pair.is_adopted(),
        };
        self.pairs.iter().any(has_switched) || are_ready && !self.pairs.is_empty()
    }

    pub fn finish(&mut self) -> Result<ReadyCondition, Halt> {
        self.check_can_finish()?;
        self.status.phase = Some(MovePhase::CuttingOver);
        // After etcd is put back from a backup, the others may still have to learn how far they had come.
        self.set_stage(DepartureStage::Redirected);
        let mut wait =
            (!stand_in::hand_over(self.cache, self.object, self.plan)).then(|| "its Reservations".to_owned());
        for pair in self.pairs.clone() {
            let name = &pair.moved.name;
            self.note_fence_of_lost_source(pair);
            let source = pair.source.filter(|source| self.is_in_use(source));
            match (source, pair.copy) {
                (Some(source), Some(copy)) if !pair.is_adopted() && pair.is_whole() && pair.is_fenced() => {
                    self.adopt(source, copy)
                }
                (Some(_), _) => {}
                (None, Some(copy)) if copy.status.phase == Phase::Live && !self.is_bound_to(copy) => {}
                (None, _) => continue,
            }
            wait = wait.or(Some(format!("the claim {name} to have its new data")));
        }
        let Some(wait) = wait else { return Ok(self.done()) };
        if let Err(Halt::Wait(trouble)) = self.check_transfers() {
            return Ok(trouble.after(format!("it waits for {wait}.")));
        }
        Ok(Reason::CuttingOver.because(format!("it waits for {wait}")))
    }

    /// Whether data still belongs to a volume that is staying.
    pub fn is_in_use(&self, data: &StoredVolume) -> bool {
        data.status.phase == Phase::Live && self.keeps_its_owner(data)
    }

    /// A populator's claim that has lost its PV would not take the copy, and the data is passed on only once it is open.
    fn keeps_its_owner(&self, data: &StoredVolume) -> bool {
        let claim = self.cache.claims.get(data.owner_name());
        resolution::owner_of(self.cache, data).is_some_and(|it| it.deleted.is_none())
            && !claim.is_some_and(|claim| populator::has_lost_its_pv(self.cache, claim))
    }

    /// A source that is still there must not wait for ever for a copy that cannot take over.
    fn check_can_finish(&self) -> Result<(), Halt> {
        for pair in &self.pairs {
            let Some(source) = pair.source.filter(|source| self.is_in_use(source)) else {
                continue;
            };
            let has_no_order = !pair.is_adopted()
                && source
                    .status
                    .departure
                    .as_ref()
                    .is_none_or(|it| !it.stage.is_under_way());
            let is_lost = pair
                .copy
                .is_none_or(|copy| !copy.exists() || copy.status.fault() == Some(Fault::CopyFailed));
            let is_given_up = self.object.meta.deleted.is_some() && !(pair.is_fenced() && pair.is_whole());
            if is_lost || is_given_up || has_no_order && !pair.is_whole() {
                let name = &pair.moved.name;
                return Err(Halt::Fail(format!(
                    "the copy of {name} was lost at the very end; `berth why` says how each volume stands"
                )));
            }
        }
        Ok(())
    }

    /// The fence went with the data when that was erased. A backup of etcd may have only this Move to tell of it.
    fn note_fence_of_lost_source(&mut self, pair: Pair) {
        if let Some(lost) = pair
            .source
            .filter(|source| source.status.phase == Phase::Lost && pair.is_adopted())
        {
            self.plan.edit(lost, |_, status| {
                status
                    .disk
                    .iter_mut()
                    .for_each(|disk| disk.moved_to = Some(pair.moved.to.clone()))
            });
        }
    }

    fn adopt(&mut self, source: &StoredVolume, copy: &StoredVolume) {
        lifecycle::transition(copy, Transition::Adopt, self.plan, |spec, _| {
            let own = &spec.attributes;
            spec.attributes = VolumeAttributes {
                store: own.store.clone(),
                size: own.size,
                backend: own.backend,
                lineage: Some(source.lineage().clone()),
                ..source.attributes().clone()
            };
        });
    }

    fn is_bound_to(&self, copy: &StoredVolume) -> bool {
        let claim = self
            .cache
            .claims
            .get(copy.owner_name())
            .filter(|claim| claim.meta.deleted.is_none());
        claim.is_none_or(|claim| {
            claim.bound
                && request::pv_of(self.cache, claim)
                    .1
                    .is_some_and(|pv| pv.data.as_ref() == Some(&copy.id))
        })
    }

    fn done(&mut self) -> ReadyCondition {
        let (cache, object) = (self.cache, self.object);
        self.status.phase = Some(MovePhase::Done);
        self.status.left = Some(Bytes::ZERO);
        self.status.rate = None;
        let ids = self
            .pairs
            .iter()
            .map(|pair| &pair.moved.store)
            .chain(object.status.reservations.iter().map(|it| &it.store));
        let stores: BTreeSet<String> = ids
            .filter_map(|id| cache.stores.get(id.as_str()))
            .map(|store| store.describe())
            .collect();
        let mut message = format!("it is on {}", some_of(stores));
        for copy in self.pairs.iter().filter_map(|pair| pair.copy) {
            if let Some(owner) = resolution::owner_of(cache, copy) {
                let told = format!(
                    "Move {} took it to {} on {}",
                    object.meta.name.name(),
                    copy.attributes().store,
                    copy.status.node
                );
                self.plan.event(owner, EventReason::Moved, &told);
            }
        }
        if !self.pairs.is_empty() {
            message += &format!(
                ". What it left behind is Released: {}",
                some_of(self.pairs.iter().map(|pair| &pair.moved.from))
            );
        }
        let is_of_these = |data: &&StoredVolume| {
            let origin = data
                .attributes()
                .snapshot_of
                .as_ref()
                .filter(|_| data.status.phase == Phase::Live);
            origin.is_some_and(|origin| self.pairs.iter().any(|pair| pair.moved.from == origin.data))
        };
        let in_namespace = cache.stored_volumes.by(By::Label, object.meta.name.namespace());
        let mut snapshots: Vec<&String> = in_namespace
            .filter(is_of_these)
            .map(|data| &data.attributes().owner.name)
            .collect();
        snapshots.sort_unstable();
        snapshots.dedup();
        if !snapshots.is_empty() {
            message += &format!(
                ". These Snapshots stay where they were taken, and can be cloned or rolled back to from there: {}",
                some_of(snapshots)
            );
        }
        Reason::Moved.because(message)
    }
}
