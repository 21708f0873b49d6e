//! `berth why`: follows what each object says about itself, from a waiting one to the cause.

use super::next_step::{self, NextStep};
use super::older_data;
use super::room_left;
use crate::api::{Condition, Reason, Remedy, names};
use crate::cache::object::{condition, nonempty, text};
use crate::cache::{BerthVolume, By, Cache, Kind, Meta, Name, Pod, PodPhase, Pvc};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::subject;
use crate::cli::cluster::tenant;
use crate::cli::output::{Colour, emit, paint, say, sentence};
use crate::domain::data::consumers;
use crate::domain::replacements;
use crate::runtime::Scope;
use crate::types::StoreId;
use anyhow::Context;
use serde::Serialize;
use serde_json::{Value, json};

/// The reason of a revocable pod that waits for room.
pub const NO_LOAN: &str = "NothingToBorrow";
/// The reason of a claim that the API server would not make.
pub const CLAIM_REFUSED: &str = "ClaimRefused";
const CLASS_MISSING: &str = "ClassMissing";
const WHY_NO_LOAN: &str = "no node has free room for it, and no Reservation lends it any. One lends only with `lend` or a \
                           schedule, outside its window, not just after a pod has left it, and where this pod fits and may run";

#[derive(clap::Args)]
pub struct Arguments {
    /// pod/NAME, bpv/NAME, pvc/NAME, rsv/NAME, snapshot/NAME, backup/NAME, move/NAME, restore/NAME, store/ID or statefulset/NAME. A bare name is tried as each, in that order
    #[arg(value_name = "[KIND/]NAME", num_args = 1..=2, required = true)]
    object: Vec<String>,
}

#[derive(Serialize)]
pub struct Link {
    pub object: String,
    #[serde(skip)]
    pub kind: Kind,
    waits: bool,
    pub reason: String,
    message: String,
    #[serde(skip)]
    pub is_being_deleted: bool,
    #[serde(skip)]
    pub remedy: Option<Remedy>,
}

impl Link {
    fn waiting(kind: Kind, name: &Name, reason: &str, message: &str) -> Self {
        let prefix = match kind {
            Kind::BerthVolume => "bpv",
            Kind::Pvc => "pvc",
            Kind::Reservation => "rsv",
            Kind::Snapshot => "bsnap",
            _ => &kind.name().to_lowercase(),
        };
        Self {
            object: format!("{prefix}/{}", name.name()),
            kind,
            waits: true,
            reason: reason.into(),
            message: message.into(),
            is_being_deleted: false,
            remedy: None,
        }
    }

    fn new(meta: &Meta, waits: bool, reason: &str, message: &str) -> Self {
        Self {
            waits,
            ..Self::waiting(meta.kind, &meta.name, reason, message)
        }
    }

    fn from_conditions(meta: &Meta, conditions: &[Condition]) -> Self {
        // Trouble that leaves it Ready has a condition of its own.
        let warning = conditions
            .iter()
            .find(|it| !matches!(it.r#type.as_str(), "Ready" | "Stalled"));
        let Some(ready) = Condition::ready(conditions) else {
            return Self::new(meta, true, "Unseen", "the controller has not reported on it yet");
        };
        let trouble = if ready.status == "True" { warning } else { Some(ready) };
        let told = trouble.unwrap_or(ready);
        Self::new(meta, trouble.is_some(), &told.reason, &told.message).with_remedy(told.remedy.as_deref())
    }

    fn from_annotation(meta: &Meta) -> Option<Self> {
        let (reason, message) = meta.waiting()?;
        Some(Self::new(meta, true, reason, message).with_remedy(meta.annotation(names::REMEDY)))
    }

    fn with_remedy(self, written: Option<&str>) -> Self {
        Self {
            remedy: written.and_then(Remedy::parse),
            ..self
        }
    }
}

type Chain = Vec<Link>;

/// A link, and then the first of its possible causes that waits. A pod that runs can be in trouble too.
fn chain(link: Link, causes: impl IntoIterator<Item = Chain>) -> Chain {
    let cause = causes
        .into_iter()
        .find(|cause| cause.first().is_some_and(|it| it.waits));
    std::iter::once(link).chain(cause.into_iter().flatten()).collect()
}

fn of_conditions(meta: &Meta, conditions: &[Condition]) -> Chain {
    vec![Link::from_conditions(meta, conditions)]
}

fn of_reservation(cache: &Cache, name: &Name) -> Option<Chain> {
    let reservation = cache.reservations.get(name)?;
    Some(of_conditions(&reservation.meta, &reservation.status.conditions))
}

/// The Move that keeps a claim's pods from starting, or the Restore that is to give it data, if any.
fn cutover_of(cache: &Cache, claim: &Name) -> Option<Chain> {
    let mut all = replacements::of_claim(cache, claim);
    let (meta, status) = all.find(|(meta, status)| status.is_cutting_over() || meta.kind == Kind::Restore)?;
    Some(of_conditions(meta, &status.conditions))
}

/// The wait of a deletion is all that stands between the data and its release, so it is no wait to be ended.
fn of_deletion(meta: &Meta) -> Link {
    let message = "WARNING: it is being deleted. When its pods stop, its data is released, and a new claim of its name \
                   may start empty. If that is a mistake, undo it before you stop them";
    let mut link = Link::new(meta, true, Reason::InUse.as_str(), message);
    link.is_being_deleted = true;
    link
}

fn of_volume(cache: &Cache, volume: &BerthVolume) -> Chain {
    if volume.meta.deleted.is_some() {
        let mut link = of_deletion(&volume.meta);
        if let Some(pods) = consumers::of_other_namespaces(volume) {
            link.message += &format!(". Pods of other namespaces read it: {pods}");
        }
        return vec![link];
    }
    if let Some(cutover) = cutover_of(cache, &volume.meta.name) {
        return cutover;
    }
    let link = Link::from_conditions(&volume.meta, &volume.status.conditions);
    let cause = match Reason::parse(&link.reason) {
        Some(Reason::ReservationFull | Reason::ReservationMissing | Reason::ReservationPending) => {
            of_reservation(cache, &volume.meta.name.sibling(&volume.spec.reservation))
        }
        _ => None,
    };
    chain(link, cause)
}

fn of_claim(cache: &Cache, claim: &Pvc) -> Chain {
    if let Some(volume) = cache.volumes.get(&claim.meta.name).filter(|_| claim.made_for.is_some()) {
        return of_volume(cache, volume);
    }
    if claim.meta.deleted.is_some() && claim.meta.has_finalizer() {
        return vec![of_deletion(&claim.meta)];
    }
    if let Some(cutover) = cutover_of(cache, &claim.meta.name) {
        return cutover;
    }
    let knows_classes = cache.classes.all().next().is_some();
    if !claim.bound && !claim.class.is_empty() && knows_classes && cache.classes.get(&claim.class).is_none() {
        let message = format!(
            "there is no StorageClass {}; `kubectl get storageclasses` lists them",
            claim.class
        );
        return vec![Link::new(&claim.meta, true, CLASS_MISSING, &message)];
    }
    let (reason, message) = if claim.bound {
        ("Bound", "it has its volume")
    } else {
        ("Pending", "it waits for a pod, or for its provisioner")
    };
    let plain = Link::new(&claim.meta, false, reason, message);
    vec![Link::from_annotation(&claim.meta).unwrap_or(plain)]
}

/// A claim that a pod names.
async fn of_name(connection: &Connection, cache: &Cache, name: &Name) -> anyhow::Result<Chain> {
    if let Some(claim) = cache.claims.get(name) {
        return Ok(of_claim(cache, claim));
    }
    if let Some(refusal) = refusal_of(connection, name).await? {
        return Ok(refusal);
    }
    if let Some(volume) = cache.volumes.get(name) {
        return Ok(of_volume(cache, volume));
    }
    let message = "there is no claim or volume of this name";
    Ok(vec![Link::waiting(
        Kind::Pvc,
        name,
        Reason::ClaimMissing.as_str(),
        message,
    )])
}

async fn of_pod(connection: &Connection, cache: &Cache, pod: &Pod) -> anyhow::Result<Chain> {
    let link = |waits: bool, reason: &str, message: &str| Link::new(&pod.meta, waits, reason, message);
    let own = match (&pod.node, &pod.unschedulable) {
        (Some(node), _) if pod.phase == PodPhase::Running && has_lost_its_node(connection, pod, node).await? => link(
            true,
            Reason::NodeUnavailable.as_str(),
            &format!("its node {node} does not answer, so nobody knows whether it still runs"),
        ),
        (Some(node), _) if pod.phase != PodPhase::Pending => link(
            false,
            &format!("{:?}", pod.phase),
            &format!("it has started on node {node}"),
        ),
        (Some(node), _) => {
            // Why the kubelet does not start a pod is only in its Events.
            let fields = format!("involvedObject.uid={},type=Warning", pod.meta.uid);
            let scope = Scope::within(Kind::Event, pod.meta.name.namespace()).with_fields(&fields);
            let is_the_kubelets = |event: &Value| event["reason"] != "FailedScheduling";
            match last_event(connection, scope, is_the_kubelets).await? {
                Some(event) => link(true, &text(&event["reason"]), &text(&event["message"])),
                None => link(true, "Starting", &format!("node {node} is starting it")),
            }
        }
        (None, Some(_)) if pod.is_revocable && pod.nominated.is_none() && pod.lacks_room() => {
            link(true, NO_LOAN, WHY_NO_LOAN)
        }
        (None, Some(why)) => link(true, "Unschedulable", why),
        (None, None) if pod.gates.is_empty() => link(true, "Pending", "the scheduler has not looked at it yet"),
        (None, None) => link(
            true,
            "SchedulingGated",
            &format!("it waits at the gate {}", pod.gates.join(", ")),
        ),
    };
    let mut causes: Vec<Chain> = Vec::new();
    if pod.phase != PodPhase::Finished {
        causes.extend(pod.reservation().and_then(|name| of_reservation(cache, &name)));
        for claim in &pod.claims {
            causes.push(of_name(connection, cache, &pod.meta.name.sibling(claim)).await?);
        }
    }
    Ok(chain(Link::from_annotation(&pod.meta).unwrap_or(own), causes))
}

/// Only a node's kubelet says whether containers are ready, and Kubernetes marks the pods of one that is silent as not
/// Ready. So that shows to a user who cannot read Nodes.
async fn has_lost_its_node(connection: &Connection, pod: &Pod, node: &str) -> anyhow::Result<bool> {
    let whole = connection.whole(Kind::Pod, &pod.meta.name).await?;
    let ready = condition(&whole, "Ready");
    let is_marked = ready["status"] == "False" && ready["reason"] != "ReadinessGatesNotReady";
    if is_marked && condition(&whole, "ContainersReady")["status"] == "True" {
        return Ok(true);
    }
    let node = connection.whole(Kind::Node, &Name::of(node)).await;
    Ok(node.is_ok_and(|node| condition(&node, "Ready")["status"] != "True"))
}

/// Why a StatefulSet or an ephemeral volume could not make a claim is only in Events. `name` is that of the claim, its
/// pod or its StatefulSet.
async fn refusal_of(connection: &Connection, name: &Name) -> anyhow::Result<Option<Chain>> {
    let scope = Scope::within(Kind::Event, name.namespace()).with_fields("type=Warning");
    let is_about_it = |event: &Value| {
        let message = text(&event["message"]);
        let is_of_a_claim = message.to_ascii_lowercase().contains("claim") && message.contains("forbidden");
        let mut words = message.split([' ', '"', ':']);
        is_of_a_claim && (event["involvedObject"]["name"] == name.name() || words.any(|word| word == name.name()))
    };
    let last = last_event(connection, scope, is_about_it).await?;
    Ok(last.map(|event| {
        let kind = text(&event["involvedObject"]["kind"]).to_ascii_lowercase();
        let mut link = Link::waiting(Kind::Pvc, name, CLAIM_REFUSED, &text(&event["message"]));
        link.object = format!("{kind}/{}", text(&event["involvedObject"]["name"]));
        vec![link]
    }))
}

/// The latest of the Events that are wanted.
async fn last_event(
    connection: &Connection,
    scope: Scope,
    is_wanted: impl Fn(&Value) -> bool,
) -> anyhow::Result<Option<Value>> {
    let events = connection.objects(&scope).await?.into_iter().filter(is_wanted);
    Ok(events.max_by_key(|event| nonempty(&event["lastTimestamp"])))
}

async fn trace(connection: &Connection, cache: &Cache, kinds: &[Kind], name: &Name) -> anyhow::Result<Option<Chain>> {
    for kind in kinds {
        let found = match kind {
            Kind::Pod if let Some(pod) = cache.pods.get(name) => Some(of_pod(connection, cache, pod).await?),
            Kind::BerthVolume => cache.volumes.get(name).map(|volume| of_volume(cache, volume)),
            Kind::Pvc => cache.claims.get(name).map(|claim| of_claim(cache, claim)),
            Kind::Reservation => of_reservation(cache, name),
            Kind::Snapshot if let Some(it) = cache.snapshots.get(name) => {
                Some(of_conditions(&it.meta, &it.status.conditions))
            }
            Kind::Backup if let Some(it) = cache.backups.get(name) => {
                Some(of_conditions(&it.meta, &it.status.conditions))
            }
            Kind::Move if let Some(it) = cache.moves.get(name) => Some(of_conditions(&it.meta, &it.status.conditions)),
            Kind::Restore if let Some(it) = cache.restores.get(name) => {
                Some(of_conditions(&it.meta, &it.status.conditions))
            }
            Kind::Store if name.name().parse::<StoreId>().is_ok() => {
                let scope = Scope::one(Kind::Store, &Name::of(name.name()));
                let cache = connection.cache(&[scope]).await?;
                let store = cache.stores.all().next();
                return Ok(store.map(|it| of_conditions(&it.meta, &it.status.conditions)));
            }
            _ => None,
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    refusal_of(connection, name).await
}

fn print_chain(links: &[Link]) {
    for (depth, link) in links.iter().enumerate() {
        let reason = paint(if link.waits { Colour::Yellow } else { Colour::Green }, &link.reason);
        let lead = match depth.checked_sub(1).and_then(|above| links.get(above)) {
            None => String::new(),
            Some(above) => format!("{}{} ", "  ".repeat(depth), if above.waits { "because" } else { "but" }),
        };
        emit(&format!("{lead}{}: {reason}: {}", link.object, sentence(&link.message)));
    }
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let given = arguments.object.join("/");
    let namespace = &connection.namespace;
    let always_read = [Kind::Pod, Kind::BerthVolume, Kind::Pvc, Kind::Reservation];
    let read_if_allowed = [Kind::Snapshot, Kind::Backup, Kind::Move, Kind::Restore];
    let mut kinds = [&always_read[..], &read_if_allowed, &[Kind::Store, Kind::StatefulSet]].concat();
    let (kind, name) = subject::parse(&given, &kinds)?;
    if let Some(kind) = kind {
        kinds = vec![kind];
    }
    let name = Name::new(namespace, name);
    let mut cache = connection.cache_here(&always_read).await?;
    for kind in read_if_allowed {
        if connection.may("list", kind, namespace).await {
            connection.load(&mut cache, &Scope::within(kind, namespace)).await?;
        }
    }
    connection.load_if_allowed(&mut cache, Kind::Class).await;
    if !connection.load_if_allowed(&mut cache, Kind::StoredVolume).await
        && let Ok(own) = tenant::cache(connection, namespace, &[]).await
    {
        cache.stored_volumes = own.stored_volumes;
    }
    // For what a drain waits for.
    if cache
        .stored_volumes
        .by(By::Label, namespace)
        .any(|data| data.status.standby.is_some())
        && let Ok(nodes) = connection.cache_with_stores(&[]).await
    {
        (cache.nodes, cache.stores) = (nodes.nodes, nodes.stores);
    }
    let links = trace(connection, &cache, &kinds, &name).await?;
    let links = links.with_context(|| match kind {
        Some(Kind::Store) => format!("there is no store {:?}; `kubectl get stores` lists them", name.name()),
        Some(Kind::StatefulSet) => format!("no claim of {given:?} was refused; ask about one of its pods"),
        _ => format!("namespace {namespace} has no {given:?}"),
    })?;
    let older = older_data::of(&cache, &name);
    let restorable = older.iter().find(|older| !older.is_in_use).map(|older| older.claim);
    let root = links.last().filter(|root| root.waits);
    let lost = older_data::lost_claims(&cache, &name);
    let next = root.map(|root| next_step::suggest(root, namespace, restorable, &lost));
    let whole = || json!({"chain": links, "fix": next.as_ref().map(NextStep::plain)});
    if connection.options.output.data(whole)? {
        return Ok(());
    }
    print_chain(&links);
    for older in older {
        say(older.offer(namespace));
    }
    older_data::notes(&cache, &name, &lost).into_iter().for_each(say);
    let is_about_size = |root: &Link| {
        let reasons = [
            CLASS_MISSING,
            CLAIM_REFUSED,
            Reason::ClaimMissing.as_str(),
            Reason::NoRoom.as_str(),
        ];
        reasons.contains(&root.reason.as_str()) && !root.object.starts_with("rsv/")
    };
    if root.is_some_and(is_about_size)
        && let Some(classes) = room_left::describe(connection, &cache).await
    {
        say(classes);
    }
    match next {
        Some(next) => say(next.hint(connection).await),
        None => say("Nothing here waits for Berth."),
    }
    Ok(())
}
