//! What keeps a piece of data from being used, or troubles it.

use crate::api::{Fault, Health, Phase, Reason};
use crate::cache::{By, Cache, StoredVolume};
use crate::domain::standby;
use crate::domain::store;
use crate::runtime::ReadyCondition;

pub fn check(cache: &Cache, data: &StoredVolume) -> Result<(), ReadyCondition> {
    if data.status.phase == Phase::Lost {
        let cause = data
            .status
            .problem
            .as_ref()
            .map_or("its store was forgotten", |problem| &problem.message);
        return Err(Reason::Lost.because(format!("{} is lost: {cause}. {}", data.id, ways_back(cache, data))));
    }
    if let Err(away) = store::reachable(cache, &data.attributes().store) {
        let advice = of_standby(data).map_or(String::new(), |it| format!(". As for failing over, {}", it.message));
        return Err(ReadyCondition {
            message: format!("{}{advice}", away.message),
            ..away
        });
    }
    let about = |message: &str| format!("{} on {}: {message}", data.id, data.status.node);
    let Some(problem) = &data.status.problem else {
        return match &data.status.progress {
            Some(progress) => Err(Reason::Copying.because(about(&progress.message))),
            None => Ok(()),
        };
    };
    let reason = match problem.fault {
        Fault::NoRoom => Reason::NoRoom,
        Fault::Missing => Reason::Lost,
        Fault::RecordDamaged => Reason::RecordDamaged,
        Fault::DiskError => Reason::DiskError,
        Fault::GrowthPending => Reason::GrowthPending,

        Fault::CopyFailed => Reason::CopyFailed,
        Fault::DoesNotFit => Reason::DoesNotFit,
        Fault::ConversionPending => Reason::ConversionPending,
        Fault::Unsupported => Reason::AgentUnavailable,
    };
    Err(reason.because(about(&problem.message)))
}

/// What the volume of some lost data can get in its place.
fn ways_back(cache: &Cache, lost: &StoredVolume) -> String {
    if lost.attributes().is_snapshot() {
        return "Delete this Snapshot".into();
    }
    if standby::survivor(cache, &lost.owner_name()).is_some() {
        return format!("`berth failover {}` promotes its standby", lost.attributes().owner.name);
    }
    let mut named = cache.stored_volumes.by(By::Claim, lost.owner_name().as_str());
    let came_before = |old: &&StoredVolume| [old.superseded_by(), old.fence()].contains(&Some(&lost.id));
    match named.find(|old| old.exists() && came_before(old)) {
        Some(old) => format!("`berth restore {}` brings back an earlier copy", old.id),
        None => format!(
            "It waits for a Restore: `berth rollback SNAPSHOT` takes a snapshot on another disk, \
             `berth restore --backup NAME` one of `berth backups`, and \
             `berth restore {} --empty` starts afresh",
            lost.attributes().owner.name
        ),
    }
}

/// Trouble that does not keep pods from mounting the data, the most pressing first.
pub fn warning(cache: &Cache, data: &StoredVolume) -> Option<ReadyCondition> {
    of_room(cache, data)
        .or_else(|| of_standby(data))
        .or_else(|| crate::domain::io_limits::why_not_enforced(cache, data))
}

/// What keeps a volume from having the standby that it asks for.
pub fn of_standby(data: &StoredVolume) -> Option<ReadyCondition> {
    let status = data.status.standby.as_ref()?;
    let reason = status.reason()?;
    let is_well = matches!(reason, Reason::InSync | Reason::Copying);
    (!is_well).then(|| reason.because(&status.message))
}

fn of_room(cache: &Cache, data: &StoredVolume) -> Option<ReadyCondition> {
    let (attributes, disk) = (data.attributes(), data.status.disk.as_ref()?);
    let store = store::present(cache, &attributes.store).ok()?;
    let trouble = store::health(store).err();
    if store.status.health == Health::ReadOnly {
        return trouble;
    }
    if let Some(why) = why_not_enforced(cache, data) {
        return Some(Reason::NotEnforced.because(format!("it can grow past its size of {}: {why}", attributes.size)));
    }
    if disk.full {
        return Some(
            Reason::VolumeFull.because(format!("its {} are used up; grow it or remove files", data.capacity())),
        );
    }
    if let Some(real) = disk.over_size {
        return Some(Reason::OverSize.because(format!(
            "it holds about {real}, which is more than its size of {}; grow it or remove files",
            attributes.size
        )));
    }
    if attributes.backend.capabilities().preallocates {
        None
    } else {
        trouble
    }
}

/// Why a Quota volume is not held to its size, if so.
pub fn why_not_enforced(cache: &Cache, data: &StoredVolume) -> Option<String> {
    let (attributes, quota) = (data.attributes(), data.status.disk.as_ref()?.quota.as_ref()?);
    match store::serves(cache.stores.get(attributes.store.as_str())?, attributes.backend) {
        Err(condition) => Some(condition.message),
        Ok(()) => (!quota.enforced).then(|| quota.message.clone()),
    }
}
