//! Filling: the new data is made while the pods run on the old.

use super::{Halt, Machine, Pair, Use};
use crate::api::{Fault, Outgoing, Phase, Reason};
use crate::cache::StoredVolume;
use crate::domain::data::health;
use crate::domain::standby;
use crate::domain::{populator, resolution};
use crate::runtime::ReadyCondition;
use crate::types::VolumeId;

impl<'c> Machine<'c, '_> {
    /// Begins another attempt, and returns what the IDs of its new data are to be made from.
    pub fn next_attempt(&self) -> (i32, String) {
        let number = self.status.attempts.unwrap_or(0).saturating_add(1);
        (number, format!("{}/{number}", self.object.uid))
    }

    /// Whether data still belongs to a volume that is staying. A populator's claim that has lost its PV would not take
    /// the new data, and the old is passed on only once it is open.
    pub(super) fn is_wanted(&self, data: &StoredVolume) -> bool {
        let claim = self.cache.claims.get(data.owner_name());
        let is_staying = resolution::owner_of(self.cache, data).is_some_and(|owner| owner.deleted.is_none());
        is_staying && !data.is_released() && !claim.is_some_and(|claim| populator::has_lost_its_pv(self.cache, claim))
    }

    /// Each source must still be its volume's, and each target still possible.
    pub(super) fn check_pairs<U: Use<'c>>(&self) -> Result<(), Halt> {
        for Pair { volume, source, target } in &self.pairs {
            let name = &volume.name;
            let is_in_place = match source {
                Some(source) if U::HAS_LAST_PASS => self.is_wanted(source) && source.status.phase == Phase::Live,
                Some(source) => self.is_wanted(source),
                None => !U::HAS_LAST_PASS || volume.from.is_none(),
            };
            if !is_in_place {
                return Err(Halt::Fail(format!(
                    "{name} was deleted, was lost or got other data meanwhile"
                )));
            }
            let Some(target) = target else { continue };
            if let Some(problem) = target
                .status
                .problem
                .as_ref()
                .filter(|it| it.fault == Fault::CopyFailed)
            {
                return Err(Halt::Fail(format!("{name} cannot be copied: {}", problem.message)));
            }
            if !target.exists() || U::HAS_LAST_PASS && target.status.phase != Phase::Incoming {
                return Err(Halt::Fail(format!(
                    "the new data of {name} on {} is lost",
                    volume.store
                )));
            }
        }
        Ok(())
    }

    /// Tells the agent of each source which data is to replace it. `adjust` adds what a use needs.
    pub fn announce_to_sources(&mut self, adjust: impl Fn(&StoredVolume, &mut Outgoing)) -> Result<(), Halt> {
        // A failover does not wait for an agent that is cut off, unless some other copy may have had a last pass.
        let is_overruled = |source: &StoredVolume, other: &Outgoing, target: &VolumeId| {
            let standby = standby::of(self.cache, source).filter(|standby| standby.id == *target);
            let is_cut_off = standby.is_some_and(|standby| standby::is_cut_off(self.cache, source, standby));
            is_cut_off && !other.stage.is_under_way() && source.fence().is_none_or(|fence| fence == target)
        };
        for pair in self.pairs.clone() {
            let Some(source) = pair.source else { continue };
            let mut outgoing = match (pair.outgoing(), &source.status.outgoing) {
                (Some(own), _) => own.clone(),
                // The agent of lost data will never end the other request.
                (None, Some(other)) if source.exists() && !is_overruled(source, other, &pair.volume.to) => {
                    let message = format!("{} of {} is ending", other.by, pair.volume.name);
                    return Err(Reason::Placing.because(message).into());
                }
                (None, _) => Outgoing::new(&pair.volume.to, &self.requester),
            };
            adjust(source, &mut outgoing);
            self.plan
                .edit(source, |_, status| status.outgoing = Some(Box::new(outgoing)));
        }
        Ok(())
    }

    /// The first trouble that keeps a target from being filled.
    pub fn check_targets(&self) -> Result<(), Halt> {
        for Pair { volume, target, .. } in &self.pairs {
            let Some(target) = target else { continue };
            let about = |why: ReadyCondition| Halt::Wait(why.after(format!("{}:", volume.name)));
            match (health::check(self.cache, target), &target.status.progress) {
                (Err(why), Some(progress)) if why.reason == Reason::Copying && progress.percent.is_none() => {
                    return Err(about(Reason::Interrupted.because(&progress.message)));
                }
                (Err(why), _) if why.reason != Reason::Copying => return Err(about(why)),
                _ => {}
            }
        }
        Ok(())
    }
}
