//! `berth uninstall`: stops the controller, and takes back all that it put on other objects. Data is left as it is.

use crate::api::names;
use crate::cache::{Cache, Kind, Name, Pod, PodPhase, ReservationUse};
use crate::cli::cluster::change::{Consent, converge, waiting_for};
use crate::cli::cluster::connection::Connection;
use crate::cli::output::say;
use crate::domain::gate;
use crate::runtime::{Plan, Scope, Write};
use crate::types::some_of;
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

pub async fn run(connection: &Connection, consent: Consent) -> anyhow::Result<()> {
    let home = connection.home().await?;
    let read = async || {
        let hooks = [Kind::Mutating, Kind::Validating].map(|kind| Scope::one(kind, &Name::of(names::WEBHOOK)));
        let everywhere = [Kind::Pod, Kind::Node, Kind::Pvc, Kind::CorePv].map(Scope::all);
        let mut cache = connection
            .cache(
                &[
                    &hooks[..],
                    &everywhere,
                    &[Scope::all(Kind::Crd).labelled(names::APP_SELECTOR)],
                ]
                .concat(),
            )
            .await?;
        for kind in PROTECTED.into_iter().filter(|kind| kind.has_crd()) {
            if cache.crds.get(kind.qualified()).is_some() {
                connection.load(&mut cache, &Scope::all(kind)).await?;
            } else {
                cache.table_mut(kind).set_loaded(true);
            }
        }
        cache.settings.namespace = home.clone().unwrap_or_default();
        if let Some(home) = &home {
            connection
                .load(
                    &mut cache,
                    &Scope::one(Kind::Deployment, &Name::new(home, names::CONTROLLER)),
                )
                .await?;
        } else {
            cache.table_mut(Kind::Deployment).set_loaded(true);
        }
        Ok(cache)
    };
    let cache = read().await?;
    let mut preview = Plan::new(Timestamp::now());
    let mut lines = [stop(&cache, &mut preview), clean_up(&cache, &mut preview)].concat();
    if lines.is_empty() {
        say("Nothing of Berth's is left on other objects.");
        return Ok(());
    }
    lines.push("erase no data, and keep the CRDs with their objects".into());
    let marked = some_of(
        cache
            .nodes
            .all()
            .filter(|node| node.meta.annotation(names::MARKS).is_some())
            .map(|node| &node.meta.name),
    );
    lines.extend((!marked.is_empty()).then(|| {
        format!("keep the annotations that stop autoscalers from removing these nodes with their disks: {marked}")
    }));
    let mounts = |pod: &&Pod| {
        pod.phase != PodPhase::Finished && pod.node.is_some() && cache.pvs_of(pod).any(|pv| pv.data.is_some())
    };
    for (pods, warning) in [
        (
            some_of(cache.pods.all().filter(mounts).map(|pod| &pod.meta.name)),
            "keep their mounts, but can stop only while an agent runs",
        ),
        (
            some_of(
                cache
                    .pods
                    .all()
                    .filter(|pod| pod.is_active() && pod.pinned_at().is_some())
                    .map(|pod| &pod.meta.name),
            ),
            "are pinned by a label that goes, so restart them before their kubelet restarts",
        ),
    ] {
        lines.extend((!pods.is_empty()).then(|| format!("note: these pods {warning}: {pods}")));
    }
    if consent.given(&lines)? {
        let step = |cache: &Cache, plan: &mut Plan| {
            stop(cache, plan);
            // A controller that still runs would put everything back.
            let controllers = cache
                .pods
                .in_namespace(&cache.settings.namespace)
                .filter(|pod| pod.meta.label(names::COMPONENT) == Some("controller"));
            let reachable = |pod: &&Pod| {
                pod.node
                    .as_ref()
                    .and_then(|node| cache.nodes.get(node))
                    .is_some_and(|node| node.ready)
            };
            let wait = waiting_for(
                "the controller to stop",
                controllers
                    .filter(reachable)
                    .map(|pod| pod.meta.name.to_string())
                    .collect(),
            );
            if wait.is_none() && plan.is_empty() {
                clean_up(cache, plan);
            }
            Ok(wait)
        };
        converge(connection, read, step).await?;
        say(
            "Done. Remove the rest with `helm uninstall`, if you have not. Installing the chart again brings everything back.",
        );
    }
    Ok(())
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
    let mut each = |what: &str, names: Vec<&Name>| {
        lines.extend((!names.is_empty()).then(|| format!("{what}: {}", some_of(names))))
    };

    let waiting = || cache.pods.all().filter(|pod| pod.is_active() && pod.node.is_none());
    let gated = waiting().filter(|pod| pod.is_gated());
    each(
        "lift the gate of these pods",
        gated
            .inspect(|pod| gate::ungate_or_delete(pod, plan))
            .map(|pod| &pod.meta.name)
            .collect(),
    );
    let pinned = waiting().filter(|pod| pod.pinned_at().is_some() && pod.meta.controller.is_some());
    each(
        "delete these pinned pods, which are made again",
        pinned
            .inspect(|pod| gate::ungate_or_delete(pod, plan))
            .map(|pod| &pod.meta.name)
            .collect(),
    );

    let is_holder = |pod: &&Pod| {
        matches!(pod.role, ReservationUse::Holder(_))
            && pod
                .meta
                .controller
                .as_ref()
                .is_some_and(|it| it.name == names::CONTROLLER)
    };
    let holders = cache
        .pods
        .all()
        .filter(is_holder)
        .inspect(|pod| plan.steps.push(Write::delete_at_once(&pod.meta)));
    each("remove these holders", holders.map(|pod| &pod.meta.name).collect());

    let mut labelled = Vec::new();
    for node in cache.nodes.all() {
        let ours = node.meta.labels.only(|key| key.starts_with(names::STORE_LABEL_PREFIX));
        let labels: serde_json::Map<String, Value> = ours.iter().map(|(key, _)| (key.into(), Value::Null)).collect();
        if !labels.is_empty() {
            plan.patch(&node.meta, json!({"metadata": {"labels": labels}}));
            labelled.push(&node.meta.name);
        }
    }
    each("remove the store labels of these nodes", labelled);

    for kind in PROTECTED {
        let table = cache.table(kind);
        let protected = table
            .names()
            .into_iter()
            .filter_map(|name| table.meta(&name))
            .filter(|meta| meta.has_finalizer());
        let names = protected
            .inspect(|meta| plan.drop_finalizer(meta, names::FINALIZER))
            .map(|meta| &meta.name)
            .collect();
        each(&format!("remove the finalizer from these {}", kind.plural()), names);
    }
    lines
}
