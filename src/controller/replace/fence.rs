//! Fencing: the claims point at the new data, where the next pods wait in their mounts. Each source's agent fences it on
//! its disk once it is unmounted. Where no agent can, the new generation does that job.

use super::{Halt, Machine, Pair, Step, Use};
use crate::api::SealAfter;
use crate::api::{EventReason, Health, Outgoing, Reason, Stage};
use crate::cache::{PodPhase, StoredVolume};
use crate::domain::store;

impl<'c> Machine<'c, '_> {
    pub(super) fn fence<U: Use<'c>>(&mut self, what: &mut U) -> Step {
        self.set_stage::<U>(Stage::Fencing);
        let is_failover = self.is_failover::<U>();
        if !is_failover {
            self.ask_to_seal(SealAfter::LastRound);
        }
        let wait = what.redirect(self)?;
        if self.pairs.is_empty() && wait.is_none() {
            return Ok(self.done(what));
        }
        self.check_sources(|source| U::HAS_LAST_PASS || !is_failover && self.can_be_fenced(source))?;
        let in_use = self.pairs.iter().find_map(|pair| self.why_in_use::<U>(*pair));
        let in_use = in_use.or_else(|| self.pairs.iter().find_map(|pair| self.why_unsealed(*pair)));
        if in_use.is_none() && wait.is_none() {
            self.check_targets()?;
        }
        let percent = self.pairs.iter().find_map(|pair| pair.target?.status.progress.as_ref());
        Ok(Reason::CuttingOver.because(match (in_use.or(wait), percent) {
            (Some(wait), _) => format!("it waits for {wait}"),
            (None, Some(progress)) if !U::HAS_LAST_PASS => format!("the last pass is under way: {}", progress.message),
            (None, _) => "the last pass is being copied".into(),
        }))
    }

    /// Waits for the agents of the sources that are needed.
    pub fn check_sources(&self, is_needed: impl Fn(&StoredVolume) -> bool) -> Result<(), Halt> {
        for Pair { volume, source, .. } in &self.pairs {
            if let Some(source) = source.filter(|source| is_needed(source)) {
                let home = store::reachable(self.cache, &source.attributes().store);
                home.map_err(|why| why.after(format!("{}:", volume.name)))?;
            }
        }
        Ok(())
    }

    /// No last pass would follow the fence of a source whose target has been promoted.
    pub(super) fn set_stage<U: Use<'c>>(&mut self, stage: Stage) {
        for pair in self.pairs.clone() {
            let Some((source, outgoing)) = pair.source.zip(pair.outgoing()) else {
                continue;
            };
            if outgoing.stage >= stage || self.is_promoted::<U>(pair) {
                continue;
            }
            let outgoing = Outgoing {
                stage,
                ..outgoing.clone()
            };
            self.plan
                .edit(source, |_, status| status.outgoing = Some(Box::new(outgoing)));
            if let Some(claim) = self
                .cache
                .claims
                .get(source.owner_name())
                .filter(|_| stage == Stage::Fencing)
            {
                let message = format!(
                    "{} makes this claim's PV again, for its new data on {}. A ClaimLost warning during that is harmless",
                    self.requester, pair.volume.store
                );
                self.plan.event(&claim.meta, EventReason::Rebinding, &message);
            }
        }
    }

    fn can_be_fenced(&self, source: &StoredVolume) -> bool {
        let home = store::present(self.cache, &source.attributes().store);
        source.is_whole() && home.is_ok_and(|store| store.status.health != Health::ReadOnly)
    }

    /// What must happen before no pod can write to a volume's old data any more, if anything.
    pub(super) fn why_in_use<U: Use<'c>>(&self, pair: Pair<'c>) -> Option<String> {
        let name = &pair.volume.name;
        let unmounting = Some(format!("{name} to be unmounted"));
        if pair.seal() == Some(SealAfter::LeaseEnd) {
            let is_redirected = pair.outgoing().is_some_and(|it| it.stage == Stage::Fencing);
            let has_expired = pair.source.is_none_or(|source| source.has_expired() && is_redirected);
            return (!has_expired).then(|| format!("the lease of {name} to run out"));
        }
        match pair.source {
            Some(source) if source.fence() == Some(&pair.volume.to) => return None,
            // The last pass over another driver's claim begins only once no pod can have that.
            None if U::HAS_LAST_PASS && pair.volume.from.is_none() => return None,
            _ if U::HAS_LAST_PASS || pair.standby().is_some() => return unmounting,
            // An earlier Restore has left that fence.
            Some(source) if source.fence().is_some() && pair.outgoing().is_some() => {}
            Some(source) if self.can_be_fenced(source) => return unmounting,
            _ => {}
        }
        let is_redirected = pair.source.is_none() || pair.outgoing().is_some_and(|it| it.stage == Stage::Fencing);
        if !self.status.is_cutting_over() || !is_redirected {
            return unmounting;
        }
        let mut running = self.pods_of(pair);
        running.retain(|pod| pod.phase == PodPhase::Running);
        if running.is_empty() {
            return None;
        }
        let advice = match pair.source {
            Some(source) if source.exists() => ". If their node is dead, run `berth forget` on it",
            _ => "",
        };
        Some(format!("these pods to stop: {}{advice}", self.names_of(&running)))
    }
}
