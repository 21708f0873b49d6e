//! Committing: each target takes its volume's owner, in a new generation. Nothing turns that back.

use super::{Halt, Machine, Pair, Step, Use};
use crate::api::{Fault, Phase, Reason, ReplacementPhase, Stage};
use crate::cache::StoredVolume;
use crate::domain::data::lifecycle::Transition;
use crate::domain::data::{attributes, lifecycle, lineage};
use crate::domain::request::{self, Request};
use crate::domain::restore::Present;
use crate::domain::{resolution, staying};
use crate::runtime::ReadyCondition;
use crate::types::{Replaced, Role, VolumeAttributes};

impl<'c> Machine<'c, '_> {
    pub fn is_promoted<U: Use<'c>>(&self, pair: Pair) -> bool {
        pair.target.is_some_and(|target| {
            let has_it_in_history = target.attributes().history.iter().any(|it| it.by == self.requester);
            // A move of disk format 1 has no history.
            has_it_in_history || U::HAS_LAST_PASS && *target.role() == Role::Volume
        })
    }

    /// The volume that a target is to be promoted for, once all is ready for that.
    fn ready_for<U: Use<'c>>(&self, pair: Pair<'c>) -> Option<Request<'c>> {
        let target = pair.target.filter(|target| target.is_whole())?;
        let request = Request::named(self.cache, &self.claim_of(pair))?.ok()?;
        let is_free = match target.role() {
            Role::Incoming(_) => target.status.phase == Phase::Incoming,
            Role::Standby(_) => self.sealed(pair).is_some() && self.are_of_one_instant(),
            _ if U::HAS_LAST_PASS => false,
            _ => target.status.phase != Phase::Live || target.attributes().owner.uid == request.owner.uid,
        };
        let has_expected_data = match pair.source {
            Some(source) => self.is_wanted(source),
            None => {
                Present::of(self.cache, request.name()).is_ok_and(|it| it.data().is_none_or(|it| it.id == target.id))
            }
        };
        let awaits_binder = request
            .claim
            .is_some_and(|claim| request::awaits_binder(self.cache, claim));
        let is_ready = is_free && has_expected_data && !awaits_binder && self.why_in_use::<U>(pair).is_none();
        is_ready.then_some(request)
    }

    /// Whether there is no way back: a target has taken over, or each is ready to.
    pub(super) fn must_commit<U: Use<'c>>(&self) -> bool {
        // After etcd is put back from a backup, the agent of either may be the first to tell.
        let has_taken_over = |pair: &Pair| {
            self.is_promoted::<U>(*pair) || pair.source.and_then(|it| it.superseded_by()) == Some(&pair.volume.to)
        };
        let are_ready = self.pairs.iter().all(|pair| self.ready_for::<U>(*pair).is_some());
        self.pairs.iter().any(has_taken_over) || are_ready && !self.pairs.is_empty()
    }

    pub(super) fn commit<U: Use<'c>>(&mut self, what: &mut U) -> Step {
        self.check_can_commit(what)?;
        self.status.phase = Some(ReplacementPhase::CuttingOver);
        // After etcd is put back from a backup, the others may still have to learn how far they had come.
        self.set_stage::<U>(Stage::Fencing);
        let mut wait = what.redirect(self)?;
        for pair in self.pairs.clone() {
            let is_promoted = self.is_promoted::<U>(pair);
            let ready = if is_promoted { None } else { self.ready_for::<U>(pair) };
            let is_settled = match (ready, pair.target) {
                (Some(request), Some(target)) => {
                    self.promote(&request, pair, target);
                    false
                }
                // A later Restore has gone back, and a backup of etcd has brought this request back.
                (_, Some(target)) if is_promoted && pair.source.is_some_and(|it| lineage::supersedes(it, target)) => {
                    true
                }
                _ if pair.source.is_some_and(|source| self.is_wanted(source)) => false,
                (_, Some(target)) if target.status.phase == Phase::Live && is_promoted => self.is_bound_to(target),
                _ => is_promoted || pair.volume.from.is_some(),
            };
            if !is_settled {
                wait = wait.or(Some(format!("the claim {} to have its new data", pair.volume.name)));
            }
        }
        let Some(wait) = wait else { return Ok(self.done(what)) };
        if let Err(Halt::Wait(trouble)) = self.check_targets() {
            return Ok(trouble.after(format!("it waits for {wait}.")));
        }
        Ok(Reason::CuttingOver.because(format!("it waits for {wait}")))
    }

    /// A volume must not wait for ever for a target that cannot take over.
    fn check_can_commit<U: Use<'c>>(&self, what: &U) -> Result<(), Halt> {
        for pair in &self.pairs {
            let is_waiting = match pair.source {
                Some(source) => self.is_wanted(source),
                None => pair.volume.from.is_none() && !self.is_promoted::<U>(*pair),
            };
            let is_lost = pair
                .target
                .is_none_or(|it| !it.exists() || it.status.fault() == Some(Fault::CopyFailed));
            let has_no_last_pass = U::HAS_LAST_PASS && !pair.is_whole() && pair.source.is_some_and(|it| !it.exists());
            let is_in_hand = self.is_promoted::<U>(*pair) || self.ready_for::<U>(*pair).is_some();
            let is_called_off = self.object.deleted.is_some() && !what.has_no_way_back();
            let is_given_up = is_called_off || pair.source.is_some() && pair.outgoing().is_none();
            if is_waiting && (is_lost || has_no_last_pass || is_given_up && !is_in_hand) {
                let name = &pair.volume.name;
                return Err(Halt::Fail(format!(
                    "the new data of {name} was lost at the very end; `berth why` says how each volume stands"
                )));
            }
        }
        Ok(())
    }

    fn promote(&mut self, request: &Request, pair: Pair, target: &StoredVolume) {
        let (cache, replaces) = (self.cache, pair.volume.from.as_ref());
        let mut new = match pair.source {
            Some(source) => successor_of(source, target),
            None => match attributes::renewed(cache, request, target) {
                Some(attributes) => attributes,
                None => return,
            },
        };
        // A standby's own size is the room that it was given.
        if let Some(disk) = target.status.disk.as_ref().filter(|_| target.is_standby()) {
            new.size = disk.size;
        }
        let latest = Replaced {
            by: self.requester.clone(),
            at: self.plan.now,
            data: replaces.cloned(),
        };
        new.history = lineage::extend_history(&target.attributes().history, &new.history, latest);
        new.generation = lineage::next_generation(cache, request.name(), target, replaces);
        new.supersedes = replaces.cloned();

        self.plan.allocate(request.owner, Some(&new.store));
        self.plan.confirm(cache, request.owner.kind, request.name());
        self.plan.add_finalizer(request.owner);
        // Those would contest the name.
        let is_bystander = |other: &&StoredVolume| other.id != target.id && Some(&other.id) != replaces;
        for other in resolution::owned(cache, request.owner).filter(is_bystander) {
            if other.fence().is_none() && other.status.phase != Phase::Lost {
                lifecycle::set_aside(other, self.plan);
            }
        }
        // Data that is larger than its new owner asks for is not to shrink.
        let outdated_size = (request.size < new.size).then_some(request.size);
        lifecycle::transition(target, Transition::Adopt, self.plan, |spec, status| {
            spec.attributes = new;
            status.outgoing = None;
            status.revocation = None;
            status.last_pass = false;
            status.outdated_size = outdated_size;
        });
    }

    fn is_bound_to(&self, target: &StoredVolume) -> bool {
        staying(&self.cache.claims, target.owner_name()).is_none_or(|claim| {
            let (_, pv) = request::pv_of(self.cache, claim);
            claim.bound && pv.is_some_and(|pv| pv.data.as_ref() == Some(&target.id))
        })
    }

    pub(super) fn done<U: Use<'c>>(&mut self, what: &mut U) -> ReadyCondition {
        self.status.phase = Some(ReplacementPhase::Done);
        U::DONE.because(what.done(self))
    }
}

/// A target's attributes once it has taken its source's place. What is fixed with the data stays its own.
pub(super) fn successor_of(source: &StoredVolume, target: &StoredVolume) -> VolumeAttributes {
    let (old, own) = (source.attributes(), target.attributes());
    let is_placed_anew = matches!(own.role, Role::Incoming(_)) && own.reservation.is_some();
    // The delay of incoming or superseded data says nothing of what its owner asked for.
    let has_own_delay = matches!(own.role, Role::Volume | Role::SetAside);
    VolumeAttributes {
        retain: old.retain || own.retain,
        keep_for: if has_own_delay {
            old.keep_for.max(own.keep_for)
        } else {
            old.keep_for
        },
        store: own.store.clone(),
        size: own.size,
        backend: own.backend,
        automatic_backend: own.automatic_backend,
        created_at: own.created_at,
        lineage: own.lineage.clone(),
        reservation: if is_placed_anew {
            &own.reservation
        } else {
            &old.reservation
        }
        .clone(),
        ..old.clone()
    }
}
