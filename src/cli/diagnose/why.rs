//! `berth why`: follows what each object says about itself, from a waiting one to the cause.

use super::next_step::{self, NextStep};
use super::older_data::{self, OlderData};
use super::room_left;
use crate::api::{Condition, Reason, Remedy, ReplacementStatus, names};
use crate::cache::object::{condition, nonempty, text};
use crate::cache::{BerthVolume, Cache, Kind, Meta, Name, Pod, PodPhase, Pvc, Reservation};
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
use serde_json::json;

/// The reason of a revocable pod that waits for room.
pub const NO_LOAN: &str = "NothingToBorrow";
/// The reason of a claim that the API server would not make.
pub const CLAIM_REFUSED: &str = "ClaimRefused";
const CLASS_MISSING: &str = "ClassMissing";
const WHY_NO_LOAN: &str = "no node has free room for it, and no Reservation lends it any. One lends only with `lend` or a \
                           schedule, outside its window, not just after a pod has left it, and where this pod fits and may run";

#[derive(clap::Args)]
pub struct Arguments {
    /// pod/NAME, bpv/NAME, pvc/NAME, rsv/NAME, snapshot/NAME, move/NAME, restore/NAME, store/ID or statefulset/NAME. A bare name is tried as each, in that order
    #[arg(value_name = "[KIND/]NAME", num_args = 1..=2, required = true)]
    object: Vec<String>,
}

#[derive(Serialize)]
pub struct Link {
    pub object: String,
    waits: bool,
    pub reason: String,
    message: String,
    #[serde(skip)]
    pub is_being_deleted: bool,
    #[serde(skip)]
    pub remedy: Option<Remedy>,
}

impl Link {
    fn new(kind: &str, meta: &Meta, waits: bool, reason: &str, message: &str) -> Self {
        Self {
            object: format!("{kind}/{}", meta.name.name()),
            waits,
            reason: reason.into(),
            message: message.into(),
            is_being_deleted: false,
            remedy: None,
        }
    }

    fn from_conditions(kind: &str, meta: &Meta, conditions: &[Condition]) -> Self {
        // Trouble that leaves it Ready has a condition of its own.
        let warning = conditions
            .iter()
            .find(|it| !matches!(it.r#type.as_str(), "Ready" | "Stalled"));
        match Condition::ready(conditions) {
            Some(ready)
                if ready.status == "True"
                    && let Some(warning) = warning =>
            {
                Self::new(kind, meta, true, &warning.reason, &warning.message).with_remedy(warning.remedy.as_deref())
            }
            Some(ready) => Self::new(kind, meta, ready.status != "True", &ready.reason, &ready.message)
                .with_remedy(ready.remedy.as_deref()),
            None => Self::new(kind, meta, true, "Unseen", "the controller has not reported on it yet"),
        }
    }

    fn from_annotation(kind: &str, meta: &Meta) -> Option<Self> {
        let (reason, message) = meta.waiting()?;
        Some(Self::new(kind, meta, true, reason, message).with_remedy(meta.annotation(names::REMEDY)))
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

fn of_reservation(reservation: &Reservation) -> Chain {
    vec![Link::from_conditions(
        "rsv",
        &reservation.meta,
        &reservation.status.conditions,
    )]
}

fn of_replacement(meta: &Meta, status: &ReplacementStatus) -> Chain {
    vec![Link::from_conditions(
        &meta.kind.name().to_lowercase(),
        meta,
        &status.conditions,
    )]
}

/// The Move that keeps a claim's pods from starting, or the Restore that is to give it data, if any.
fn cutover_of(cache: &Cache, claim: &Name) -> Option<Chain> {
    let mut all = replacements::of_claim(cache, claim);
    let (meta, status) = all.find(|(meta, status)| status.is_cutting_over() || meta.kind == Kind::Restore)?;
    Some(of_replacement(meta, status))
}

/// The wait of a deletion is all that stands between the data and its release, so it is no wait to be ended.
fn of_deletion(kind: &str, meta: &Meta) -> Chain {
    let message = "WARNING: it is being deleted. When its pods stop, its data is released, and a new claim of its name \
                   may start empty. If that is a mistake, undo it before you stop them";
    let mut link = Link::new(kind, meta, true, Reason::InUse.as_str(), message);
    link.is_being_deleted = true;
    vec![link]
}

fn of_volume(cache: &Cache, volume: &BerthVolume) -> Chain {
    if volume.meta.deleted.is_some() {
        let mut chain = of_deletion("bpv", &volume.meta);
        if let (Some(link), Some(pods)) = (chain.first_mut(), consumers::of_other_namespaces(volume)) {
            link.message += &format!(". Pods of other namespaces read it: {pods}");
        }
        return chain;
    }
    if let Some(cutover) = cutover_of(cache, &volume.meta.name) {
        return cutover;
    }
    let link = Link::from_conditions("bpv", &volume.meta, &volume.status.conditions);
    let reservation = cache
        .reservations
        .get(volume.meta.name.sibling(&volume.spec.reservation));
    let waits_for_it = matches!(
        Reason::parse(&link.reason),
        Some(Reason::ReservationFull | Reason::ReservationMissing | Reason::ReservationPending)
    );
    let cause = if waits_for_it {
        reservation.map(of_reservation)
    } else {
        None
    };
    chain(link, cause)
}

fn of_claim(cache: &Cache, claim: &Pvc) -> Chain {
    if let Some(volume) = cache.volumes.get(&claim.meta.name).filter(|_| claim.made_for.is_some()) {
        return of_volume(cache, volume);
    }
    if claim.meta.deleted.is_some() && claim.meta.has_finalizer() {
        return of_deletion("pvc", &claim.meta);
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
        return vec![Link::new("pvc", &claim.meta, true, CLASS_MISSING, &message)];
    }
    let (reason, message) = if claim.bound {
        ("Bound", "it has its volume")
    } else {
        ("Pending", "it waits for a pod, or for its provisioner")
    };
    vec![
        Link::from_annotation("pvc", &claim.meta)
            .unwrap_or_else(|| Link::new("pvc", &claim.meta, false, reason, message)),
    ]
}

fn of_name(cache: &Cache, name: &Name) -> Chain {
    let missing = || {
        let (object, message) = (
            format!("pvc/{}", name.name()),
            "there is no claim or volume of this name".into(),
        );
        vec![Link {
            object,
            waits: true,
            reason: Reason::ClaimMissing.as_str().into(),
            message,
            is_being_deleted: false,
            remedy: None,
        }]
    };
    cache
        .claims
        .get(name)
        .map(|it| of_claim(cache, it))
        .or_else(|| cache.volumes.get(name).map(|it| of_volume(cache, it)))
        .unwrap_or_else(missing)
}

async fn of_pod(connection: &Connection, cache: &Cache, pod: &Pod) -> anyhow::Result<Chain> {
    let link = |waits: bool, reason: &str, message: &str| Link::new("pod", &pod.meta, waits, reason, message);
    let own = match (&pod.node, &pod.unschedulable) {
        (Some(node), _) if pod.phase == PodPhase::Running && has_lost_its_node(connection, pod).await? => link(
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
            let (reason, message) = last_warning(connection, pod)
                .await?
                .unwrap_or_else(|| ("Starting".into(), format!("node {node} is starting it")));
            link(true, &reason, &message)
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
    let reservation = pod
        .reservation()
        .and_then(|name| cache.reservations.get(name))
        .filter(|_| pod.phase != PodPhase::Finished)
        .map(of_reservation);
    let claims = pod.claims.iter().filter(|_| pod.phase != PodPhase::Finished);
    let mut causes: Vec<Chain> = Vec::new();
    for claim in claims {
        let name = pod.meta.name.sibling(claim);
        let refusal = match cache.claims.get(&name) {
            Some(_) => None,
            None => refusal_of(connection, &name).await?,
        };
        causes.push(refusal.unwrap_or_else(|| of_name(cache, &name)));
    }
    Ok(chain(
        Link::from_annotation("pod", &pod.meta).unwrap_or(own),
        reservation.into_iter().chain(causes),
    ))
}

/// Only a node's kubelet says whether containers are ready, and Kubernetes marks the pods of one that is silent as not
/// Ready. So that shows to a user who cannot read Nodes.
async fn has_lost_its_node(connection: &Connection, pod: &Pod) -> anyhow::Result<bool> {
    let whole = connection.find(Kind::Pod, &pod.meta.name).await?.unwrap_or_default();
    let ready = condition(&whole, "Ready");
    let is_marked = ready["status"] == "False" && ready["reason"] != "ReadinessGatesNotReady";
    if is_marked && condition(&whole, "ContainersReady")["status"] == "True" {
        return Ok(true);
    }
    let node = connection
        .find(Kind::Node, &Name::of(pod.node.as_deref().unwrap_or("")))
        .await;
    Ok(node.is_ok_and(|node| node.is_none_or(|node| condition(&node, "Ready")["status"] != "True")))
}

/// Why a StatefulSet or an ephemeral volume could not make a claim is only in Events. `name` is that of the claim, its
/// pod or its StatefulSet.
async fn refusal_of(connection: &Connection, name: &Name) -> anyhow::Result<Option<Chain>> {
    let scope = Scope::within(Kind::Event, name.namespace()).with_fields("type=Warning");
    let events = connection.objects(&scope).await?;
    let is_about_it = |event: &&serde_json::Value| {
        let message = text(&event["message"]);
        let is_of_a_claim = message.to_ascii_lowercase().contains("claim") && message.contains("forbidden");
        let mut words = message.split([' ', '"', ':']);
        is_of_a_claim && (event["involvedObject"]["name"] == name.name() || words.any(|word| word == name.name()))
    };
    let last = events
        .iter()
        .filter(is_about_it)
        .max_by_key(|event| nonempty(&event["lastTimestamp"]));
    Ok(last.map(|event| {
        let subject = &event["involvedObject"];
        vec![Link {
            object: format!(
                "{}/{}",
                text(&subject["kind"]).to_ascii_lowercase(),
                text(&subject["name"])
            ),
            waits: true,
            reason: CLAIM_REFUSED.into(),
            message: text(&event["message"]),
            is_being_deleted: false,
            remedy: None,
        }]
    }))
}

/// Why the kubelet does not start a pod is only in its Events.
async fn last_warning(connection: &Connection, pod: &Pod) -> anyhow::Result<Option<(String, String)>> {
    let scope = Scope::within(Kind::Event, pod.meta.name.namespace())
        .with_fields(&format!("involvedObject.uid={},type=Warning", pod.meta.uid));
    let events = connection.objects(&scope).await?;
    let last = events
        .iter()
        .filter(|event| event["reason"] != "FailedScheduling")
        .max_by_key(|event| nonempty(&event["lastTimestamp"]));
    Ok(last.map(|event| (text(&event["reason"]), text(&event["message"]))))
}

async fn trace(
    connection: &Connection,
    cache: &Cache,
    kind: Option<Kind>,
    name: &Name,
) -> anyhow::Result<Option<Chain>> {
    let may_be = |wanted: Kind| kind.is_none_or(|kind| kind == wanted);
    if may_be(Kind::Pod)
        && let Some(pod) = cache.pods.get(name)
    {
        return of_pod(connection, cache, pod).await.map(Some);
    }
    if may_be(Kind::BerthVolume)
        && let Some(volume) = cache.volumes.get(name)
    {
        return Ok(Some(of_volume(cache, volume)));
    }
    if may_be(Kind::Pvc)
        && let Some(claim) = cache.claims.get(name)
    {
        return Ok(Some(of_claim(cache, claim)));
    }
    if may_be(Kind::Reservation)
        && let Some(reservation) = cache.reservations.get(name)
    {
        return Ok(Some(of_reservation(reservation)));
    }
    if may_be(Kind::Snapshot)
        && let Some(snapshot) = cache.snapshots.get(name)
    {
        let link = Link::from_conditions("bsnap", &snapshot.meta, &snapshot.status.conditions);
        return Ok(Some(vec![link]));
    }
    if may_be(Kind::Move)
        && let Some(object) = cache.moves.get(name)
    {
        return Ok(Some(of_replacement(&object.meta, &object.status)));
    }
    if may_be(Kind::Restore)
        && let Some(object) = cache.restores.get(name)
    {
        return Ok(Some(of_replacement(&object.meta, &object.status)));
    }
    if may_be(Kind::Store) && name.name().parse::<StoreId>().is_ok() {
        let store = connection
            .cache(&[Scope::one(Kind::Store, &Name::of(name.name()))])
            .await?;
        let link = store
            .stores
            .all()
            .map(|it| Link::from_conditions("store", &it.meta, &it.status.conditions))
            .next();
        return Ok(link.map(|link| vec![link]));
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
    let kinds = [Kind::Pod, Kind::BerthVolume, Kind::Pvc, Kind::Reservation];
    let (kind, name) = subject::parse(
        &given,
        &[
            kinds.as_slice(),
            &[
                Kind::Snapshot,
                Kind::Move,
                Kind::Restore,
                Kind::Store,
                Kind::StatefulSet,
            ],
        ]
        .concat(),
    )?;
    let name = Name::new(namespace, name);
    let mut cache = connection
        .cache(&kinds.map(|kind| Scope::within(kind, namespace)))
        .await?;
    for kind in [Kind::Snapshot, Kind::Move, Kind::Restore] {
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
    let links = trace(connection, &cache, kind, &name).await?;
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
    if connection
        .options
        .output
        .data(|| json!({"chain": links, "fix": next.as_ref().map(NextStep::plain)}))?
    {
        return Ok(());
    }
    print_chain(&links);
    for OlderData {
        claim,
        latest,
        is_in_use,
    } in older
    {
        say(if is_in_use {
            let id = &latest.id;
            format!(
                "Older data of {claim} exists. `berth restore {id} --to NAME -n {namespace}` brings it back beside it."
            )
        } else {
            let until = latest.attributes().released_at;
            let until = until.map_or(String::new(), |time| format!(", as it was at {time:.0}"));
            format!("Older data of {claim} exists. `berth restore {claim} -n {namespace}` brings it back{until}.")
        });
    }
    older_data::notes(&cache, &name).into_iter().for_each(say);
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
