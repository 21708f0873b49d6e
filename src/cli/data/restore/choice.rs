//! Which data a user's words mean, and why any is skipped.

use super::Arguments;
use super::plan::{half_undone, left_on_other_nodes, plan_lines};
use super::snapshot::SnapshotRestoration;
use crate::api::{OnRecreate, Phase, Stage};
use crate::cache::{Cache, Meta, Name, StoredVolume};
use crate::cli::cluster::change::foreign_claim;
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::tenant;
use crate::cli::diagnose::list::data_table;
use crate::cli::output::remark;
use crate::domain::data::lifecycle::{self, Ownership};
use crate::domain::data::snapshots;
use crate::domain::request;
use crate::domain::{replacements, resolution};
use crate::types::some_of;
use anyhow::ensure;
use jiff::Timestamp;
use std::collections::BTreeMap;

/// When the data lost its owner, or began to. Data whose owner is staying has no such time, unless it is fenced for good.
fn lost_owner_at(cache: &Cache, data: &StoredVolume) -> Option<Timestamp> {
    match data.status.phase {
        Phase::Incoming | Phase::Erasing | Phase::Lost => None,
        Phase::Live if data.fence().is_some() && !data.stage().is_some_and(Stage::is_under_way) => {
            Some(data.meta.created)
        }
        Phase::Live => resolution::owner_of(cache, data)?.deleted_at(),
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
pub struct Choice<'c> {
    pub volumes: Vec<(Name, &'c StoredVolume)>,
    pub snapshots: Vec<SnapshotRestoration>,
    pub lines: Vec<String>,
    pub skipped: usize,
    pub unclear: usize,
}

pub fn choose_all<'c>(connection: &Connection, cache: &'c Cache, arguments: &Arguments) -> anyhow::Result<Choice<'c>> {
    let Arguments {
        selection,
        since,
        rename,
        ..
    } = arguments;
    let mut by_name: BTreeMap<Name, Vec<&StoredVolume>> = BTreeMap::new();
    let mut by_snapshot = by_name.clone();
    for data in selection.matching(connection, cache)? {
        let is_current = !data.is_superseded() && data.fence().is_none() && snapshots::successor(cache, data).is_none();
        let is_meant = !selection.names.is_empty() || is_current;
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
    // In bulk no pod is stopped, and none was read.
    if !selection.names.is_empty() {
        choice.lines.extend(left_on_other_nodes(cache, &choice.volumes));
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
    let id = piece.map_or("VOLUME-ID", |data| data.id.as_str());
    if let Some(claim) = foreign_claim(cache, name) {
        return Err(Skip::Blocked(format!(
            "{name} is another driver's claim, of the class {:?}. Make it again on a class of Berth's, and `berth restore {id}` \
             gives it that data; or restore beside it with `--to NAME`",
            claim.class
        )));
    }
    if in_the_way.is_some() && (asked == Asked::InBulk || !is_own_name) {
        let cure = match is_own_name {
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
        // Its claim is being deleted.
        Asked::ByName => begun.or(only(&|data| data.status.phase == Phase::Live && data.fence().is_none())),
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
