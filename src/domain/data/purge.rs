//! The request to erase data without its delay, and when nobody may give it.

use super::lifecycle::{self, Transition};
use super::snapshots;
use crate::api::{Fault, Phase};
use crate::cache::{Cache, StoredVolume};
use crate::domain::resolution;
use crate::domain::standby;
use crate::runtime::Plan;
use crate::types::Role;

pub fn obstacle(cache: &Cache, data: &StoredVolume) -> Option<String> {
    if data.status.phase == Phase::Live || resolution::owner_of(cache, data).is_some() && !data.is_released() {
        Some(format!(
            "{} belongs to {}; delete that first",
            data.id,
            data.owner_name()
        ))
    } else if let (Role::Incoming(incoming), Phase::Incoming) = (data.role(), data.status.phase) {
        Some(format!(
            "{} is being made for {}; delete that instead",
            data.id, incoming.by
        ))
    } else if standby::paired_primary(cache, data).is_some_and(|it| it.status.phase == Phase::Live) {
        Some(format!(
            "{} is the standby of {}; turn that off instead",
            data.id,
            data.owner_name()
        ))
    } else if let Some(claim) = snapshots::reader(cache, data).filter(|_| data.attributes().is_snapshot()) {
        Some(format!(
            "the claim {} reads {} in place; delete that first",
            claim.meta.name, data.id
        ))
    } else if data.status.fault() == Some(Fault::RecordDamaged) {
        Some(format!(
            "the record of {} cannot be read, so nothing erases it; see RecordDamaged in the manual",
            data.id
        ))
    } else {
        None
    }
}

pub fn begin(data: &StoredVolume, plan: &mut Plan) {
    lifecycle::transition(data, Transition::Purge, plan, |_, status| {
        status.purge = true;
        status.erase_at = None;
    });
}
