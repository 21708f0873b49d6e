//! How long data stays once it has no owner.

use super::lifecycle::{self, Ownership};
use crate::cache::{By, Cache, StoredVolume};
use crate::config::Settings;
use crate::domain::request;
use crate::domain::request::Request;
use crate::types::{Delay, Role, VolumeAttributes};

/// How long data with no owner stays. The controller and the agent each work it out, and both must agree to erase.
pub fn delay(attributes: &VolumeAttributes, settings: &Settings) -> Delay {
    if attributes.released_at.is_some() {
        attributes.keep_for
    } else {
        attributes.keep_for.max(settings.orphans_keep_for)
    }
}

pub fn has_retained_pv(cache: &Cache, data: &StoredVolume) -> bool {
    cache.pvs.by(By::StoredVolume, data.id.as_str()).any(|pv| pv.retain)
}

/// Whether data is under the reclaim policy Retain. Only setting the policy of its owner's present PV back ends that.
pub fn is_retained(cache: &Cache, request: Option<&Request>, data: &StoredVolume) -> bool {
    let own_pv = request.and_then(|request| request::pv_of(cache, request.claim?).1);
    let has_own_pv = own_pv.is_some_and(|pv| pv.data.as_ref() == Some(&data.id));
    let inherited = data.attributes().retain || request.is_some_and(Request::class_retains);
    has_retained_pv(cache, data) || !has_own_pv && inherited
}

/// The delay that data has under a request, which is absent if the owner cannot be read.
pub fn keep_for(cache: &Cache, request: Option<&Request>, data: &StoredVolume) -> Delay {
    let old = data.attributes();
    if is_retained(cache, request, data) {
        return Delay::Forever;
    }
    let Some((request, asked)) = request.and_then(|request| Some((request, request.keep_for?))) else {
        return old.keep_for;
    };
    // The chart's cap keeps a delay from being raised, and shortens none that data has.
    let asked = asked.min(cache.settings.max_keep_for.max(old.keep_for));
    // A claim may have its delay from its class. Replacing that class, or restoring the claim on another, never shortens it.
    // The endless delay of an import lasts only until its first owner.
    let goes_on =
        !matches!(old.role, Role::Incoming(_) | Role::Standby(_)) && lifecycle::ownership(data) != Ownership::Imported;
    if !request.names_its_delay && goes_on && !old.retain && !request.ephemeral {
        return asked.max(old.keep_for);
    }
    asked
}
