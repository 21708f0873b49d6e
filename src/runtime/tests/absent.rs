//! A server that lists one object, and from then on answers "not found" for its kind.

use super::{runtime_with, while_watching};
use crate::cache::Kind;
use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use tokio::time::timeout;

/// How many objects the table has after two such answers, and whether it is in use. With no `crds`, those are not found either.
async fn table_after_not_found(kind: Kind, crds: Option<Value>) -> (usize, bool) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let answer = async move |uri: Uri| {
        let not_found = (StatusCode::NOT_FOUND, "404 page not found".to_owned());
        let page = |items: Value| {
            let page = json!({"metadata": {"resourceVersion": "1"}, "items": items});
            (StatusCode::OK, page.to_string())
        };
        if uri.path().contains("customresourcedefinitions") {
            return crds.map_or(not_found, page);
        }
        if counted.fetch_add(1, Ordering::SeqCst) > 0 {
            return not_found;
        }
        let metadata = json!({"namespace": "ns", "name": "db", "uid": "1", "resourceVersion": "1"});
        page(json!([{"metadata": metadata, "spec": {"size": "1Gi"}}]))
    };
    let runtime = runtime_with(axum::Router::new().fallback(answer)).await;
    let settled = runtime.until(|state| {
        let (calls, table) = (calls.load(Ordering::SeqCst), state.cache.table(kind));
        (calls > 1 && table.is_loaded() || calls > 3).then(|| (table.size(), table.is_loaded()))
    });
    let settled = timeout(Duration::from_secs(60), settled);
    while_watching(&runtime, kind, settled).await.unwrap()
}

#[tokio::test]
async fn a_table_is_emptied_only_if_its_crd_is_seen_to_be_gone() {
    let serving = |version: &str| Some(json!([{"spec": {"versions": [{"name": version, "served": true}]}}]));
    let (emptied, kept) = ((0, true), (1, false));
    for (kind, crds, table) in [
        (Kind::BerthVolume, Some(json!([])), emptied),
        (Kind::BerthVolume, serving("v1"), kept),
        (Kind::BerthVolume, serving("v2"), kept),
        (Kind::BerthVolume, None, kept),
        (Kind::SnapshotContent, Some(json!([])), emptied),
        (Kind::SnapshotContent, serving("v1"), kept),
        (Kind::SnapshotContent, serving("v1beta1"), emptied),
        (Kind::Pod, Some(json!([])), kept),
    ] {
        let found = table_after_not_found(kind, crds.clone()).await;
        assert_eq!(found, table, "{kind:?}, {crds:?}");
    }
}
