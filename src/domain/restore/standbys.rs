//! A Restore that promotes standbys.

use super::{Planner, Present, Target};
use crate::api::{MovedReservation, Reason, ReplacedVolume};
use crate::cache::{Name, StoredVolume};
use crate::domain::request::Request;
use crate::domain::{replacements, resolution, standby, store};
use crate::runtime::ReadyCondition;

fn target(name: &Name, present: &Present, standby: &StoredVolume) -> Target {
    let volume = ReplacedVolume {
        name: name.name().into(),
        from: present.id(),
        to: standby.id.clone(),
        store: standby.attributes().store.clone(),
    };
    Target { volume, new: None }
}

impl Planner<'_> {
    /// The standbys of the volumes and of all that runs with them, and the Reservations that go along.
    pub fn standbys(&self) -> Result<(Vec<Target>, Vec<MovedReservation>), ReadyCondition> {
        let (mut targets, mut reservations): (Vec<Target>, _) = (Vec::new(), Vec::new());
        for volume in &self.spec.volumes {
            if targets.iter().any(|known| known.volume.name == *volume) {
                continue;
            }
            let name = self.name.sibling(volume);
            let present = Present::of(self.cache, &name)?;
            match present.data() {
                Some(data) if data.status.revocation.is_none() && data.status.pairing.is_some() => {
                    let group = standby::group(self.cache, data)?;
                    let standbys = standby::of_group(self.cache, &group)?;
                    for (member, standby) in group.volumes.iter().zip(&standbys) {
                        targets.push(target(member.request.name(), &Present::Data(member.data), standby));
                    }
                    let moved = standby::reservations(self.cache, &group, &standbys);
                    reservations.extend(moved.into_iter().map(|(moved, _)| moved));
                }
                _ => targets.push(target(&name, &present, self.lone_standby(&name, &present)?)),
            }
        }
        for Target { volume, .. } in &targets {
            replacements::is_free(self.cache, &self.name.sibling(&volume.name), None)?;
        }
        Ok((targets, reservations))
    }

    /// That of a volume whose data no agent reports, or that an earlier failover has left behind.
    fn lone_standby(&self, name: &Name, present: &Present) -> Result<&StoredVolume, ReadyCondition> {
        let (cache, short) = (self.cache, name.name());
        if Request::named(cache, name).is_none() {
            return Err(Reason::ClaimMissing.because(format!("this namespace has no volume or Berth claim {short}")));
        }
        let found = match present.data() {
            Some(data) if data.exists() => standby::of(cache, data),
            _ => standby::survivor(cache, name),
        };
        let standby = found.ok_or_else(|| Reason::NoStandby.because(format!("{short} has no standby")))?;
        if resolution::is_foreign(cache, standby) {
            return Err(Reason::RestoreAvailable.because(format!(
                "the standby of {short} is from an earlier namespace of this name; an admin can run `berth failover`"
            )));
        }
        store::reachable(cache, &standby.attributes().store)
            .map_err(|why| why.after(format!("the standby of {short}:")))?;
        Ok(standby)
    }
}
