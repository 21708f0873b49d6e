//! `berth usage`: what each namespace holds, uses and lends, beside its quotas.

use crate::api::names;
use crate::cache::{Cache, Kind, Pvc};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::tenant;
use crate::cli::output::{about, remark, roughly, say};
use crate::domain::usage::{self, QuotaLine, Usage};
use crate::runtime::Scope;
use crate::types::{Bytes, Resources};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

const NAMESPACED: [Kind; 4] = [Kind::Reservation, Kind::Pod, Kind::Pvc, Kind::Quota];

pub async fn run(connection: &Connection) -> anyhow::Result<()> {
    let all = read(connection).await?;
    let format = connection.options.output;
    if format.data(|| json!({"namespaces": all.iter().map(as_data).collect::<Value>()}))? {
        return Ok(());
    }
    if all.is_empty() {
        remark("No namespace has a Reservation or data.");
        return Ok(());
    }
    format.table(
        &["NAMESPACE", "RESOURCE", "HELD", "USED", "IDLE", "LENT", "IDLE-FOR"],
        all.iter().flat_map(compute_rows),
    );
    say("");
    let storage_row = |(namespace, usage): &(String, Usage)| {
        let amounts = usage.storage_by_state().map(|(_, bytes)| about(bytes));
        [namespace.clone()].into_iter().chain(amounts).collect()
    };
    format.table(
        &["NAMESPACE", "PROMISED", "WRITTEN", "RELEASED", "SNAPSHOTS"],
        all.iter().map(storage_row),
    );
    let quota_rows: Vec<Vec<String>> = all
        .iter()
        .flat_map(|(namespace, usage)| usage.quotas.iter().map(|line| quota_row(namespace, line)))
        .collect();
    if !quota_rows.is_empty() {
        say("");
        format.table(&["NAMESPACE", "QUOTA", "RESOURCE", "COUNTED", "HARD"], quota_rows);
        say("");
        say(
            "`kubectl describe quota` shows less, because Kubernetes counts only pods and claims. Berth also counts the",
        );
        say(
            "room that Reservations hold unused or lend, released data and snapshots, and all data on a class of disk.",
        );
    }
    Ok(())
}

async fn read(connection: &Connection) -> anyhow::Result<Vec<(String, Usage)>> {
    let within = connection.within();
    if tenant::is_needed(connection, "list").await {
        let cache = tenant::cache(connection, within, &[&NAMESPACED[..], &[Kind::Snapshot]].concat()).await?;
        return Ok(vec![(within.into(), as_a_tenant_sees_it(&cache, within))]);
    }
    let everywhere = [Kind::Namespace, Kind::StoredVolume, Kind::Store, Kind::Class].map(Scope::all);
    let cache = connection
        .cache(&[&NAMESPACED.map(|kind| Scope::within(kind, within))[..], &everywhere].concat())
        .await?;
    anyhow::ensure!(
        within.is_empty() || cache.namespaces.get(within).is_some(),
        "there is no namespace {within}"
    );
    let namespaces = if within.is_empty() {
        usage::namespaces(&cache)
    } else {
        [within].into()
    };
    Ok(namespaces
        .into_iter()
        .map(|name| (name.into(), Usage::of(&cache, name)))
        .collect())
}

/// A user who cannot see live data has its figures from the claims, Reservations and Snapshots. None of those tells which
/// class of disk it is on, so the quotas of classes are left out.
fn as_a_tenant_sees_it(cache: &Cache, namespace: &str) -> Usage {
    let mut usage = Usage::of(cache, namespace);
    let is_view = |claim: &Pvc| claim.made_for.is_some() && claim.class.is_empty();
    let is_berths = |claim: &&Pvc| (claim.made_for.is_some() || claim.meta.has_finalizer()) && !is_view(claim);
    let claims = || cache.claims.in_namespace(namespace).filter(is_berths);
    let unused = cache
        .reservations
        .in_namespace(namespace)
        .map(|it| it.status.held.storage().saturating_sub(it.status.used.storage()));
    usage.promised = claims().map(|claim| claim.capacity).chain(unused).sum();
    usage.written = claims()
        .filter_map(|claim| claim.meta.annotation(names::WRITTEN)?.parse::<Bytes>().ok())
        .sum();
    usage.snapshots += cache
        .snapshots
        .in_namespace(namespace)
        .filter_map(|it| it.status.held)
        .sum();
    let others = cache
        .claims
        .in_namespace(namespace)
        .filter(|claim| !is_berths(claim) && !is_view(claim));
    let total = usage.promised + usage.released + usage.snapshots + others.map(|claim| claim.size).sum();
    usage.quotas.retain(|line| !line.key.contains(".storageclass."));
    for line in usage.quotas.iter_mut().filter(|line| line.key == "requests.storage") {
        line.total = total.signed();
    }
    usage
}

fn show(resource: &str, amount: i64) -> String {
    if resource.ends_with("memory") || resource.ends_with("storage") {
        about(Bytes::new(amount))
    } else {
        Resources::format(resource, amount)
    }
}

/// CPU and memory, and whatever else is held.
fn resources(usage: &Usage) -> Vec<&str> {
    let others = usage
        .held
        .iter()
        .map(|(name, _)| name)
        .filter(|name| !matches!(*name, "cpu" | "memory"));
    ["cpu", "memory"].into_iter().chain(others).collect()
}

fn compute_rows((namespace, usage): &(String, Usage)) -> Vec<Vec<String>> {
    let row = |resource: &str| {
        let amounts = usage
            .compute_by_state()
            .map(|(_, amounts)| show(resource, amounts.get(resource)));
        let idle_since = usage
            .idle_since
            .filter(|_| usage.held.get(resource) > usage.used.get(resource));
        let idle_for = idle_since
            .map(|since| roughly(since, Timestamp::now()))
            .unwrap_or_default();
        [namespace.clone(), resource.into()]
            .into_iter()
            .chain(amounts)
            .chain([idle_for])
            .collect()
    };
    resources(usage).into_iter().map(row).collect()
}

fn quota_row(namespace: &str, line: &QuotaLine) -> Vec<String> {
    vec![
        namespace.into(),
        line.quota.clone(),
        line.key.clone(),
        show(&line.key, line.total),
        show(&line.key, line.hard),
    ]
}

/// CPU is in millicores, and all else in bytes or whole units.
fn as_data((namespace, usage): &(String, Usage)) -> Value {
    let by_state = |resource: &str| -> Map<String, Value> {
        usage
            .compute_by_state()
            .into_iter()
            .map(|(state, amounts)| (state.into(), json!(amounts.get(resource))))
            .collect()
    };
    let compute: Map<String, Value> = resources(usage)
        .into_iter()
        .map(|name| (name.into(), by_state(name).into()))
        .collect();
    let storage: Map<String, Value> = usage
        .storage_by_state()
        .into_iter()
        .map(|(state, bytes)| (state.into(), json!(bytes.get())))
        .collect();
    let quota =
        |line: &QuotaLine| json!({"quota": line.quota, "resource": line.key, "counted": line.total, "hard": line.hard});
    json!({
        "name": namespace, "resources": compute, "idleSince": usage.idle_since, "storage": storage,
        "quotas": usage.quotas.iter().map(quota).collect::<Value>(),
    })
}
