//! `berth restore`: finds the data that a user means, vouches for it on behalf of its namespace, and makes Restores.

use super::follow;
use super::follow::{Blocked, Wanted};
use super::selection::{Selection, describe};
use super::snapshot_restore::SnapshotRestoration;
use crate::api::{Cutover, OnRecreate, Phase, RestoreSpec, Stage};
use crate::cache::{By, Cache, Kind, Meta, Name, StoredVolume};
use crate::cli::cluster::change::{Consent, converge, has_name};
use crate::cli::cluster::connection::{Connection, ensure_loaded};
use crate::cli::cluster::{subject, tenant};
use crate::cli::diagnose::list::data_table;
use crate::cli::output::{remark, say};
use crate::domain::data::consumers;
use crate::domain::data::lifecycle::{self, Ownership};
use crate::domain::request::{self, DEFAULT_KEEP_FOR};
use crate::domain::{replacements, resolution};
use crate::runtime::{Plan, Scope};
use crate::types::{Delay, OwnerKind, VolumeId, some_of};
use anyhow::ensure;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Only data that lost its owner within this time, such as 2h, or after this one, such as 2026-03-01T12:00:00Z
    #[arg(long, value_name = "DURATION|TIME", value_parser = since)]
    since: Option<Timestamp>,
    /// Restore one piece of data under another name. After `restore`, --as NAME means this too
    #[arg(long = "to", value_name = "NAME")]
    rename: Option<String>,
    /// Give the named volumes new, empty data, as after their disk has died
    #[arg(long, requires = "names", conflicts_with_all = ["since", "rename"])]
    empty: bool,
    #[command(flatten)]
    consent: Consent,
}

/// `restore --as NAME` has always named the new volume, and kubectl's `--as` names a user. It is the user if it stands
/// before the command, if no volume could have that name, or if another flag makes it plain. Otherwise it becomes `--to`.
///
/// `words` are those after `restore`.
pub fn respell_new_name(words: &mut [OsString]) {
    let flag = |word: &OsString| word.to_string_lossy().split('=').next().unwrap_or_default().to_owned();
    if words
        .iter()
        .any(|word| ["--to", "--as-group", "--as-uid"].contains(&flag(word).as_str()))
    {
        return;
    }
    let Some(at) = words.iter().position(|word| flag(word) == "--as") else {
        return;
    };
    let word = words[at].to_string_lossy().into_owned();
    let next = words.get(at + 1).map(|next| next.to_string_lossy()).unwrap_or_default();
    if !word.strip_prefix("--as=").unwrap_or(&next).contains([':', '@']) {
        words[at] = word.replacen("--as", "--to", 1).into();
    }
}

fn since(text: &str) -> Result<Timestamp, String> {
    match text.parse() {
        Ok(Delay::Seconds(seconds)) => {
            Ok(Timestamp::from_second(Timestamp::now().as_second() - seconds as i64).unwrap_or(Timestamp::MIN))
        }
        _ => text
            .parse()
            .map_err(|_| "write a duration such as 2h or 3d, or a time such as 2026-03-01T12:00:00Z".into()),
    }
}

/// The most volumes that one Restore can have.
const MOST_VOLUMES: usize = 16;

/// When the data lost its owner, or began to. Data whose owner is staying has no such time, unless it is fenced for good.
fn lost_owner_at(cache: &Cache, data: &StoredVolume) -> Option<Timestamp> {
    match data.status.phase {
        Phase::Incoming | Phase::Erasing | Phase::Lost => None,
        Phase::Live if data.fence().is_some() && !data.stage().is_some_and(Stage::is_under_way) => {
            Some(data.meta.created)
        }
        Phase::Live => resolution::owner_of(cache, data)?.deleted,
        Phase::Released | Phase::Orphaned => {
            let since = data.attributes().released_at.or(data.status.not_before);
            Some(since.unwrap_or(data.meta.created))
        }
    }
}

/// How exactly the user said which data they mean. The more exactly, the more it may displace.
#[derive(Clone, Copy, PartialEq)]
enum Asked {
    InBulk,
    ByName,
    ById,
}

/// Why a name gets no data.
enum Skip {
    /// Only the user can tell which piece is meant.
    Unclear(String),
    Blocked(String),
}

/// What the user's words come to.
#[derive(Default)]
struct Choice<'c> {
    volumes: Vec<(Name, &'c StoredVolume)>,
    snapshots: Vec<SnapshotRestoration>,
    lines: Vec<String>,
    skipped: usize,
    unclear: usize,
}

async fn read(connection: &Connection, selection: &Selection) -> anyhow::Result<Cache> {
    let kinds = [Kind::BerthVolume, Kind::Pvc, Kind::Snapshot, Kind::Restore];
    if tenant::is_needed(connection, "patch").await {
        return tenant::cache(
            connection,
            selection.within(connection),
            &[&kinds[..], &[Kind::Pod]].concat(),
        )
        .await;
    }
    let everywhere = [
        &kinds[..],
        &[Kind::StoredVolume, Kind::Namespace, Kind::Class, Kind::CorePv],
    ]
    .concat();
    let scopes: Vec<Scope> = everywhere.into_iter().map(Scope::all).collect();
    let mut cache = connection.cache_with_stores(&scopes).await?;
    // A restore in bulk replaces no data, and so stops no pod.
    let pieces = if selection.names.is_empty() {
        Vec::new()
    } else {
        selection.matching(connection, &cache)?
    };
    let namespaces: BTreeSet<String> = pieces
        .iter()
        .map(|data| data.attributes().owner.namespace.clone())
        .collect();
    for namespace in namespaces {
        connection
            .load(&mut cache, &Scope::within(Kind::Pod, &namespace))
            .await?;
    }
    Ok(cache)
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    if arguments.empty {
        return start_afresh(connection, &arguments).await;
    }
    let cache = read(connection, &arguments.selection).await?;
    let choice = choose_all(connection, &cache, &arguments)?;
    ensure_loaded(&cache)?;
    let is_in_bulk = arguments.selection.names.is_empty();
    let has_work = !choice.lines.is_empty();
    if has_work && arguments.consent.given(&choice.lines)? {
        vouch(connection, &cache, &choice).await?;
        follow::carry_out(connection, &restores(&cache, &choice, is_in_bulk), Blocked::CallOff).await?;
        choice
            .volumes
            .iter()
            .for_each(|(name, data)| say(format!("{name} has {}.", data.id)));
        for snapshot in &choice.snapshots {
            snapshot.run(connection).await?;
            say(format!("Snapshot {} is back.", snapshot.name));
        }
    }
    let Choice { skipped, unclear, .. } = choice;
    ensure!(
        unclear == 0,
        "to say which data you mean, give its ID: berth restore VOLUME-ID"
    );
    if has_work {
        ensure!(
            skipped == 0 || is_in_bulk,
            "{skipped} of those that you named could not be restored"
        );
        return Ok(());
    }
    ensure!(
        skipped == 0 && is_in_bulk,
        "nothing can be restored; `berth volumes --released` lists the data that has no owner"
    );
    let namespace = cache.namespaces.get(arguments.selection.within(connection));
    ensure!(
        namespace.is_none_or(|namespace| namespace.meta.deleted.is_none()),
        "the namespace is still being deleted; try again when it is gone"
    );
    say("There is nothing to restore.");
    Ok(())
}

async fn start_afresh(connection: &Connection, arguments: &Arguments) -> anyhow::Result<()> {
    let namespace = &connection.namespace;
    let kinds = [Kind::BerthVolume, Kind::Pvc, Kind::Pod, Kind::Restore];
    let cache = connection
        .cache(&kinds.map(|kind| Scope::within(kind, namespace)))
        .await?;
    let mut spec = RestoreSpec::default();
    spec.from.empty = true;
    let (mut claims, mut lines) = (Vec::new(), Vec::new());
    for given in &arguments.selection.names {
        let name = Name::new(namespace, subject::parse(given, &[Kind::BerthVolume, Kind::Pvc])?.1);
        ensure!(has_name(&cache, &name), "there is no volume or claim {name}");
        lines.push(format!(
            "give {name} new, EMPTY data, and keep any that it has for at least {DEFAULT_KEEP_FOR}"
        ));
        spec.volumes.push(name.name().into());
        claims.push(name);
    }
    lines.extend(follow::pod_lines(&cache, &claims, spec.cutover));
    if arguments.consent.given(&lines)? {
        follow::carry_out(
            connection,
            &[Wanted::new(&cache, namespace, "empty", spec)],
            Blocked::CallOff,
        )
        .await?;
        say(format!("Started afresh: {}.", some_of(claims)));
    }
    Ok(())
}

fn choose_all<'c>(connection: &Connection, cache: &'c Cache, arguments: &Arguments) -> anyhow::Result<Choice<'c>> {
    let Arguments {
        selection,
        since,
        rename,
        ..
    } = arguments;
    let mut by_name: BTreeMap<Name, Vec<&StoredVolume>> = BTreeMap::new();
    let mut by_snapshot = by_name.clone();
    for data in selection.matching(connection, cache)? {
        let is_meant = !selection.names.is_empty() || !data.is_superseded() && data.fence().is_none();
        if is_meant && lost_owner_at(cache, data).is_some_and(|time| Some(time) >= *since) {
            let group = if data.attributes().is_snapshot() {
                &mut by_snapshot
            } else {
                &mut by_name
            };
            group.entry(data.owner_name()).or_default().push(data);
        }
    }
    ensure!(
        rename.is_none() || by_name.len() <= 1,
        "--to takes one volume, and {} match",
        by_name.len()
    );
    ensure!(
        rename.is_none() || by_snapshot.is_empty(),
        "--to takes a volume, and a snapshot keeps its name"
    );

    let mut choice = Choice::default();
    for (old_name, mut pieces) in by_name {
        pieces.sort_by_key(|data| data.made_at());
        let name = rename.as_ref().map_or(old_name.clone(), |new| old_name.sibling(new));
        let is_named = |data: &&StoredVolume| selection.names.iter().any(|given| given.ends_with(data.id.as_str()));
        let asked = match selection.names.as_slice() {
            [] => Asked::InBulk,
            _ if pieces.iter().all(is_named) => Asked::ById,
            _ => Asked::ByName,
        };
        match choose(cache, &name, &pieces, asked) {
            Ok((data, displaced)) => {
                choice.lines.extend(plan_lines(cache, &name, data, displaced));
                choice.volumes.push((name, data));
            }
            Err(Skip::Blocked(why)) => {
                remark(format!("skipping {old_name}: {why}"));
                choice.skipped += 1;
            }
            Err(Skip::Unclear(why)) => {
                remark(format!("skipping {old_name}: {why}"));
                data_table(&pieces).lines().for_each(|line| remark(format!("  {line}")));
                choice.unclear += 1;
            }
        }
    }
    if rename.is_none() {
        choice.lines.extend(half_undone(cache, &choice.volumes));
    }
    for (name, pieces) in by_snapshot {
        match SnapshotRestoration::choose(cache, &pieces) {
            Ok(snapshot) => {
                choice.lines.push(format!(
                    "make the Snapshot {name} again, with {}",
                    some_of(&snapshot.ids)
                ));
                choice.snapshots.push(snapshot);
            }
            Err(why) => {
                remark(format!("skipping Snapshot {name}: {why}"));
                choice.skipped += 1;
            }
        }
    }
    Ok(choice)
}

/// Volumes that were named together get their data together. In bulk, none holds another up.
fn restores(cache: &Cache, choice: &Choice, is_in_bulk: bool) -> Vec<Wanted> {
    let by_namespace = choice
        .volumes
        .chunk_by(|(one, _), (other, _)| one.namespace() == other.namespace());
    let groups = by_namespace.flat_map(|all| all.chunks(if is_in_bulk { 1 } else { MOST_VOLUMES }));
    let restore = |group: &[(Name, &StoredVolume)]| {
        let (first, _) = group.first()?;
        let ids: Vec<&str> = group.iter().map(|(_, data)| data.id.as_str()).collect();
        let mut spec = RestoreSpec::default();
        spec.from.data = ids.join(",");
        spec.volumes = group.iter().map(|(name, _)| name.name().into()).collect();
        Some(Wanted::new(cache, first.namespace(), first.name(), spec))
    };
    groups.filter_map(restore).collect()
}

/// Makes any namespace that is gone, and says that the data of an earlier one of its name is this one's. Only an admin
/// is shown such data.
async fn vouch(connection: &Connection, before: &Cache, choice: &Choice<'_>) -> anyhow::Result<()> {
    let of_snapshots = choice.snapshots.iter().flat_map(|snapshot| &snapshot.ids);
    let ids = choice.volumes.iter().map(|(_, data)| &data.id).chain(of_snapshots);
    let is_foreign = |id: &&VolumeId| {
        before
            .stored_volumes
            .get(id.as_str())
            .is_some_and(|it| resolution::is_foreign(before, it))
    };
    let foreign: Vec<&VolumeId> = ids.filter(is_foreign).collect();
    if foreign.is_empty() {
        return Ok(());
    }
    let step = |cache: &Cache, plan: &mut Plan| {
        let mut missing: BTreeSet<&str> = BTreeSet::new();
        for data in foreign.iter().filter_map(|id| cache.stored_volumes.get(id.as_str())) {
            let name = &data.attributes().owner.namespace;
            match cache.namespaces.get(name) {
                Some(namespace) => {
                    plan.edit(data, |spec, _| {
                        spec.attributes.owner.namespace_uid.clone_from(&namespace.meta.uid)
                    });
                }
                None if missing.insert(name) => plan.create(Kind::Namespace, &Name::of(name), v1::Namespace::default()),
                None => {}
            }
        }
        Ok(None)
    };
    let scopes = [Kind::StoredVolume, Kind::Namespace].map(Scope::all);
    converge(connection, async || connection.cache(&scopes).await, step).await
}

/// The piece that a name should get, and the volume or claim that must make way for it.
fn choose<'c>(
    cache: &'c Cache,
    name: &Name,
    pieces: &[&'c StoredVolume],
    asked: Asked,
) -> Result<(&'c StoredVolume, Option<&'c Meta>), Skip> {
    if cache
        .namespaces
        .get(name.namespace())
        .is_some_and(|it| it.meta.deleted.is_some())
    {
        return Err(Skip::Blocked(
            "its namespace is still being deleted; try again when that is gone".into(),
        ));
    }
    let piece = only_candidate(cache, pieces, asked);
    let owner = request::holder_of(cache, name);
    let in_the_way = owner.filter(|owner| is_in_the_way(cache, owner, piece));
    let is_own_name = pieces.iter().all(|data| data.owner_name() == *name);
    let is_foreign_claim = cache
        .claims
        .get(name)
        .is_some_and(|it| request::is_foreign_claim(cache, it));
    if is_foreign_claim || in_the_way.is_some() && (asked == Asked::InBulk || !is_own_name) {
        let id = piece.map_or("VOLUME-ID", |data| data.id.as_str());
        let cure = match is_own_name && !is_foreign_claim {
            true => format!("`berth restore {id}` replaces it, and `--to NAME` restores beside it"),
            false => format!("`berth restore {id} --to NAME` restores under another name"),
        };
        return Err(Skip::Blocked(format!("{name} exists, with other data; {cure}")));
    }
    let data = piece.ok_or_else(|| Skip::Unclear("several pieces of data have had this name".into()))?;
    if data.status.phase == Phase::Live && !is_own_name {
        return Err(Skip::Blocked(
            "its pods still run; stop them first, or restore it under its own name".into(),
        ));
    }
    let has_other_data = |owner: &Meta| resolution::owned(cache, owner).any(|own| own.id != data.id && own.exists());
    if in_the_way.is_some_and(has_other_data)
        && let Some(why) = tenant::why_unavailable(cache, data)
    {
        return Err(Skip::Blocked(format!(
            "{name} keeps its data, since no pod could mount {}: {why}",
            data.id
        )));
    }
    // After a restore, the data that made way is what a second run would find.
    let mut present = in_the_way.into_iter().flat_map(|owner| resolution::owned(cache, owner));
    if asked != Asked::ById && present.any(|present| present.made_at() < data.made_at()) {
        return Err(Skip::Unclear(format!(
            "{name} has data that is older than the piece that it could get"
        )));
    }
    Ok((data, in_the_way))
}

/// The piece that the user can only have meant, if there is one.
fn only_candidate<'c>(cache: &Cache, pieces: &[&'c StoredVolume], asked: Asked) -> Option<&'c StoredVolume> {
    let only = |is_meant: &dyn Fn(&StoredVolume) -> bool| {
        let meant: Vec<&StoredVolume> = pieces.iter().copied().filter(|data| is_meant(data)).collect();
        if let [only] = meant[..] { Some(only) } else { None }
    };
    if let [only] = pieces {
        return Some(only);
    }
    let begun = only(&|data| replacements::restore_of(cache, data).is_some());
    match asked {
        Asked::ById => None,
        Asked::ByName => begun,
        // When a whole cluster or namespace is brought back, data that nobody gave up is what was in use.
        Asked::InBulk => begun.or(only(&|data| {
            !data.is_released() && lifecycle::ownership(data) == Ownership::Owned
        })),
    }
}

/// Whether a volume or claim cannot take a piece of data as it is.
fn is_in_the_way(cache: &Cache, owner: &Meta, piece: Option<&StoredVolume>) -> bool {
    let has_other = resolution::owned(cache, owner).any(|own| piece.is_none_or(|piece| own.id != piece.id));
    let is_bound = cache
        .claims
        .get(&owner.name)
        .is_some_and(|claim| claim.volume_name.is_some());
    let has_lost_its_own = is_bound && piece.is_some_and(|piece| piece.is_released());
    let refuses = cache
        .volumes
        .get(&owner.name)
        .zip(piece)
        .is_some_and(|(volume, piece)| {
            volume.spec.on_recreate == OnRecreate::Empty
                && piece.is_released()
                && volume.spec.restore_from != piece.id.as_str()
        });
    owner.deleted.is_some() || has_other || has_lost_its_own || refuses
}

fn plan_lines(cache: &Cache, name: &Name, data: &StoredVolume, displaced: Option<&Meta>) -> Vec<String> {
    let namespace = cache.namespaces.get(name.namespace());
    let note = match namespace.map(|it| it.meta.uid == data.attributes().owner.namespace_uid) {
        None => ", making its namespace",
        Some(false) => ", though it is from an earlier namespace of that name",
        Some(true) => "",
    };
    let mut lines = vec![format!("restore {} as {name}{note}", describe(data))];
    if let Some(target) = data.fence() {
        lines.push(format!(
            "do without all that pods have written to {target}. Make sure that no node has that mounted"
        ));
    }
    let is_made_again = cache
        .volumes
        .get(name)
        .is_none_or(|volume| volume.meta.deleted.is_some());
    if is_made_again && data.attributes().owner.kind == OwnerKind::PersistentVolume {
        lines.push(
            "note: any readableFrom, snapshot schedule and selectors come back when you apply its manifest".into(),
        );
    }
    let Some(owner) = displaced else { return lines };
    for other in resolution::owned(cache, owner).filter(|other| other.id != data.id) {
        lines.push(format!(
            "release its present data {}, and keep that for at least {DEFAULT_KEEP_FOR}",
            other.id
        ));
    }
    lines.extend(left_on_other_nodes(cache, name, data));
    lines.extend(follow::pod_lines(cache, std::slice::from_ref(name), Cutover::Evict));
    if let Some(pods) = cache
        .volumes
        .get(name)
        .and_then(|volume| consumers::of_other_namespaces(volume))
    {
        lines.push(format!(
            "note: these pods of other namespaces read it, and must stop too: {pods}"
        ));
    }
    lines
}

/// The volumes that got their data together are usually one database's.
fn half_undone(cache: &Cache, chosen: &[(Name, &StoredVolume)]) -> BTreeSet<String> {
    let is_chosen = |id: &VolumeId| chosen.iter().any(|(_, data)| data.id == *id);
    let restores = cache
        .restores
        .all()
        .filter(|it| it.status.replaced.iter().any(is_chosen));
    let others = restores
        .flat_map(|it| &it.status.replaced)
        .filter_map(|id| cache.stored_volumes.get(id.as_str()));
    let note = |other: &StoredVolume| {
        let (name, id) = (other.owner_name(), &other.id);
        format!("note: {name} got other data together with it, and is NOT restored; to keep them in step, add {id}")
    };
    others
        .filter(|other| other.is_superseded() && !is_chosen(&other.id))
        .map(note)
        .collect()
}

/// A pod can run only where all its volumes are.
fn left_on_other_nodes(cache: &Cache, name: &Name, data: &StoredVolume) -> BTreeSet<String> {
    let others = consumers::pods_of(cache, name)
        .flat_map(|pod| &pod.claims)
        .filter(|claim| *claim != name.name());
    let others = others.flat_map(|claim| cache.stored_volumes.by(By::Claim, name.sibling(claim).as_str()));
    let elsewhere = others.filter(|other| other.status.phase == Phase::Live && other.status.node != data.status.node);
    let warning = |other: &StoredVolume| {
        format!(
            "note: its pod also uses {}, which is on {}, so the pod cannot run until that is restored too",
            other.owner_name(),
            other.status.node
        )
    };
    elsewhere.map(warning).collect()
}
