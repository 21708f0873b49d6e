//! The classes that a namespace can use, and the largest volume that fits on each now.

use k8s_openapi::api::core::v1;

use crate::api::names;
use crate::cache::object::{text, typed};
use crate::cache::{Cache, Class, Kind};
use crate::cli::cluster::connection::Connection;
use crate::runtime::Scope;
use crate::types::Bytes;

/// What the namespace's quotas leave for one more claim of a class, as Kubernetes counts.
fn left_by_quotas(quotas: &[v1::ResourceQuota], class: &str) -> Option<Bytes> {
    let keys = [
        "requests.storage".to_owned(),
        format!("{class}.storageclass.storage.k8s.io/requests.storage"),
    ];
    let left = |status: &v1::ResourceQuotaStatus, key: &String| {
        let hard: Bytes = status.hard.as_ref()?.get(key)?.0.parse().ok()?;
        let used = status.used.as_ref().and_then(|used| used.get(key)?.0.parse().ok());
        Some(hard.saturating_sub(used.unwrap_or_default()))
    };
    let statuses = quotas.iter().filter_map(|quota| quota.status.as_ref());
    statuses
        .flat_map(|status| keys.iter().filter_map(|key| left(status, key)))
        .min()
}

/// Says what this user can see, which may be nothing.
pub async fn describe(connection: &Connection, cache: &Cache) -> Option<String> {
    let classes: Vec<&Class> = cache
        .classes
        .all()
        .filter(|class| class.ours && !class.immediate)
        .collect();
    let home = classes.iter().find_map(|class| class.meta.annotation(names::HOME));
    let rooms = match home {
        Some(home) => connection
            .objects(&Scope::within(Kind::Capacity, home))
            .await
            .unwrap_or_default(),
        None => Vec::new(),
    };
    let quotas = connection
        .objects(&Scope::within(Kind::Quota, &connection.namespace))
        .await;
    let quotas: Vec<v1::ResourceQuota> = quotas
        .unwrap_or_default()
        .iter()
        .filter_map(|it| typed(it).ok())
        .collect();
    let describe = |class: &&Class| {
        let name = class.meta.name.as_str();
        // The others are for the nodes that an autoscaler imagines.
        let of_stores = rooms
            .iter()
            .filter(|it| it["metadata"]["labels"][names::STORE].is_string());
        let of_class = of_stores.filter(|it| text(&it["storageClassName"]) == name);
        let room = of_class.filter_map(|it| typed::<Bytes>(&it["capacity"]).ok()).max();
        let room = room.or((!rooms.is_empty()).then_some(Bytes::ZERO));
        match room.into_iter().chain(left_by_quotas(&quotas, name)).min() {
            Some(most) => format!("{name} ({})", most.floor()),
            None => name.to_owned(),
        }
    };
    let all: Vec<String> = classes.iter().map(describe).collect();
    (!all.is_empty()).then(|| {
        format!(
            "Berth's classes, with the largest size that fits now: {}.",
            all.join(", ")
        )
    })
}
