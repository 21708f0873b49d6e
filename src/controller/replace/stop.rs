//! Stopping: the old data lets no new pod in, and those that have it are evicted as far as their budgets allow.

use super::{Halt, Machine, Pair, Step, Use};
use crate::api::{Cutover, EventReason, Phase, Reason, ReplacementPhase, Stage};
use crate::cache::{Pod, PodPhase};
use crate::domain::data::consumers;
use crate::domain::request;
use crate::runtime::{ReadyCondition, Write};
use crate::types::{Delay, some_of};

/// How long after a budget's refusal an eviction is tried again.
const RETRY_EVICTION: Delay = Delay::Seconds(3);
/// How long some pods may be down while a budget keeps others running.
const LONGEST_STANDOFF: Delay = Delay::Seconds(30);

/// Those that may not be made again.
fn irreplaceable<'c>(pods: &[&'c Pod]) -> Vec<&'c Pod> {
    let bare = pods.iter().filter(|pod| !consumers::is_replaceable(pod));
    bare.copied().collect()
}

impl<'c> Machine<'c, '_> {
    pub(super) fn names_of(&self, pods: &[&Pod]) -> String {
        let namespace = self.object.name.namespace();
        some_of(pods.iter().map(|pod| consumers::name_seen_from(namespace, pod)))
    }

    fn until_stopped(&self, why: &str, pods: &[&Pod]) -> Halt {
        let namespace = self.object.name.namespace();
        let names = pods.iter().map(|pod| consumers::name_seen_from(namespace, pod).into());
        Halt::Wait(consumers::until_stopped(why, &names.collect::<Vec<String>>()))
    }

    /// The pods that have a volume's old data, or are about to mount it. Some may be on their way out.
    pub(super) fn pods_of(&self, pair: Pair<'c>) -> Vec<&'c Pod> {
        let is_at_source = |pod: &Pod| {
            pair.source
                .is_some_and(|source| pod.node.as_ref() == Some(&source.status.node))
        };
        let own = consumers::pods_of(self.cache, &self.claim_of(pair));
        let readers = pair
            .source
            .into_iter()
            .flat_map(|source| consumers::readers(self.cache, source));
        own.filter(|pod| pod.phase == PodPhase::Running || is_at_source(pod))
            .chain(readers)
            .collect()
    }

    pub(super) fn pods_to_stop(&self, what: &impl Use<'c>) -> Vec<&'c Pod> {
        let mut pods: Vec<&Pod> = self.pairs.iter().flat_map(|pair| self.pods_of(*pair)).collect();
        pods.extend(what.other_pods());
        pods.retain(|pod| pod.is_active());
        pods.sort_by_key(|pod| &pod.meta.name);
        pods.dedup_by_key(|pod| &pod.meta.name);
        pods
    }

    /// Begins the cutover. While a budget refuses the first eviction, nothing has changed.
    pub(super) fn close<U: Use<'c>>(&mut self, what: &U) -> Step {
        let pods = self.pods_to_stop(what);
        match self.cutover {
            Cutover::WhenStopped if U::HAS_LAST_PASS && !pods.is_empty() => {
                return Err(self.until_stopped("the copy is kept fresh until these pods stop", &pods));
            }
            Cutover::WhenStopped => {}
            Cutover::Evict => {
                let bare = irreplaceable(&pods);
                if !bare.is_empty() {
                    let why = "it evicts no pod that may not be made again, and waits for these to stop";
                    return Err(self.until_stopped(why, &bare));
                }
                if let Some(first) = pods.iter().find(|pod| pod.phase == PodPhase::Running) {
                    self.evict(first)
                        .map_err(|why| why.after("the new data is ready, but"))?;
                }
            }
        }
        self.set_stage::<U>(Stage::Stopping);
        self.status.phase = Some(ReplacementPhase::CuttingOver);
        self.status.cutover_at = Some(self.plan.now);
        Ok(Reason::CuttingOver.because("its pods are stopping"))
    }

    /// Succeeds once none runs but on its way out. One that has yet to start goes when its claim's PV is made again.
    pub(super) fn stop_pods<U: Use<'c>>(&mut self, what: &U) -> Result<(), Halt> {
        if let Some(pair) = self
            .pairs
            .iter()
            .find(|it| it.target.is_none() || it.source.is_some() && it.outgoing().is_none())
        {
            return Err(Halt::Fail(format!(
                "a StoredVolume of {} was removed or put back",
                pair.volume.name
            )));
        }
        self.clear_dead_nodes();
        let mut running = self.pods_to_stop(what);
        running.retain(|pod| pod.phase == PodPhase::Running);
        if running.is_empty() {
            return Ok(());
        }
        self.set_stage::<U>(Stage::Stopping);
        if self.cutover == Cutover::WhenStopped && !U::HAS_LAST_PASS {
            return Err(self.until_stopped("it lets no new pod in, and waits for these to stop", &running));
        }
        let is_foreign = |pair: &Pair| request::foreign_claim(self.cache, &self.claim_of(*pair)).is_some();
        if !U::HAS_LAST_PASS && self.pairs.iter().any(is_foreign) {
            let why = "it cannot keep pods off another driver's claim, and waits for these to stop";
            return Err(self.until_stopped(why, &running));
        }
        let bare = irreplaceable(&running);
        if !bare.is_empty() {
            let names = self.names_of(&bare);
            return Err(Halt::Fail(format!(
                "{names} started during the cutover, and may not be made again"
            )));
        }
        self.check_none_is_back(&running)?;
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

    /// Where nothing keeps new pods out, a budget would otherwise have them evicted by turns.
    fn check_none_is_back(&self, running: &[&Pod]) -> Result<(), Halt> {
        let is_new = |pod: &&Pod| {
            self.status
                .cutover_at
                .is_some_and(|time| pod.meta.created.as_second() >= time.as_second())
        };
        // The one that is kept may be back itself, if the budget saw that sooner than Berth did.
        let is_kept = |pod: &&Pod| self.cache.assumed.protected.contains_key(&pod.meta.name);
        let (kept, mut back): (Vec<&Pod>, Vec<&Pod>) = running.iter().copied().partition(is_kept);
        back.retain(is_new);
        if back.is_empty() || kept.is_empty() {
            return Ok(());
        }
        Err(Halt::Fail(format!(
            "its pods must all stop at once, and {} started again while a PodDisruptionBudget kept {} running. Ask for one pod's \
             claims at a time",
            self.names_of(&back),
            self.names_of(&kept)
        )))
    }

    fn evict(&mut self, pod: &Pod) -> Result<(), ReadyCondition> {
        let message = format!(
            "{} gives its volumes or its Reservation another place, or other data",
            self.requester
        );
        // A pod whose data is lost is down already, and its budget would refuse for ever.
        let is_down = self.only_if_node_lost || self.cache.data_of(pod).any(|data| data.status.phase == Phase::Lost);
        let refused_at = self.cache.assumed.protected.get(&pod.meta.name);
        if !is_down && refused_at.is_some_and(|time| !self.plan.due(RETRY_EVICTION.after(*time))) {
            let name = self.names_of(&[pod]);
            return Err(Reason::DisruptionBudget.because(format!(
                "a PodDisruptionBudget does not allow the eviction of pod {name} yet"
            )));
        }
        let remove = if is_down { Write::delete } else { Write::evict };
        self.plan
            .evict(remove(&pod.meta), &pod.meta, EventReason::Evicted, &message);
        Ok(())
    }

    /// No kubelet will say that a pod on a dead node has stopped. An admin has, by giving the node's disk up,
    /// or the request does.
    fn clear_dead_nodes(&mut self) {
        for pair in self.pairs.clone() {
            let Some(source) = pair.source else {
                continue;
            };
            let is_forgotten = self
                .cache
                .stores
                .get(source.attributes().store.as_str())
                .is_none_or(|it| it.spec.forgotten);
            let is_up = self.cache.nodes.get(&source.status.node).is_some_and(|node| node.ready);
            let is_given_up = self.only_if_node_lost || is_forgotten && source.status.phase == Phase::Lost;
            if is_given_up && !is_up {
                let stopping = self.pods_of(pair).into_iter().filter(|pod| pod.meta.deleted.is_some());
                self.plan
                    .steps
                    .extend(stopping.map(|pod| Write::delete_at_once(&pod.meta)));
            }
        }
    }
}
