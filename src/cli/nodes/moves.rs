//! `berth move`. It makes the Move that a manifest would, and follows it. That goes on if the command is interrupted.

use super::{move_plan, switch};
use crate::api::{Cutover, Destination, MoveSpec, MovedSnapshots, Reason, ReplacementPhase, names};
use crate::cache::{Cache, Kind, Move, Name};
use crate::cli::cluster::change::{
    Consent, converge, delete_command, has_name, name_with_time, remark_how_to_call_off,
};
use crate::cli::cluster::connection::{Connection, explain};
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
use std::collections::BTreeSet;

#[derive(clap::Args)]
pub struct Arguments {
    /// Volumes or claims on one node, or rsv/NAME. What shares a pod or a Reservation with them goes too. Another driver's claims switch to Berth
    #[arg(required_unless_present = "from_class", value_name = "VOLUME")]
    names: Vec<String>,
    /// Switch all the claims of another driver's StorageClass, a pod at a time: those of the namespace, or with -A of the cluster
    #[arg(long, value_name = "CLASS", conflicts_with_all = ["names", "name", "to"])]
    from_class: Option<String>,
    /// The Berth StorageClass whose parameters switched claims get [default: berth, or berth-image for Block]
    #[arg(long, value_name = "CLASS")]
    storage_class: Option<String>,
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
        storage_class: arguments.storage_class.clone().unwrap_or_default(),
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

/// A Move that is to be made, or is under way.
struct Wanted {
    name: Name,
    spec: MoveSpec,
    is_under_way: bool,
}

impl Wanted {
    fn new(cache: &Cache, namespace: &str, name: Option<String>, spec: MoveSpec) -> anyhow::Result<Self> {
        let is_same = |it: &&Move| {
            let is_under_way = !it.status.is_over() && it.meta.deleted.is_none();
            is_under_way
                && (&it.spec.volumes, &it.spec.reservation, &it.spec.to) == (&spec.volumes, &spec.reservation, &spec.to)
        };
        if let Some(earlier) = cache.moves.in_namespace(namespace).find(is_same) {
            let name = earlier.meta.name.clone();
            return Ok(Self {
                name,
                spec,
                is_under_way: true,
            });
        }
        let first = spec.volumes.first().unwrap_or(&spec.reservation);
        let name = Name::new(
            namespace,
            &name.unwrap_or_else(|| name_with_time(&format!("{first:.200}"))),
        );
        ensure!(cache.moves.get(&name).is_none(), "there is a Move {name} already");
        Ok(Self {
            name,
            spec,
            is_under_way: false,
        })
    }

    fn following(&self) -> Option<String> {
        self.is_under_way
            .then(|| format!("follow Move {}, which does that already", self.name))
    }
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let options = MoveSpec {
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
        ..MoveSpec::default()
    };
    let Proposal {
        moves,
        mut lines,
        left_out,
        pvs_to_allow,
    } = match &arguments.from_class {
        Some(class) => for_class(connection, class, &options).await?,
        None => for_names(connection, &arguments, options).await?,
    };
    if moves.is_empty() {
        lines.iter().for_each(say);
        ensure!(left_out == 0, "nothing can be switched");
        say("There is nothing to switch.");
        return Ok(());
    }
    if arguments.when_stopped {
        lines.push("keep the copy fresh, and cut over when the pods next stop".into());
    }
    lines.extend(arguments.max_rate.map(|rate| format!("send at most {rate} a second")));
    if arguments.consent.given(&lines)? {
        for pv in &pvs_to_allow {
            let allowed = connection
                .api
                .annotate(Kind::CorePv, pv, names::MAY_SWITCH, "true")
                .await;
            allowed.map_err(|error| explain(error, Kind::CorePv))?;
        }
        follow(connection, &moves).await?;
        ensure!(left_out == 0, "{left_out} could not be switched, as the plan says");
    }
    Ok(())
}

#[derive(Default)]
struct Proposal {
    moves: Vec<Wanted>,
    lines: Vec<String>,
    left_out: usize,
    pvs_to_allow: Vec<Name>,
}

async fn for_names(connection: &Connection, arguments: &Arguments, options: MoveSpec) -> anyhow::Result<Proposal> {
    let (cache, namespace) = (connection.cache_here(KINDS).await?, &connection.namespace);
    let MoveSpec {
        volumes, reservation, ..
    } = what_to_move(&cache, namespace, &arguments.names)?;
    let wanted = Wanted::new(
        &cache,
        namespace,
        arguments.name.clone(),
        MoveSpec {
            volumes,
            reservation,
            ..options
        },
    )?;
    let is_foreign = |name: &String| {
        let claim = cache.claims.get(Name::new(namespace, name));
        claim.is_some_and(|it| it.bound && it.made_for.is_none() && !it.meta.has_finalizer())
    };
    let mut pvs_to_allow: Vec<Name> = Vec::new();
    let lines = if let Some(line) = wanted.following() {
        vec![line]
    } else if !wanted.spec.volumes.iter().any(is_foreign) {
        ensure!(
            arguments.storage_class.is_none(),
            "--storage-class is for another driver's bound claims; a class of store goes in --store-class"
        );
        vec![plan_line(connection, &wanted.name, &wanted.spec, arguments.to.as_deref()).await?]
    } else if let Some(all) = switch::read(connection).await? {
        pvs_to_allow = switch::needing_consent(&all, namespace, &wanted.spec);
        switch::describe(&all, &wanted.name, &wanted.spec).context("nothing was moved")?
    } else {
        vec![switch::outline(namespace, &wanted.spec)]
    };
    Ok(Proposal {
        moves: vec![wanted],
        lines,
        left_out: 0,
        pvs_to_allow,
    })
}

async fn for_class(connection: &Connection, class: &str, options: &MoveSpec) -> anyhow::Result<Proposal> {
    let mut proposal = Proposal::default();
    let groups = switch::of_class(connection, class, &mut proposal.lines).await?;
    let moves = connection
        .cache(&[Scope::within(Kind::Move, connection.within())])
        .await?;
    let all = switch::read(connection).await?;
    for claims in groups {
        let namespace = claims.first().map_or("", Name::namespace);
        let volumes = claims.iter().map(|it| it.name().into()).collect();
        let wanted = Wanted::new(
            &moves,
            namespace,
            None,
            MoveSpec {
                volumes,
                ..options.clone()
            },
        )?;
        let lines = match (wanted.following(), &all) {
            (Some(line), _) => Ok(vec![line]),
            (None, Some(cache)) => switch::describe(cache, &wanted.name, &wanted.spec),
            (None, None) => Ok(vec![switch::outline(namespace, &wanted.spec)]),
        };
        match lines {
            Ok(lines) => {
                let shown = all.iter().filter(|_| !wanted.is_under_way);
                let pvs = shown.flat_map(|cache| switch::needing_consent(cache, namespace, &wanted.spec));
                proposal.pvs_to_allow.extend(pvs);
                proposal.lines.extend(lines);
                proposal.moves.push(wanted);
            }
            Err(why) => {
                proposal.lines.push(format!("LEAVE {}: {why}", some_of(&claims)));
                proposal.left_out += 1;
            }
        }
    }
    if !proposal.moves.is_empty() {
        let turns = "take one pod of a namespace at a time, within its budget, and the next once that is Ready";
        proposal.lines.push(turns.into());
        proposal.lines.push(format!(
            "leave the class {class:?} as it is, so new claims and replicas still get its driver"
        ));
    }
    Ok(proposal)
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

/// How a Move has ended for the command, if it has.
fn outcome(found: &Move) -> Option<Result<String, String>> {
    let (message, short) = (found.status.message(), found.meta.name.name());
    match (found.status.phase?, found.status.reason()) {
        (ReplacementPhase::Done, _) => Some(Ok(format!("Move {short} is done: {}", sentence(message)))),
        (ReplacementPhase::Failed, _) => Some(Err(format!("Move {short} has failed: {message}"))),
        (ReplacementPhase::Waiting, Some(reason)) if !reason.is_brief() && reason != Reason::InUse => {
            Some(Err(format!(
                "Move {short} cannot begin yet, and will as soon as it can, unless you run `{}`: {message}",
                delete_command("move", &found.meta.name)
            )))
        }
        _ => None,
    }
}

async fn follow(connection: &Connection, all: &[Wanted]) -> anyhow::Result<()> {
    let (mut progress, mut failures) = (Progress::new(), Vec::<String>::new());
    let (mut seen, mut ended): (BTreeSet<&Name>, BTreeSet<&Name>) = Default::default();
    let step = |cache: &Cache, plan: &mut Plan| {
        let mut unfinished: Vec<&Move> = Vec::new();
        for Wanted { name, spec, .. } in all {
            if ended.contains(name) {
                continue;
            }
            let end = match cache.moves.get(name) {
                None if seen.contains(name) => Some(Err(format!("Move {name} was deleted meanwhile"))),
                None => {
                    plan.create(Kind::Move, name, BerthObject::new(ObjectMeta::default(), spec));
                    None
                }
                Some(found) => {
                    let changes = changes(spec, &found.spec);
                    if seen.insert(name) && changes != json!({}) {
                        plan.patch(&found.meta, json!({"spec": changes}));
                    }
                    let end = outcome(found);
                    unfinished.extend(end.is_none().then_some(found));
                    end
                }
            };
            let Some(end) = end else { continue };
            ended.insert(name);
            // A bar and a line would run into each other.
            progress = Progress::new();
            end.map_or_else(|why| failures.push(why), say);
        }
        if ended.len() == all.len() {
            return Ok(None);
        }
        let busiest = unfinished
            .iter()
            .min_by_key(|it| it.status.phase == Some(ReplacementPhase::Waiting));
        let Some(found) = busiest.filter(|it| it.status.phase.is_some()) else {
            return Ok(Some("the controller".into()));
        };
        let count = if all.len() > 1 {
            format!(" ({} of {} are over)", ended.len(), all.len())
        } else {
            String::new()
        };
        let wait = progress.patiently(&format!("Move {}{count}: {}", found.meta.name.name(), describe(found)));
        progress.show(&wait, percent(&unfinished));
        Ok(Some(wait))
    };
    let (call_off, within) = match all {
        [only] => (delete_command("move", &only.name), only.name.namespace()),
        _ => ("kubectl delete move NAME".into(), connection.within()),
    };
    remark_how_to_call_off(&call_off);
    let scope = [Scope::within(Kind::Move, within)];
    converge(connection, async || connection.cache(&scope).await, step).await?;
    drop(progress);
    ensure!(failures.is_empty(), "{}", failures.join(". "));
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
