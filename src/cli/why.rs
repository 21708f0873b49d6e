//! `berth why`: follows what each object says about itself, from a waiting one to the cause.

use super::connection::Connection;
use super::output::{Colour, clean, emit, paint};
use super::subject;
use crate::api::{Condition, Reason};
use crate::cache::object::{nonempty, text};
use crate::cache::{BerthVolume, Cache, Kind, Meta, Name, Pod, PodPhase, Pvc, Reservation};
use crate::runtime::Scope;
use anyhow::Context;
use serde::Serialize;
use serde_json::json;

#[derive(clap::Args)]
pub struct Arguments {
    /// pod/NAME, bpv/NAME, pvc/NAME or rsv/NAME. A bare name is tried as each, in that order
    #[arg(value_name = "[KIND/]NAME", num_args = 1..=2, required = true)]
    object: Vec<String>,
}

#[derive(Serialize)]
struct Link {
    object: String,
    waits: bool,
    reason: String,
    message: String,
    #[serde(skip)]
    is_being_deleted: bool,
}

impl Link {
    fn new(kind: &str, meta: &Meta, waits: bool, reason: &str, message: &str) -> Self {
        Self {
            object: format!("{kind}/{}", meta.name.name()),
            waits,
            reason: reason.into(),
            message: message.into(),
            is_being_deleted: false,
        }
    }

    fn from_conditions(kind: &str, meta: &Meta, conditions: &[Condition]) -> Self {
        // Trouble that leaves it Ready has a condition of its own.
        let warning = conditions.iter().find(|it| !matches!(it.r#type.as_str(), "Ready" | "Stalled"));
        match Condition::ready(conditions) {
            Some(ready)
                if ready.status == "True"
                    && let Some(warning) = warning =>
            {
                Self::new(kind, meta, true, &warning.reason, &warning.message)
            }
            Some(ready) => Self::new(kind, meta, ready.status != "True", &ready.reason, &ready.message),
            None => Self::new(kind, meta, true, "Unseen", "the controller has not reported on it yet"),
        }
    }

    fn from_annotation(kind: &str, meta: &Meta) -> Option<Self> {
        let (reason, message) = meta.waiting()?;
        Some(Self::new(kind, meta, true, reason, message))
    }
}

type Chain = Vec<Link>;

/// A link, and then the first of its possible causes that waits. A pod that runs can be in trouble too.
fn chain(link: Link, causes: impl IntoIterator<Item = Chain>) -> Chain {
    let cause = causes.into_iter().find(|cause| cause.first().is_some_and(|it| it.waits));
    std::iter::once(link).chain(cause.into_iter().flatten()).collect()
}

fn of_reservation(reservation: &Reservation) -> Chain {
    vec![Link::from_conditions("rsv", &reservation.meta, &reservation.status.conditions)]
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
        return of_deletion("bpv", &volume.meta);
    }
    let link = Link::from_conditions("bpv", &volume.meta, &volume.status.conditions);
    let reservation = cache.reservations.get(volume.meta.name.sibling(&volume.spec.reservation));
    let cause = reservation.filter(|_| link.reason.starts_with("Reservation")).map(of_reservation);
    chain(link, cause)
}

fn of_claim(cache: &Cache, claim: &Pvc) -> Chain {
    if let Some(volume) = cache.volumes.get(&claim.meta.name).filter(|_| claim.made_for.is_some()) {
        return of_volume(cache, volume);
    }
    if claim.meta.deleted.is_some() && claim.meta.has_finalizer() {
        return of_deletion("pvc", &claim.meta);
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
        let (object, message) = (format!("pvc/{}", name.name()), "there is no claim or volume of this name".into());
        vec![Link {
            object,
            waits: true,
            reason: Reason::ClaimMissing.as_str().into(),
            message,
            is_being_deleted: false,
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
        (Some(node), _) if pod.phase != PodPhase::Pending => {
            link(false, &format!("{:?}", pod.phase), &format!("it has started on node {node}"))
        }
        (Some(node), _) => {
            let (reason, message) = last_warning(connection, pod)
                .await?
                .unwrap_or_else(|| ("Starting".into(), format!("node {node} is starting it")));
            link(true, &reason, &message)
        }
        (None, Some(why)) => link(true, "Unschedulable", why),
        (None, None) if pod.gates.is_empty() => link(true, "Pending", "the scheduler has not looked at it yet"),
        (None, None) => link(true, "SchedulingGated", &format!("it waits at the gate {}", pod.gates.join(", "))),
    };
    let reservation = pod
        .reservation()
        .and_then(|name| cache.reservations.get(name))
        .filter(|_| pod.node.is_none())
        .map(of_reservation);
    let claims = pod.claims.iter().filter(|_| pod.phase != PodPhase::Finished);
    let claims = claims.map(|claim| of_name(cache, &pod.meta.name.sibling(claim)));
    Ok(chain(Link::from_annotation("pod", &pod.meta).unwrap_or(own), reservation.into_iter().chain(claims)))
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

/// The command that ends a wait, or that shows what to change.
fn cure(root: &Link, namespace: &str) -> String {
    let opens = |command: &&str| command.starts_with("kubectl uncordon") || command.starts_with("berth uncordon");
    if let Some(quoted) = root.message.split('`').nth(1).filter(opens) {
        return quoted.into();
    }
    let object = &root.object;
    let named =
        |after: &str| root.message.split(after).nth(1).and_then(|rest| rest.split(' ').next()).unwrap_or("NAME");
    let purge = root.message.contains("`berth purge`");
    let command = match root.reason.as_str() {
        _ if root.is_being_deleted => format!("berth restore {}", object.split_once('/').unwrap_or_default().1),
        "AgentUnavailable" => return "berth doctor".into(),
        "RestoreAvailable" => "berth restore".into(),
        "NoRoom" | "ReservationFull" | "QuotaExceeded" | "StoreFull" if purge => {
            "berth volumes --released; berth purge NAME".into()
        }
        "QuotaExceeded" => format!("kubectl edit resourcequota {}", named("ResourceQuota ")),
        "ReservationFull" => format!("kubectl edit rsv {}", named("Reservation ")),
        "ReservationMissing" | "ClaimMissing" => "kubectl apply -f FILE".into(),
        "ClaimTaken" => format!("kubectl delete {}", object.replacen("bpv/", "pvc/", 1)),
        "InUse" if root.message.contains("pods stop: ") => {
            format!("kubectl delete pod {}", named("pods stop: ").trim_end_matches(','))
        }
        "Lost" => format!("kubectl delete {object}"),
        "NoRoom" | "Short" | "Unschedulable" => return "berth status".into(),
        "NoMatchingNode" | "NodeUnavailable" | "WrongNode" => return "kubectl get nodes --show-labels".into(),
        "StoreUnavailable" | "StoreFull" | "StoreReadOnly" | "DiskError" | "RecordDamaged" => {
            return "kubectl get stores -o wide".into();
        }
        "Unseen" | "WaitingForAgents" | "SchedulingGated" | "Rejected" => return "berth doctor".into(),
        "Ambiguous" | "RestoreFailed" | "InvalidSpec" | "OverSize" | "VolumeFull" => format!("kubectl edit {object}"),
        _ => format!("kubectl describe {object}"),
    };
    command.split("; ").map(|command| format!("{command} -n {namespace}")).collect::<Vec<_>>().join("; ")
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let given = arguments.object.join("/");
    let (namespace, kinds) = (&connection.namespace, [Kind::Pod, Kind::BerthVolume, Kind::Pvc, Kind::Reservation]);
    let (kind, name) = subject::parse(&given, &kinds)?;
    let (cache, name) =
        (connection.cache(&kinds.map(|kind| Scope::within(kind, namespace))).await?, Name::new(namespace, name));
    let is = |wanted: Kind| kind.is_none_or(|kind| kind == wanted);
    let links = match cache.pods.get(&name).filter(|_| is(Kind::Pod)) {
        Some(pod) => Some(of_pod(connection, &cache, pod).await?),
        None => (cache.volumes.get(&name).filter(|_| is(Kind::BerthVolume)).map(|it| of_volume(&cache, it)))
            .or_else(|| cache.claims.get(&name).filter(|_| is(Kind::Pvc)).map(|it| of_claim(&cache, it)))
            .or_else(|| cache.reservations.get(&name).filter(|_| is(Kind::Reservation)).map(of_reservation)),
    };
    let links = links.with_context(|| format!("namespace {namespace} has no {given:?}"))?;
    let fix = links.last().filter(|root| root.waits).map(|root| cure(root, namespace));
    if !connection.options.output.data(|| json!({"chain": links, "fix": fix}))? {
        for (depth, link) in links.iter().enumerate() {
            let reason = paint(if link.waits { Colour::Yellow } else { Colour::Green }, &link.reason);
            let lead = match depth.checked_sub(1).and_then(|above| links.get(above)) {
                None => String::new(),
                Some(above) => format!("{}{} ", "  ".repeat(depth), if above.waits { "because" } else { "but" }),
            };
            emit(&format!("{lead}{}: {reason}: {}", link.object, clean(&link.message)));
        }
        emit(&fix.map_or("Nothing here waits for Berth.".into(), |fix| format!("Next: {}", clean(&fix))));
    }
    Ok(())
}
