//! Data as a user sees it whose rights end at a namespace. StoredVolumes have none, so such a user reads them from the
//! namespace's ReleasedVolumes, and asks there for a purge.

use super::connection::{Connection, scopes};
use crate::api::{TenantAction, TenantRequest};
use crate::cache::{Cache, Kind, Name, ReleasedVolume, StoredVolume};
use crate::domain::store;
use crate::runtime::Plan;
use anyhow::ensure;
use jiff::SignedDuration;
use serde_json::{Value, json};

/// How long a request outlasts a command that was interrupted. It is renewed when half of that is left.
const REQUEST: SignedDuration = SignedDuration::from_hours(1);

/// Whether the user has to go through a namespace's ReleasedVolumes to do this to its data.
pub async fn is_needed(connection: &Connection, verb: &str) -> bool {
    !connection.may(verb, Kind::StoredVolume, "").await
}

/// The StoredVolumes that a namespace is shown.
pub fn stored_volumes(cache: &Cache) -> Vec<Value> {
    let all = cache.released.all().filter_map(|shown| shown.status.as_ref());
    all.flat_map(|status| status.stored_volumes.clone()).collect()
}

/// Reads one namespace, with these kinds beside its data. `namespace` is empty if the user has asked for all.
pub async fn cache(connection: &Connection, namespace: &str, kinds: &[Kind]) -> anyhow::Result<Cache> {
    ensure!(
        !namespace.is_empty(),
        "only an admin may do this for every namespace; name yours with -n"
    );
    let kinds = [&[Kind::ReleasedVolume], kinds].concat();
    let mut cache = connection.cache(&scopes(namespace, &kinds)).await?;
    if let Some(object) = connection.find(Kind::Namespace, &Name::of(namespace)).await? {
        cache.table_mut(Kind::Namespace).put(&object)?;
    }
    for object in stored_volumes(&cache) {
        cache.table_mut(Kind::StoredVolume).put(&object)?;
    }
    for kind in [Kind::Namespace, Kind::StoredVolume, Kind::CorePv, Kind::Store] {
        cache.table_mut(kind).set_loaded(true);
    }
    connection.load_if_allowed(&mut cache, Kind::Class).await;
    Ok(cache)
}

/// The ReleasedVolume through which this user must ask. There is none for a user who writes StoredVolumes.
pub fn shown<'c>(cache: &'c Cache, data: &StoredVolume) -> Option<&'c ReleasedVolume> {
    if !cache.table(Kind::ReleasedVolume).is_loaded() {
        return None;
    }
    cache.released.get(data.owner_name().sibling(data.id.as_str()))
}

/// Why the disk of some data cannot be reached, if so.
pub fn why_unavailable(cache: &Cache, data: &StoredVolume) -> Option<String> {
    match shown(cache, data) {
        Some(shown) => shown.status.as_ref()?.unavailable.clone(),
        None if cache.table(Kind::ReleasedVolume).is_loaded() => None,
        None => store::present(cache, &data.attributes().store)
            .err()
            .map(|why| why.message),
    }
}

pub fn release_of(shown: &ReleasedVolume) -> &str {
    shown.status.as_ref().map_or("", |status| &status.release)
}

pub fn request_purge(shown: &ReleasedVolume, plan: &mut Plan) {
    let request = TenantRequest {
        action: TenantAction::Purge,
        release: release_of(shown).to_owned(),
        until: plan.now + REQUEST,
    };
    let stands = |it: &TenantRequest| it.release == request.release && it.until > plan.now + REQUEST / 2;
    if !shown.spec.request.as_ref().is_some_and(stands) {
        plan.patch(&shown.meta, json!({"spec": {"request": request}}));
    }
}
