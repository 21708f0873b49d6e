//! `berth restore`: vouches for data on behalf of its namespace, and makes its volume or claim again.

use super::change::{Consent, Selection, converge, describe, waiting_for};
use super::connection::{Connection, ensure_loaded};
use super::list::data_table;
use super::output::{remark, say};
use super::restoration::{Restoration, holder_of_name, pods_using, readers};
use super::snapshot_restore::SnapshotRestoration;
use super::{quota_check, reopen, tenant};
use crate::api::{OnRecreate, Phase};
use crate::cache::{By, Cache, Kind, Meta, Name, StoredVolume};
use crate::domain::lifecycle::{self, Ownership};
use crate::domain::request::{self, DEFAULT_KEEP_FOR};
use crate::domain::resolution;
use crate::runtime::{Plan, Scope};
use crate::types::{Delay, OwnerKind, VolumeId, some_of};
use anyhow::ensure;
use jiff::Timestamp;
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

/// When the data lost its owner, or began to. Data whose owner is staying has no such time.
fn lost_owner_at(cache: &Cache, data: &StoredVolume) -> Option<Timestamp> {
    if data.status.phase == Phase::Live {
        return resolution::owner_of(cache, data)?.deleted;
    }
    Some(
        data.attributes()
            .released_at
            .or(data.status.not_before)
            .unwrap_or(data.meta.created),
    )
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

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        selection,
        since,
        rename,
        consent,
    } = arguments;
    let mut scopes = [
        Kind::StoredVolume,
        Kind::Namespace,
        Kind::BerthVolume,
        Kind::Pvc,
        Kind::Class,
        Kind::Snapshot,
    ]
    .map(Scope::all)
    .to_vec();
    let is_tenant = tenant::is_needed(connection, "patch").await;
    let read = async |scopes: &[Scope]| {
        if is_tenant {
            let kinds = [Kind::BerthVolume, Kind::Pvc, Kind::Snapshot, Kind::Pod];
            return tenant::cache(connection, selection.within(connection), &kinds).await;
        }
        connection.cache_with_stores(scopes).await
    };
    let mut cache = read(&scopes).await?;
    connection.load_if_allowed(&mut cache, Kind::CorePv).await;
    if !selection.names.is_empty() && !is_tenant {
        let pieces = selection.matching(connection, &cache)?;
        if let ([data], [given]) = (pieces.as_slice(), selection.names.as_slice())
            && given.ends_with(data.id.as_str())
            && rename.is_none()
            && reopen::applies(data)
        {
            return reopen::run(connection, &cache, data, &consent).await;
        }
        let namespaces: BTreeSet<String> = pieces
            .iter()
            .map(|data| data.attributes().owner.namespace.clone())
            .collect();
        for scope in namespaces.iter().map(|namespace| Scope::within(Kind::Pod, namespace)) {
            connection.load(&mut cache, &scope).await?;
            scopes.push(scope);
        }
    }
    let mut by_name: BTreeMap<Name, Vec<&StoredVolume>> = BTreeMap::new();
    let mut by_snapshot = by_name.clone();
    for data in selection
        .matching(connection, &cache)?
        .into_iter()
        .filter(|data| data.exists() && (!selection.names.is_empty() || !data.is_left_behind()))
    {
        if lost_owner_at(&cache, data).is_some_and(|time| since.is_none_or(|since| time >= since)) {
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

    let (mut chosen, mut lines, mut skipped, mut unclear) = (Vec::new(), Vec::new(), 0, 0);
    for (old_name, mut pieces) in by_name {
        pieces.sort_by_key(|data| data.made_at());
        let name = rename.as_ref().map_or(old_name.clone(), |new| old_name.sibling(new));
        let is_named = |data: &&StoredVolume| selection.names.iter().any(|given| given.ends_with(data.id.as_str()));
        let asked = match selection.names.as_slice() {
            [] => Asked::InBulk,
            _ if pieces.iter().all(is_named) => Asked::ById,
            _ => Asked::ByName,
        };
        match choose(&cache, &name, &pieces, asked) {
            Ok((data, displaced)) => {
                if displaced.is_some()
                    && let Some(why) = quota_check::obstacle(connection, &cache, &name, data).await?
                {
                    remark(format!("skipping {old_name}: {why}"));
                    skipped += 1;
                    continue;
                }
                lines.extend(plan_lines(&cache, &name, data, displaced));
                chosen.push(Restoration {
                    id: data.id.clone(),
                    name,
                    displaces: displaced.map(|it| it.uid.clone()),
                });
            }
            Err(Skip::Blocked(why)) => {
                remark(format!("skipping {old_name}: {why}"));
                skipped += 1;
            }
            Err(Skip::Unclear(why)) => {
                remark(format!("skipping {old_name}: {why}"));
                data_table(&pieces).lines().for_each(|line| remark(format!("  {line}")));
                unclear += 1;
            }
        }
    }
    if rename.is_none() {
        lines.extend(half_undone(&cache, &chosen));
    }
    ensure!(
        rename.is_none() || by_snapshot.is_empty(),
        "--to takes a volume, and a snapshot keeps its name"
    );
    let mut snapshots = Vec::new();
    for (name, pieces) in by_snapshot {
        match SnapshotRestoration::choose(&cache, &pieces) {
            Ok(restoration) => {
                lines.push(format!(
                    "make the Snapshot {name} again, with {}",
                    some_of(&restoration.ids)
                ));
                snapshots.push(restoration);
            }
            Err(why) => {
                remark(format!("skipping Snapshot {name}: {why}"));
                skipped += 1;
            }
        }
    }
    ensure_loaded(&cache)?;
    let has_work = !chosen.is_empty() || !snapshots.is_empty();
    if has_work && consent.given(&lines)? {
        let step = |cache: &Cache, plan: &mut Plan| {
            let mut waits: Vec<Option<String>> = chosen
                .iter()
                .map(|it| it.advance(cache, plan))
                .collect::<Result<_, _>>()?;
            for snapshot in &snapshots {
                waits.push(snapshot.advance(cache, plan)?);
            }
            Ok(waiting_for(
                "these to have their data",
                waits.into_iter().flatten().collect(),
            ))
        };
        converge(connection, async || read(&scopes).await, step).await?;
        chosen.iter().for_each(|it| say(format!("{} has {}.", it.name, it.id)));
        snapshots
            .iter()
            .for_each(|it| say(format!("Snapshot {} is back.", it.name)));
    }
    ensure!(
        unclear == 0,
        "to say which data you mean, give its ID: berth restore VOLUME-ID"
    );
    ensure!(
        !has_work || skipped == 0 || selection.names.is_empty(),
        "{skipped} of those that you named could not be restored"
    );
    if !has_work {
        ensure!(
            skipped == 0 && selection.names.is_empty(),
            "nothing can be restored; `berth volumes --released` lists the data that has no owner"
        );
        let namespace = cache.namespaces.get(selection.within(connection));
        ensure!(
            namespace.is_none_or(|namespace| namespace.meta.deleted.is_none()),
            "the namespace is still being deleted; try again when it is gone"
        );
        say("There is nothing to restore.");
    }
    Ok(())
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
    let piece = only_candidate(pieces, asked);
    let owner = holder_of_name(cache, name);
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
fn only_candidate<'c>(pieces: &[&'c StoredVolume], asked: Asked) -> Option<&'c StoredVolume> {
    let only = |is_meant: fn(&StoredVolume) -> bool| {
        let meant: Vec<&StoredVolume> = pieces.iter().copied().filter(|data| is_meant(data)).collect();
        if let [only] = meant[..] { Some(only) } else { None }
    };
    if let [only] = pieces {
        return Some(only);
    }
    let begun = only(|data| data.is_being_restored());
    match asked {
        Asked::ById => None,
        Asked::ByName => begun,
        // When a whole cluster or namespace is brought back, data that nobody gave up is what was in use.
        Asked::InBulk => begun.or(only(|data| {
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
    let is_made_again = displaced.is_some() || cache.volumes.get(name).is_none();
    if is_made_again && data.attributes().owner.kind == OwnerKind::PersistentVolume {
        lines.push(
            "note: any readableFrom, snapshot schedule and selectors come back when you apply its manifest".into(),
        );
    }
    let Some(owner) = displaced else { return lines };
    lines.push(format!(
        "delete the present {} {name}, and make it again",
        owner.kind.name()
    ));
    for other in resolution::owned(cache, owner).filter(|other| other.id != data.id) {
        lines.push(format!(
            "release its data {}, and keep that for at least {DEFAULT_KEEP_FOR}",
            other.id
        ));
    }
    lines.extend(left_on_other_nodes(cache, name, data));
    lines.extend(readers(cache, name).map(|pods| format!("wait for these pods of other namespaces to stop: {pods}")));
    lines.extend(pods_using(cache, name).map(|pod| match &pod.meta.controller {
        Some(controller) => format!(
            "delete pod {}, which its {} makes again",
            pod.meta.name.name(),
            controller.kind
        ),
        None => format!(
            "wait for you to delete pod {}, which nothing would make again",
            pod.meta.name.name()
        ),
    }));
    lines
}

/// The volumes of one rollback are usually one database's.
fn half_undone(cache: &Cache, chosen: &[Restoration]) -> Vec<String> {
    let is_chosen = |id: &VolumeId| chosen.iter().any(|it| it.id == *id);
    let rollbacks = cache.snapshots.all().filter_map(|it| it.status.rollback.as_ref());
    rollbacks
        .filter(|rollback| rollback.left_behind.iter().any(is_chosen))
        .flat_map(|rollback| &rollback.left_behind)
        .filter_map(|id| cache.stored_volumes.get(id.as_str()))
        .filter(|other| other.is_left_behind() && !is_chosen(&other.id))
        .map(|other| {
            format!(
                "note: {} was rolled back with it, and is NOT restored; to keep them in step, add {}",
                other.owner_name(),
                other.id
            )
        })
        .collect()
}

/// A pod can run only where all its volumes are.
fn left_on_other_nodes(cache: &Cache, name: &Name, data: &StoredVolume) -> BTreeSet<String> {
    let others = pods_using(cache, name)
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
