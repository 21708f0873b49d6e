//! The one machine that puts other data behind a claim. A Move and a Restore each say, as a `Use`, what they want of it.
//!
//! ```text
//! fill ──▶ stop ──▶ fence ──▶ commit ──▶ supersede
//!   └────────┴────────┴──▶ abort
//! ```
//!
//! Reads: the request, its volumes with their pods, and their old and new data.
//! Writes: the request's status, the old data's `outgoing`, evictions, and the new data's owner and generation.
//! Keeps true: new data is promoted only when all of it is whole and no pod can write to any of the old. Until then,
//! giving up leaves all as it was; from then on nothing stops it.
//!
//! `supersede` and `abort` run in the reconcile of each StoredVolume, so that they outlast a request that vanishes.
//! `domain::data::lineage` says which copy is current.

use serde::Serialize;
use serde_json::json;

use crate::api::{Cutover, EventReason, Outgoing, Reason, ReplacedVolume, ReplacementPhase, ReplacementStatus, names};
use crate::cache::{Cache, Meta, Name, Pod, StoredVolume};
use crate::controller::installation;
use crate::domain::data::lineage;
use crate::runtime::{Plan, ReadyCondition, Write, difference, status};
use crate::types::{Requester, VolumeId};

pub mod abort;
mod commit;
mod fence;
mod fill;
pub mod remake;
pub mod reservations;
mod standby;
mod stop;
pub mod supersede;
pub mod upgrade;

/// What differs from one use of the machine to another.
pub trait Use<'c> {
    /// Whether the new data is to have all that pods wrote to the old. If so, only a fence ends the use of the old.
    const HAS_LAST_PASS: bool;
    const DONE: Reason;
    const FAILED: Reason;

    fn has_chosen(&self) -> bool;

    /// Puts the volumes and their new data in the machine's status.
    fn choose(&mut self, machine: &mut Machine<'c, '_>) -> Step;

    /// Has the new data made. Succeeds once the pods can stop.
    fn fill(&mut self, machine: &mut Machine<'c, '_>) -> Result<(), Halt>;

    /// Comes before each step of a failover, in place of `fill`.
    fn check_failover(&self, _: &Machine<'c, '_>) -> Result<(), Halt> {
        Ok(())
    }

    /// Whether it must finish although no target has been promoted yet.
    fn has_no_way_back(&self) -> bool {
        false
    }

    /// The pods that must stop although they use none of the volumes.
    fn other_pods(&self) -> Vec<&'c Pod>;

    /// Does what else must change once the pods have stopped. Returns what there is still to wait for.
    fn redirect(&mut self, machine: &mut Machine<'c, '_>) -> Result<Option<String>, Halt>;

    /// Takes back what `choose`, `fill` and `redirect` did, but for the new data, which `abort` drops.
    fn undo(&mut self, machine: &mut Machine<'c, '_>);

    /// Returns the last message.
    fn done(&mut self, machine: &mut Machine<'c, '_>) -> String;
}

pub type Step = Result<ReadyCondition, Halt>;

/// Why a step goes no further.
pub enum Halt {
    Wait(ReadyCondition),
    /// What was chosen no longer fits.
    ChooseAgain(ReadyCondition),
    Fail(String),
}

impl From<ReadyCondition> for Halt {
    fn from(condition: ReadyCondition) -> Self {
        Self::Wait(condition)
    }
}

/// One volume's old data and its new, as far as they have objects.
#[derive(Clone, Copy)]
pub struct Pair<'c> {
    pub volume: &'c ReplacedVolume,
    pub source: Option<&'c StoredVolume>,
    pub target: Option<&'c StoredVolume>,
}

impl Pair<'_> {
    pub fn is_whole(&self) -> bool {
        self.target.is_some_and(|target| target.is_whole())
    }

    /// The request to the source's agent, while that stands.
    fn outgoing(&self) -> Option<&Outgoing> {
        let outgoing = self.source?.status.outgoing.as_deref()?;
        (outgoing.to == self.volume.to && outgoing.stage.is_under_way()).then_some(outgoing)
    }
}

/// One round of deciding. `status` starts as the old one.
pub struct Machine<'c, 'p> {
    pub cache: &'c Cache,
    pub object: &'c Meta,
    pub requester: Requester,
    pub cutover: Cutover,
    /// The sources' node is taken for dead, unless it answers.
    pub only_if_node_lost: bool,
    pub pairs: Vec<Pair<'c>>,
    pub status: ReplacementStatus,
    pub plan: &'p mut Plan,
}

impl<'c, 'p> Machine<'c, 'p> {
    pub fn new(
        cache: &'c Cache,
        object: &'c Meta,
        requester: Requester,
        cutover: Cutover,
        status: &'c ReplacementStatus,
        plan: &'p mut Plan,
    ) -> Self {
        let find = |id: &VolumeId| cache.stored_volumes.get(id.as_str());
        let pair = |volume: &'c ReplacedVolume| Pair {
            volume,
            source: volume.from.as_ref().and_then(find),
            target: find(&volume.to),
        };
        Self {
            cache,
            object,
            requester,
            cutover,
            only_if_node_lost: false,
            pairs: status.volumes.iter().map(pair).collect(),
            status: status.clone(),
            plan,
        }
    }

    /// Takes the next step. Returns how things stand, unless the request is over or gone.
    pub fn run<U: Use<'c>>(&mut self, what: &mut U) -> Option<ReadyCondition> {
        let step = if self.status.is_over() {
            self.plan.drop_finalizer(self.object, names::FINALIZER);
            return None;
        } else if self.must_commit::<U>() || what.has_no_way_back() && !self.pairs.is_empty() {
            self.commit(what)
        } else if self.object.deleted.is_some() && !what.has_no_way_back() {
            what.undo(self);
            self.plan.drop_finalizer(self.object, names::FINALIZER);
            return None;
        } else {
            self.advance(what)
        };
        Some(step.unwrap_or_else(|halt| self.halt(what, halt)))
    }

    fn advance<U: Use<'c>>(&mut self, what: &mut U) -> Step {
        if let Some(time) = lineage::done_at(self.cache, self.object.name.namespace(), &self.requester) {
            return Ok(self.already_done(what, time));
        }
        if !what.has_chosen() {
            self.status.phase = Some(ReplacementPhase::Waiting);
            installation::ready(self.cache)?;
            return what.choose(self);
        }
        self.check_pairs::<U>()?;
        if self.is_failover::<U>() {
            return self.fail_over(what);
        }
        if self.status.is_cutting_over() {
            self.stop_pods(what)?;
            return self.fence(what);
        }
        what.fill(self)?;
        self.close(what)
    }

    pub fn already_done<U: Use<'c>>(&mut self, what: &mut U, time: jiff::Timestamp) -> ReadyCondition {
        what.undo(self);
        self.status.phase = Some(ReplacementPhase::Done);
        let message = format!("it was done at {time:.0}, and is not done twice. To repeat it, give it a new name");
        self.plan.event(self.object, EventReason::AlreadyDone, &message);
        U::DONE.because(message)
    }

    /// No pod is asked to stop, and no agent to fence: the lease does both.
    fn fail_over<U: Use<'c>>(&mut self, what: &mut U) -> Step {
        what.check_failover(self)?;
        self.announce_to_sources(|_, _| ())?;
        self.revoke_leases()?;
        // `volume::rebind` takes them away once their successors would be scheduled for the new data.
        for pod in self.pods_to_stop(what) {
            if pod.meta.controller.is_some() {
                self.plan.delete(&pod.meta);
            }
        }
        self.fence(what)
    }

    fn halt<U: Use<'c>>(&mut self, what: &mut U, halt: Halt) -> ReadyCondition {
        match halt {
            Halt::Wait(condition) => condition,
            Halt::ChooseAgain(condition) => {
                what.undo(self);
                self.status = ReplacementStatus {
                    phase: Some(ReplacementPhase::Waiting),
                    attempts: self.status.attempts,
                    ..ReplacementStatus::default()
                };
                condition
            }
            Halt::Fail(why) => {
                what.undo(self);
                self.status.phase = Some(ReplacementPhase::Failed);
                let kind = self.requester.kind;
                U::FAILED.because(format!("{why}. To try again, delete this {kind:?} and apply it again"))
            }
        }
    }

    /// Writes the status, of which `whole` makes the request's own. It rests on the steps, so it follows them. A refusal
    /// of one is reported all the same.
    pub fn report<S: Serialize + PartialEq + std::ops::Deref<Target = ReplacementStatus>>(
        &mut self,
        condition: Option<ReadyCondition>,
        old: &S,
        whole: impl FnOnce(ReplacementStatus) -> S,
    ) {
        let meta = self.object;
        let known = old.conditions.clone();
        let Some(condition) = condition else {
            if meta.deleted.is_none() {
                self.status.observed_generation = meta.generation;
                self.plan.set_status(meta, old, &whole(self.status.clone()));
            }
            return;
        };
        let is_rejected = self.cache.assumed.rejections.contains_key(&meta.key());
        let has_failed = self.status.phase == Some(ReplacementPhase::Failed);
        if is_rejected && !self.plan.steps.is_empty() && !has_failed {
            let refused = status::conditions(&known, &condition.or_rejection(self.cache, meta), None, self.plan.now);
            if refused != known {
                self.plan
                    .reports
                    .push(Write::patch_status(meta, json!({"conditions": refused})));
            }
            return;
        }
        self.status.observed_generation = meta.generation;
        self.status.conditions = status::conditions(&known, &condition, None, self.plan.now);
        let new = whole(self.status.clone());
        if new != *old {
            let changes = difference(&json!(old), &json!(new));
            self.plan.steps.push(Write::patch_status(meta, changes));
        }
        self.plan.announce(meta, &known, [Some(&condition), None]);
    }

    pub fn claim_of(&self, pair: Pair) -> Name {
        self.object.name.sibling(&pair.volume.name)
    }
}
