//! `berth move`. It makes the Move that a manifest would, and follows it. That goes on if the command is interrupted.

use super::move_plan;
use crate::api::{Cutover, Destination, MoveSpec, MovedSnapshots, Reason, ReplacementPhase, names};
use crate::cache::{Cache, Kind, Move, Name};
use crate::cli::cluster::change::{
    Consent, converge, delete_command, has_name, name_with_time, remark_how_to_call_off,
};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::subject;
use crate::cli::output::progress::Progress;
use crate::cli::output::{about, say, sentence};
use crate::domain::moves::group::Group;
use crate::runtime::objects::BerthObject;
use crate::runtime::{ApiError, Plan, Scope, difference};
use crate::types::{Bytes, Delay, StoreId, some_of};
use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Arguments {
    /// Volumes or claims on one node, or rsv/NAME. What shares a pod or a Reservation with them goes too
    #[arg(required = true, value_name = "VOLUME")]
    names: Vec<String>,
    /// A node's name or a store's ID [default: any other store that fits]
    #[arg(long, value_name = "NODE|STORE")]
    to: Option<String>,
    /// The class of store to go to
    #[arg(long, value_name = "CLASS")]
    store_class: Option<String>,
    /// Evict no pod: keep the copy fresh, and cut over when the pods next stop
    #[arg(long)]
    when_stopped: bool,
    /// The most to send each second while the pods run, such as 100Mi
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    max_rate: Option<Bytes>,
    /// Leave the volumes' snapshots where they are
    #[arg(long)]
    leave_snapshots: bool,
    /// The Move's name [default: the first volume's, with the time]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

fn rate(text: &str) -> Result<Bytes, String> {
    let rate = text.trim_end_matches("/s").trim_end_matches('B').parse().ok();
    rate.filter(|rate| *rate >= MoveSpec::SLOWEST_RATE)
        .ok_or_else(|| format!("write a size from {}, such as 100Mi", MoveSpec::SLOWEST_RATE))
}

const KINDS: &[Kind] = &[Kind::Move, Kind::BerthVolume, Kind::Pvc, Kind::Reservation];

fn what_to_move(cache: &Cache, namespace: &str, given: &[String]) -> anyhow::Result<MoveSpec> {
    let mut spec = MoveSpec::default();
    for text in given.iter().flat_map(|list| list.split(',')) {
        let (kind, bare) = subject::parse(text, &[Kind::BerthVolume, Kind::Pvc, Kind::Reservation])?;
        let name = Name::new(namespace, bare);
        if kind != Some(Kind::Reservation) && has_name(cache, &name) {
            spec.volumes
                .extend((!spec.volumes.iter().any(|known| known == bare)).then(|| bare.to_owned()));
        } else if kind.is_none_or(|kind| kind == Kind::Reservation) && cache.reservations.get(&name).is_some() {
            ensure!(spec.reservation.is_empty(), "a Move takes one Reservation");
            spec.reservation = bare.into();
        } else {
            bail!(
                "namespace {namespace} has no {text:?} among its volumes, claims and Reservations; `berth volumes -A` lists them"
            );
        }
    }
    ensure!(
        spec.volumes.is_empty() || spec.reservation.is_empty(),
        "give volumes or a Reservation; a Reservation takes its volumes along"
    );
    Ok(spec)
}

/// A node's hostname label may differ from its name, and a tenant may not be allowed to look.
async fn destination(connection: &Connection, arguments: &Arguments) -> anyhow::Result<Destination> {
    let mut destination = Destination {
        store_class: arguments.store_class.clone().unwrap_or_default(),
        ..Destination::default()
    };
    let Some(to) = arguments.to.as_deref().map(subject::place) else {
        return Ok(destination);
    };
    if to.parse::<StoreId>().is_ok() {
        destination.store = to.into();
        return Ok(destination);
    }
    let mut hostname = to.to_owned();
    if connection.may("list", Kind::Node, "").await {
        let cache = connection.cache(&[Scope::all(Kind::Node)]).await?;
        let node = cache.nodes.get(to).with_context(|| {
            format!(
                "there is no node or store {to:?}; `kubectl get stores` lists both, and a class goes in --store-class"
            )
        })?;
        hostname = node.meta.label(names::HOSTNAME).unwrap_or(to).into();
    }
    destination.node_selector = [(names::HOSTNAME, hostname.as_str())].into_iter().collect();
    Ok(destination)
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let cache = connection.cache_here(KINDS).await?;
    let spec = MoveSpec {
        to: destination(connection, &arguments).await?,
        cutover: if arguments.when_stopped {
            Cutover::WhenStopped
        } else {
            Cutover::Evict
        },
        max_rate: json!(arguments.max_rate),
        snapshots: if arguments.leave_snapshots {
            MovedSnapshots::Stay
        } else {
            MovedSnapshots::Follow
        },
        ..what_to_move(&cache, &connection.namespace, &arguments.names)?
    };
    let is_same = |it: &&Move| {
        (&it.spec.volumes, &it.spec.reservation, &it.spec.to) == (&spec.volumes, &spec.reservation, &spec.to)
    };
    let mut unfinished = cache
        .moves
        .all()
        .filter(|it| !it.status.is_over() && it.meta.deleted.is_none());
    let (name, line) = if let Some(earlier) = unfinished.find(is_same) {
        let name = &earlier.meta.name;
        (name.clone(), format!("follow Move {name}, which does that already"))
    } else {
        let first = spec.volumes.first().unwrap_or(&spec.reservation);
        let by_time = || name_with_time(&format!("{first:.200}"));
        let name = Name::new(&connection.namespace, &arguments.name.unwrap_or_else(by_time));
        ensure!(cache.moves.get(&name).is_none(), "there is a Move {name} already");
        let line = plan_line(connection, &name, &spec, arguments.to.as_deref()).await?;
        (name, line)
    };
    let mut lines = vec![line];
    if arguments.when_stopped {
        lines.push("keep the copy fresh, and cut over when the pods next stop".into());
    }
    lines.extend(arguments.max_rate.map(|rate| format!("send at most {rate} a second")));
    if arguments.consent.given(&lines)? {
        follow(connection, &name, &spec).await?;
    }
    Ok(())
}

/// A tenant cannot see the stores, and so gets only the outline.
async fn plan_line(connection: &Connection, name: &Name, spec: &MoveSpec, to: Option<&str>) -> anyhow::Result<String> {
    let evicts = spec.cutover == Cutover::Evict;
    match move_plan::read(connection).await {
        Ok(cache) => {
            let group = Group::of(&cache, name.namespace(), spec)
                .map_err(|why| anyhow!("nothing was moved: {}", why.message))?;
            return Ok(move_plan::describe(&cache, name, &group, &spec.to, evicts));
        }
        Err(error) if matches!(error.downcast_ref(), Some(ApiError::Forbidden(_))) => {}
        Err(error) => return Err(error),
    }
    let what = if spec.volumes.is_empty() {
        format!("Reservation {}", spec.reservation)
    } else {
        some_of(&spec.volumes)
    };
    let pods = if evicts { "; evict their pods" } else { "" };
    Ok(format!(
        "move {what} to {}, with all that shares a pod or a Reservation{pods}",
        to.unwrap_or("another store")
    ))
}

/// What was asked of a Move that is there already. A flag that is left out changes nothing.
fn changes(spec: &MoveSpec, found: &MoveSpec) -> Value {
    let mut wanted = found.clone();
    if spec.cutover != Cutover::default() {
        wanted.cutover = spec.cutover;
    }
    if !spec.max_rate.is_null() {
        wanted.max_rate = spec.max_rate.clone();
    }
    difference(&json!(found), &json!(wanted))
}

async fn follow(connection: &Connection, name: &Name, spec: &MoveSpec) -> anyhow::Result<()> {
    let (mut progress, mut was_made, mut outcome) = (Progress::new(), false, String::new());
    let call_off = delete_command("move", name);
    let step = |cache: &Cache, plan: &mut Plan| {
        let Some(found) = cache.moves.get(name) else {
            ensure!(!was_made, "Move {name} was deleted meanwhile");
            plan.create(Kind::Move, name, BerthObject::new(ObjectMeta::default(), spec));
            return Ok(Some(format!("Move {name} to be made")));
        };
        if !std::mem::replace(&mut was_made, true) {
            remark_how_to_call_off(&call_off);
            let changes = changes(spec, &found.spec);
            if changes != json!({}) {
                plan.patch(&found.meta, json!({"spec": changes}));
            }
        }
        let (message, short) = (found.status.message(), name.name());
        match (found.status.phase, found.status.reason()) {
            (None, _) => return Ok(Some("the controller".into())),
            (Some(ReplacementPhase::Done), _) => {
                outcome = format!("Move {short} is done: {}", sentence(message));
                return Ok(None);
            }
            (Some(ReplacementPhase::Failed), _) => bail!("Move {short} has failed: {message}"),
            (Some(ReplacementPhase::Waiting), Some(reason)) if !reason.is_brief() && reason != Reason::InUse => {
                bail!(
                    "Move {short} cannot begin yet, and will as soon as it can, unless you run `{call_off}`: {message}"
                )
            }
            _ => {}
        }
        let wait = progress.patiently(&format!("Move {short}: {}", describe(found)));
        progress.show(&wait, percent(&[found]));
        Ok(Some(wait))
    };
    converge(connection, async || connection.cache_here(KINDS).await, step).await?;
    drop(progress);
    say(outcome);
    Ok(())
}

/// How it stands, with its rate and the time that is left while it copies.
pub fn describe(object: &Move) -> String {
    let (message, status) = (object.status.message(), &object.status);
    match (status.rate, status.left) {
        (Some(rate), Some(left)) if object.status.reason() == Some(Reason::Copying) && rate > Bytes::ZERO => {
            format!(
                "{message}, {} a second, about {} left",
                about(rate),
                Delay::Seconds(left.get().div_ceil(rate.get()))
            )
        }
        _ => message.into(),
    }
}

/// How far those that copy have come together.
pub fn percent(moves: &[&Move]) -> Option<u8> {
    let (mut copied, mut left) = (Bytes::ZERO, Bytes::ZERO);
    for object in moves.iter().filter(|it| it.status.reason() == Some(Reason::Copying)) {
        copied += object.status.copied.unwrap_or_default();
        left += object.status.left.unwrap_or_default();
    }
    copied
        .get()
        .saturating_mul(100)
        .checked_div((copied + left).get())
        .map(|percent| percent as u8)
}
