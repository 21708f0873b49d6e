//! Shows each namespace its own data that has no owner, and carries out what its users ask for there.
//!
//! Reads: the namespace, its StoredVolumes, and its ReleasedVolumes.
//! Writes: the ReleasedVolumes, and the purges that they ask for.
//! Keeps true: a request reaches only data with that very namespace's UID, and only in the state that it was made for.
//! A ReleasedVolume's status, which its users can write, decides nothing.

use super::gc;
use crate::api::{EventReason, Phase, ReleasedVolumeSpec, ReleasedVolumeStatus, names};
use crate::cache::{By, Cache, Kind, Name, ReleasedVolume, StoredVolume};
use crate::domain::data::lifecycle::{self, Ownership};
use crate::domain::data::{purge, retention, snapshots};
use crate::domain::{staying, store};
use crate::runtime::objects::BerthObject;
use crate::runtime::{Plan, difference};
use crate::types::{Delay, digest};
use serde_json::{Value, json};

/// A request that claims to last for longer has no effect.
const LONGEST_REQUEST: Delay = Delay::Seconds(2 * 3600);

fn is_of(cache: &Cache, data: &StoredVolume, namespace: &str) -> bool {
    let owner = &data.attributes().owner;
    let is_that_one = staying(&cache.namespaces, namespace).is_some_and(|it| it.meta.uid == *owner.namespace_uid);
    owner.namespace == namespace && is_that_one
}

/// For data that goes at once, it would only cost writes.
fn is_worth_showing(cache: &Cache, data: &StoredVolume) -> bool {
    let goes_at_once = data.is_released()
        && retention::delay(data.attributes(), &cache.settings) == Delay::ZERO
        && data.status.kept_because.is_none();
    data.is_unowned() && data.exists() && !goes_at_once
}

pub fn reconcile_namespace(cache: &Cache, namespace: &str, plan: &mut Plan) {
    for data in cache.stored_volumes.by(By::Unowned, namespace) {
        let name = Name::new(namespace, data.id.as_str());
        let has_kind = || staying(&cache.crds, names::RELEASED_VOLUME_CRD).is_some();
        if is_of(cache, data, namespace)
            && is_worth_showing(cache, data)
            && has_kind()
            && cache.released.get(&name).is_none()
        {
            let object = BerthObject {
                metadata: Default::default(),
                spec: ReleasedVolumeSpec::default(),
                status: Some(status_of(cache, data, plan)),
            };
            plan.create(Kind::ReleasedVolume, &name, object);
        }
    }
}

pub fn reconcile(cache: &Cache, shown: &ReleasedVolume, plan: &mut Plan) {
    let name = &shown.meta.name;
    let found = cache.stored_volumes.get(name.name());
    let Some(data) = found.filter(|data| is_of(cache, data, name.namespace()) && data.is_unowned()) else {
        return plan.delete(&shown.meta);
    };
    let status = status_of(cache, data, plan);
    let request = shown.spec.request.as_ref().filter(|request| {
        let is_current = plan.now < request.until && Some(request.until) <= LONGEST_REQUEST.after(plan.now);
        is_current && request.release == status.release
    });
    if request.is_some() && status.purge_refused.is_none() && data.status.phase != Phase::Erasing {
        if !plan.sees_everything(cache) {
            return;
        }
        plan.confirm(cache, Kind::ReleasedVolume, name);
        gc::confirm_unwanted(cache, data, plan);
        purge::begin(data, plan);
        let message = format!(
            "a user of namespace {} has purged the data of {}",
            name.namespace(),
            data.owner_name()
        );
        plan.event(&data.meta, EventReason::Purged, &message);
    }
    if plan.is_empty() && shown.status.as_ref() != Some(&status) {
        plan.patch(
            &shown.meta,
            json!({"status": difference(&json!(shown.status), &json!(status))}),
        );
    }
}

fn why_no_purge(cache: &Cache, data: &StoredVolume, plan: &mut Plan) -> Option<String> {
    let attributes = data.attributes();
    let only_admins = |why: &str| Some(format!("only an admin can purge {}, because {why}", data.id));
    if !cache.settings.tenants_may_purge {
        only_admins("this cluster has turned that off for other users")
    } else if let Some(obstacle) = purge::obstacle(cache, data) {
        Some(obstacle)
    } else if attributes.retain || retention::has_retained_pv(cache, data) {
        only_admins("its reclaim policy is Retain")
    } else if cache.installation().as_deref() != Some(&attributes.installation) {
        only_admins("it is from another installation")
    } else if lifecycle::ownership(data) == Ownership::Imported {
        only_admins("an admin has imported it")
    } else {
        let of_content = || snapshots::is_current(cache, data).then(|| gc::why_content_stands(cache, data))?;
        only_admins(&gc::why_wanted(cache, data, plan).or_else(of_content)?)
    }
}

fn status_of(cache: &Cache, data: &StoredVolume, plan: &mut Plan) -> ReleasedVolumeStatus {
    let attributes = data.attributes();
    let same_name = cache.stored_volumes.by(By::Claim, data.owner_name().as_str());
    let present = same_name.filter(|other| {
        other.status.phase == Phase::Live
            && !other.is_unowned()
            && other.id != data.id
            && is_of(cache, other, &attributes.owner.namespace)
    });
    let whole = |data: &StoredVolume| -> Value {
        let metadata = json!({"name": data.id, "uid": data.meta.uid, "creationTimestamp": data.meta.created});
        json!({"metadata": metadata, "spec": data.spec, "status": data.status})
    };
    let released_at = attributes.released_at.map(|time| time.to_string()).unwrap_or_default();
    let is_live = (data.status.phase == Phase::Live).to_string();
    ReleasedVolumeStatus {
        owner: attributes.owner.name.clone(),
        phase: data.status.phase,
        size: attributes.size,
        erase_at: data.status.erase_at,
        release: digest(&[&data.meta.uid, &attributes.owner.uid, &released_at, &is_live], 16),
        purge_refused: why_no_purge(cache, data, plan),
        unavailable: store::present(cache, &attributes.store).err().map(|why| why.message),
        stored_volumes: [data].into_iter().chain(present).map(whole).collect(),
    }
}
