//! A Restore of data that is on a disk already.

use super::{Planner, Present, Target};
use crate::api::{Feature, Reason, ReplacedVolume};
use crate::cache::{Cache, Name, StoredVolume};
use crate::domain::{request, resolution, staying, store};
use crate::runtime::ReadyCondition;

impl Planner<'_> {
    pub(super) fn released(&self) -> Result<Vec<Target>, ReadyCondition> {
        let (cache, namespace) = (self.cache, self.name.namespace());
        let mut targets: Vec<Target> = Vec::new();
        for (at, id) in self.spec.from.data_ids().into_iter().enumerate() {
            let found = cache.stored_volumes.get(id.as_str());
            let Some(data) = found.filter(|data| data.exists() && data.attributes().owner.namespace == namespace)
            else {
                return Err(Reason::SourceUnavailable.because(format!(
                    "this namespace has no data {id}; `berth volumes --released` lists what it has"
                )));
            };
            let volume = self.spec.volumes.get(at).unwrap_or(&data.attributes().owner.name);
            if targets
                .iter()
                .any(|other| other.volume.name == *volume || other.volume.to == id)
            {
                return Err(Reason::InvalidSpec.because(format!("it names {volume} or {id} twice")));
            }
            let last_owner = &data.attributes().owner.name;
            if last_owner != volume && self.spec.volumes.contains(last_owner) {
                return Err(Reason::InvalidSpec.because(format!(
                    "it would give {volume} the data of {last_owner}; list volumes in the order of the IDs, or leave them out"
                )));
            }
            let name = self.name.sibling(volume);
            let mut present = self.present(&name)?;
            if present.id().as_ref() == Some(&id) {
                if data.fence().is_none() && data.status.revocation.is_none() {
                    continue;
                }
                present = Present::Nothing;
            }
            can_be_restored(cache, data, &name, present.data())?;
            if let Ok(home) = store::present(cache, &data.attributes().store) {
                store::supports(home, Feature::Replace)?;
            }
            let volume = ReplacedVolume {
                name: volume.clone(),
                from: present.id(),
                to: id,
                store: data.attributes().store.clone(),
            };
            targets.push(Target { volume, new: None });
        }
        Ok(targets)
    }
}

/// Why some data cannot be given to a name that has `present`, if so.
pub fn can_be_restored(
    cache: &Cache,
    data: &StoredVolume,
    name: &Name,
    present: Option<&StoredVolume>,
) -> Result<(), ReadyCondition> {
    let (id, short) = (&data.id, name.name());
    let refuse = |why: String| Err(Reason::RestoreFailed.because(why));
    resolution::can_be_taken(cache, data)?;
    if let Some(owner) = resolution::owner_of(cache, data).filter(|_| !data.is_released() && data.owner_name() != *name)
    {
        return refuse(format!("{id} belongs to {}; delete that first", owner.name.name()));
    }
    if let Some(claim) = staying(&cache.claims, name) {
        if request::is_foreign_claim(cache, claim) {
            return refuse(format!(
                "the claim {short} is of another driver; delete it, or restore under another name"
            ));
        }
        if claim.block != data.attributes().block {
            return refuse(format!(
                "{id} has another volumeMode than {short}; delete that claim first"
            ));
        }
    }
    if request::is_view(cache, name) {
        return refuse(format!("{short} is a view; restore under another name"));
    }
    let rival = data
        .fence()
        .and_then(|target| cache.stored_volumes.get(target.as_str()));
    if let Some(rival) = rival.filter(|rival| rival.exists() && data.status.outgoing.is_some()) {
        return refuse(format!(
            "{id} is fenced for {0}, which may be in use. If the disk of {0} is dead, run `berth forget` on its store first",
            rival.id
        ));
    }
    if present.is_some_and(|present| present.exists()) {
        let home = store::reachable(cache, &data.attributes().store);
        home.map_err(|why| why.after(format!("{short} keeps its data, since no pod could mount {id}:")))?;
    }
    Ok(())
}
