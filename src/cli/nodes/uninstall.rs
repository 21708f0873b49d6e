//! `berth uninstall`: stops the controller, and takes back all that it put on other objects. Data is left as it is.

use crate::api::names;
use crate::cache::{Cache, Kind, Name, Node, Pod, PodPhase, ReservationUse};
use crate::cli::cluster::change::{Consent, converge};
use crate::cli::cluster::connection::Connection;
use crate::cli::output::{listed, say};
use crate::domain::gate;
use crate::runtime::{Plan, Scope, Write};
use jiff::Timestamp;
use serde_json::{Value, json};

const PROTECTED: [Kind; 6] = [
    Kind::Reservation,
    Kind::BerthVolume,
    Kind::Snapshot,
    Kind::Move,
    Kind::Restore,
    Kind::Pvc,
];

/// `home` is the namespace that Berth runs in, if it does.
async fn read(connection: &Connection, home: Option<&str>) -> anyhow::Result<Cache> {
    let hooks = [Kind::Mutating, Kind::Validating].map(|kind| Scope::one(kind, &Name::of(names::WEBHOOK)));
    let mut scopes = Vec::from(hooks);
    scopes.extend([Kind::Pod, Kind::Node, Kind::Pvc, Kind::CorePv].map(Scope::all));
    scopes.push(Scope::all(Kind::Crd).labelled(names::APP_SELECTOR));
    let mut cache = connection.cache(&scopes).await?;
    for kind in PROTECTED.into_iter().filter(|kind| kind.has_crd()) {
        if cache.crds.get(kind.qualified()).is_some() {
            connection.load(&mut cache, &Scope::all(kind)).await?;
        } else {
            cache.table_mut(kind).set_loaded(true);
        }
    }
    cache.settings.namespace = home.unwrap_or_default().into();
    if home.is_some() {
        let controller = Scope::one(Kind::Deployment, &cache.own(names::CONTROLLER));
        connection.load(&mut cache, &controller).await?;
    } else {
        cache.table_mut(Kind::Deployment).set_loaded(true);
    }
    Ok(cache)
}

pub async fn run(connection: &Connection, consent: Consent) -> anyhow::Result<()> {
    let home = connection.home().await?;
    let cache = read(connection, home.as_deref()).await?;
    let mut preview = Plan::new(Timestamp::now());
    let mut lines = [stop(&cache, &mut preview), clean_up(&cache, &mut preview)].concat();
    if lines.is_empty() {
        say("Nothing of Berth's is left on other objects.");
        return Ok(());
    }
    lines.push("erase no data, and keep the CRDs with their objects".into());
    let is_marked = |node: &&Node| node.meta.annotation(names::MARKS).is_some();
    lines.extend(listed(
        "keep the annotations that stop autoscalers from removing these nodes with their disks",
        cache.nodes.all().filter(is_marked).map(|node| &node.meta.name),
    ));
    let mounts = |pod: &&Pod| {
        pod.phase != PodPhase::Finished && pod.node.is_some() && cache.pvs_of(pod).any(|pv| pv.data.is_some())
    };
    lines.extend(listed(
        "note: these pods keep their mounts, but can stop only while an agent runs",
        cache.pods.all().filter(mounts).map(|pod| &pod.meta.name),
    ));
    let is_pinned = |pod: &&Pod| pod.is_active() && pod.pinned_at().is_some();
    lines.extend(listed(
        "note: these pods are pinned by a label that goes, so restart them before their kubelet restarts",
        cache.pods.all().filter(is_pinned).map(|pod| &pod.meta.name),
    ));
    if consent.given(&lines)? {
        converge(connection, async || read(connection, home.as_deref()).await, advance).await?;
        say(
            "Done. Remove the rest with `helm uninstall`, if you have not. Installing the chart again brings everything back.",
        );
    }
    Ok(())
}

fn advance(cache: &Cache, plan: &mut Plan) -> anyhow::Result<Option<String>> {
    stop(cache, plan);
    // A controller that still runs would put everything back.
    let controllers = cache
        .pods
        .in_namespace(&cache.settings.namespace)
        .filter(|pod| pod.meta.label(names::COMPONENT) == Some("controller"));
    let reachable = controllers.filter(|pod| {
        let node = pod.node.as_ref().and_then(|node| cache.nodes.get(node));
        node.is_some_and(|node| node.ready)
    });
    let wait = listed("the controller to stop", reachable.map(|pod| &pod.meta.name));
    if wait.is_none() && plan.is_empty() {
        clean_up(cache, plan);
    }
    Ok(wait)
}

fn stop(cache: &Cache, plan: &mut Plan) -> Vec<String> {
    let parts = [
        (Kind::Mutating, Name::of(names::WEBHOOK)),
        (Kind::Validating, Name::of(names::WEBHOOK)),
        (Kind::Deployment, cache.own(names::CONTROLLER)),
    ];
    let found = parts.iter().filter_map(|(kind, name)| cache.table(*kind).meta(name));
    found
        .inspect(|meta| plan.delete(meta))
        .map(|meta| format!("delete the {} {}", meta.kind.name(), meta.name))
        .collect()
}

fn clean_up(cache: &Cache, plan: &mut Plan) -> Vec<String> {
    let mut lines = Vec::new();
    let mut ungate = |what: &str, is_meant: fn(&Pod) -> bool| {
        let waiting = cache.pods.all().filter(|pod| pod.is_active() && pod.node.is_none());
        let pods = waiting.filter(|pod| is_meant(pod));
        let ungated = pods.inspect(|pod| gate::ungate_or_delete(pod, plan));
        lines.extend(listed(what, ungated.map(|pod| &pod.meta.name)));
    };
    ungate("lift the gate of these pods", Pod::is_gated);
    ungate("delete these pinned pods, which are made again", |pod| {
        pod.pinned_at().is_some() && pod.meta.controller.is_some()
    });

    let is_holder = |pod: &&Pod| {
        let owner = pod.meta.controller.as_ref();
        matches!(pod.role, ReservationUse::Holder(_)) && owner.is_some_and(|it| it.name == names::CONTROLLER)
    };
    let holders = cache
        .pods
        .all()
        .filter(is_holder)
        .inspect(|pod| plan.steps.push(Write::delete_at_once(&pod.meta)));
    lines.extend(listed("remove these holders", holders.map(|pod| &pod.meta.name)));

    let mut labelled = Vec::new();
    for node in cache.nodes.all() {
        let ours = node.meta.labels.only(|key| key.starts_with(names::STORE_LABEL_PREFIX));
        let labels: serde_json::Map<String, Value> = ours.iter().map(|(key, _)| (key.into(), Value::Null)).collect();
        if !labels.is_empty() {
            plan.patch(&node.meta, json!({"metadata": {"labels": labels}}));
            labelled.push(&node.meta.name);
        }
    }
    lines.extend(listed("remove the store labels of these nodes", labelled));

    for kind in PROTECTED {
        let table = cache.table(kind);
        let protected = table
            .names()
            .into_iter()
            .filter_map(|name| table.meta(&name))
            .filter(|meta| meta.has_finalizer());
        let names = protected
            .inspect(|meta| plan.drop_finalizer(meta, names::FINALIZER))
            .map(|meta| &meta.name);
        let what = format!("remove the finalizer from these {}", kind.plural());
        lines.extend(listed(&what, names));
    }
    lines
}
