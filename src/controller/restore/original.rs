//! A Restore that gives claims the other driver's PVs that they had before they switched. `replace::remake` makes each again.
//!
//! Their data in Berth is released as that of any deleted claim is.

use serde_json::json;

use crate::api::{Reason, ReplacementPhase, names};
use crate::cache::{Cache, Name, Pod, Pvc, Restore};
use crate::controller::replace::{Halt, Machine, Step, Use, remake};
use crate::domain::data::consumers;
use crate::domain::switch::{self, Foreign};
use crate::domain::{replacements, request};
use crate::types::some_of;

pub struct GoingBack<'c> {
    pub cache: &'c Cache,
    pub object: &'c Restore,
}

impl<'c> GoingBack<'c> {
    fn names(&self) -> impl Iterator<Item = Name> + use<'c> {
        let Restore { meta, body } = self.object;
        body.spec.volumes.iter().map(|name| meta.name.sibling(name))
    }

    /// Those that have yet to be deleted, or to go.
    fn claims(&self) -> Vec<&'c Pvc> {
        let all = self.names().filter_map(|name| self.cache.claims.get(name));
        all.filter(|claim| claim.meta.has_finalizer() && request::is_class_claim(self.cache, claim))
            .collect()
    }
}

fn mark(machine: &Machine) -> String {
    format!("{}/{}", machine.requester.name, machine.requester.spec)
}

impl<'c> Use<'c> for GoingBack<'c> {
    /// Nothing keeps pods out until they have stopped, as in a Move.
    const HAS_LAST_PASS: bool = true;
    const DONE: Reason = Reason::Restored;
    const FAILED: Reason = Reason::RestoreFailed;

    fn has_chosen(&self) -> bool {
        self.object.is_going_back()
    }

    fn choose(&mut self, machine: &mut Machine<'c, '_>) -> Step {
        let (cache, mut has_work) = (self.cache, false);
        for name in self.names().filter(|name| Foreign::named(cache, name).is_none()) {
            let missing =
                || Reason::SourceUnavailable.because(format!("there is no claim {} in this namespace", name.name()));
            let claim = cache.claims.get(&name).ok_or_else(missing)?;
            replacements::is_free(cache, &name, None)?;
            switch::can_be_remade(cache, claim)?;
            if switch::original_of(cache, claim)?.meta.annotation(names::RESTORED_BY) == Some(&mark(machine)) {
                machine.status.phase = Some(ReplacementPhase::Done);
                return Ok(Reason::Restored
                    .because("it was done before, and is not done twice. To repeat it, give it a new name"));
            }
            has_work = true;
        }
        if !has_work {
            machine.status.phase = Some(ReplacementPhase::Done);
            return Ok(Reason::Restored.because("its claims are another driver's already"));
        }
        machine.plan.allocate(machine.object, None);
        machine.plan.add_finalizer(machine.object);
        machine.status.phase = Some(ReplacementPhase::Copying);
        Ok(Reason::Copying.because("its claims are being prepared"))
    }

    fn fill(&mut self, machine: &mut Machine<'c, '_>) -> Result<(), Halt> {
        for claim in self.claims() {
            switch::can_be_remade(self.cache, claim).map_err(Halt::ChooseAgain)?;
            let pv = switch::original_of(self.cache, claim).map_err(Halt::ChooseAgain)?;
            remake::try_out(claim, &pv.meta.name, machine.plan);
            if remake::note_for(claim, &machine.requester.to_string(), machine.plan).is_none() {
                return Err(Reason::Copying.because("its claims are being prepared").into());
            }
        }
        Ok(())
    }

    /// A pod's claims go back together.
    fn has_no_way_back(&self) -> bool {
        let is_on_its_way = |claim: &&Pvc| {
            claim.meta.deleted.is_some() || switch::original_of(self.cache, claim).is_ok_and(remake::is_noted)
        };
        let claims = self.claims();
        let has_begun = claims.len() < self.object.spec.volumes.len() || claims.iter().any(is_on_its_way);
        self.object.status.is_cutting_over() && has_begun && !claims.is_empty()
    }

    fn other_pods(&self) -> Vec<&'c Pod> {
        // While a claim's deletion is refused, each next pod would be evicted in vain.
        let is_refused = |claim: &Pvc| {
            let pv = switch::original_of(self.cache, claim);
            pv.is_ok_and(|pv| self.cache.assumed.rejections.contains_key(&pv.meta.key()))
        };
        let claims = self.claims().into_iter().filter(|claim| !is_refused(claim));
        claims
            .flat_map(|claim| consumers::pods_of(self.cache, &claim.meta.name))
            .collect()
    }

    fn redirect(&mut self, machine: &mut Machine<'c, '_>) -> Result<Option<String>, Halt> {
        for claim in self.claims().into_iter().filter(|claim| claim.meta.deleted.is_none()) {
            let pv = switch::original_of(self.cache, claim).map_err(|why| Halt::Fail(why.message))?;
            let note = remake::note_for(claim, &machine.requester.to_string(), machine.plan);
            if let Some(note) = note.filter(|_| !remake::is_noted(pv)) {
                let annotations = json!({names::CLAIM: note, names::RESTORED_BY: mark(machine)});
                machine
                    .plan
                    .patch(&pv.meta, json!({"metadata": {"annotations": annotations}}));
            }
        }
        let is_back = |name: &Name| Foreign::named(self.cache, name).is_some_and(|it| !remake::is_noted(it.pv));
        let left = self.names().find(|name| !is_back(name));
        Ok(left.map(|name| format!("the claim {} to be made again", name.name())))
    }

    fn undo(&mut self, machine: &mut Machine<'c, '_>) {
        for claim in self.claims().into_iter().filter(|claim| claim.meta.deleted.is_none()) {
            machine.plan.annotate(&claim.meta, names::SWITCHING, None);
        }
    }

    fn done(&mut self, _: &mut Machine<'c, '_>) -> String {
        let claims = self.names().filter_map(|name| Foreign::named(self.cache, &name));
        let pairs = some_of(claims.map(|it| format!("{} has the PV {}", it.name(), it.pv.meta.name)));
        format!("{pairs}. What was written in Berth is Released, and `berth volumes --released` lists it")
    }
}
