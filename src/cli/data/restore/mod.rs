//! `berth restore`: finds the data that a user means, vouches for it on behalf of its namespace, and makes Restores.

use super::follow;
use super::follow::{Blocked, Wanted};
use super::selection::Selection;
use crate::api::{MOST_NAMED, RestoreSpec};
use crate::cache::{Cache, Kind, Name, StoredVolume};
use crate::cli::cluster::change::{Consent, converge, has_name};
use crate::cli::cluster::connection::{Connection, ensure_loaded, scopes};
use crate::cli::cluster::{subject, tenant};
use crate::cli::output::{remark, say};
use crate::domain::data::consumers;
use crate::domain::request::{self, DEFAULT_KEEP_FOR};
use crate::domain::resolution;
use crate::runtime::{Plan, Scope};
use crate::types::{Delay, VolumeId, some_of};
use anyhow::ensure;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use std::collections::BTreeSet;
use std::ffi::OsString;

mod backup;
mod choice;
mod plan;
mod snapshot;

use choice::{Choice, choose_all};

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
    /// Give the named claims the other driver's PVs that they had before `berth move` switched them
    #[arg(long, requires = "names", conflicts_with_all = ["since", "rename", "empty", "backup"])]
    original: bool,
    /// Restore the named volumes from this Backup, or with no names all of its volumes
    #[arg(long, value_name = "NAME", conflicts_with_all = ["since", "empty", "all"])]
    backup: Option<String>,
    /// That Backup's namespace, if it is another. Only an admin may name one
    #[arg(long, value_name = "NAMESPACE", requires = "backup")]
    from_namespace: Option<String>,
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

async fn read(connection: &Connection, selection: &Selection) -> anyhow::Result<Cache> {
    let kinds = [Kind::BerthVolume, Kind::Pvc, Kind::Snapshot, Kind::Restore];
    if tenant::is_needed(connection, "patch").await {
        let kinds = [&kinds[..], &[Kind::Pod]].concat();
        return tenant::cache(connection, selection.within(connection), &kinds).await;
    }
    let for_admins = [Kind::StoredVolume, Kind::Namespace, Kind::Class, Kind::CorePv];
    let everywhere = scopes("", &[kinds, for_admins].concat());
    let mut cache = connection.cache_with_stores(&everywhere).await?;
    // A restore in bulk replaces no data, and so stops no pod.
    if selection.names.is_empty() {
        return Ok(cache);
    }
    let namespaces: BTreeSet<String> = selection
        .matching(connection, &cache)?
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
    if arguments.empty || arguments.original {
        return replace_named(connection, &arguments).await;
    }
    if let Some(name) = &arguments.backup {
        return backup::run(connection, &arguments, name).await;
    }
    let cache = read(connection, &arguments.selection).await?;
    let choice = choose_all(connection, &cache, &arguments)?;
    ensure_loaded(&cache)?;
    let is_in_bulk = arguments.selection.names.is_empty();
    let within = arguments.selection.within(connection);
    let backups = if is_in_bulk && arguments.since.is_none() {
        backup::foreign(connection, within).await?
    } else {
        Vec::new()
    };
    let lines = [choice.lines.clone(), backup::plan_lines(&backups)].concat();
    let has_work = !lines.is_empty();
    if has_work && arguments.consent.given(&lines)? {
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
        backup::hand_to_namespaces(connection, within, &backups).await?;
    }
    let Choice { skipped, unclear, .. } = choice;
    ensure!(
        unclear == 0,
        "to say which data you mean, give its ID, and only one for each volume: berth restore VOLUME-ID"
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
        "nothing was restored, and data that a volume has already needs no restoring. `berth volumes --released` lists the \
         data that has no owner, and `berth rollback SNAPSHOT` goes back to a snapshot"
    );
    let namespace = cache.namespaces.get(arguments.selection.within(connection));
    ensure!(
        namespace.is_none_or(|namespace| namespace.meta.deleted.is_none()),
        "the namespace is still being deleted; try again when it is gone"
    );
    say("There is nothing to restore.");
    Ok(())
}

/// With empty data, or with their original PVs.
async fn replace_named(connection: &Connection, arguments: &Arguments) -> anyhow::Result<()> {
    let namespace = &connection.namespace;
    let kinds = [Kind::BerthVolume, Kind::Pvc, Kind::Pod, Kind::Restore];
    let cache = connection.cache_here(&kinds).await?;
    let mut spec = RestoreSpec::default();
    (spec.from.empty, spec.from.original) = (arguments.empty, arguments.original);
    let (stem, what, outcome) = if arguments.empty {
        ("empty", "new, EMPTY data", "Started afresh")
    } else {
        (
            "original",
            "its old PV, WITHOUT what was written since it switched",
            "Back on their old PVs",
        )
    };
    let (mut volumes, mut lines) = (Vec::new(), Vec::new());
    for given in &arguments.selection.names {
        let name = Name::new(namespace, subject::volume(given)?);
        ensure!(has_name(&cache, &name), "there is no volume or claim {name}");
        let has_switched = cache.claims.get(&name).is_some_and(request::has_switched);
        if arguments.original && !has_switched {
            remark(format!(
                "skipping {name}: it has not switched to Berth, or is back already"
            ));
            continue;
        }
        lines.push(format!(
            "give {name} {what}, and keep its present data for at least {DEFAULT_KEEP_FOR}"
        ));
        volumes.push(name);
    }
    ensure!(!volumes.is_empty(), "nothing was restored");
    lines.extend(follow::pod_lines(&cache, &volumes, spec.cutover));
    if arguments.consent.given(&lines)? {
        for names in consumers::by_shared_pods(volumes.iter().map(|name| (name, pods_of(&cache, name)))) {
            spec.volumes = names.iter().map(|name| name.name().into()).collect();
            let stem = format!("{stem}-{}", spec.volumes.first().map_or("", String::as_str));
            let wanted = Wanted::new(&cache, namespace, &stem, spec.clone());
            follow::carry_out(connection, &[wanted], Blocked::CallOff).await?;
            say(format!("{outcome}: {}.", some_of(names)));
        }
    }
    Ok(())
}

/// A budget may let only one replica stop at a time, so each pod's volumes have a Restore of their own. Those of a
/// namespace that have no pod now may well share one later, and count as having the same.
fn pods_of(cache: &Cache, volume: &Name) -> BTreeSet<Name> {
    let pods: BTreeSet<Name> = consumers::pods_of(cache, volume)
        .map(|it| it.meta.name.clone())
        .collect();
    if pods.is_empty() {
        [volume.sibling("")].into()
    } else {
        pods
    }
}

/// In bulk, no volume holds another up.
fn restores(cache: &Cache, choice: &Choice, is_in_bulk: bool) -> Vec<Wanted> {
    let together = match is_in_bulk {
        true => choice.volumes.iter().map(|it| vec![it.clone()]).collect(),
        false => consumers::by_shared_pods(choice.volumes.iter().map(|it| (it.clone(), pods_of(cache, &it.0)))),
    };
    let groups = together.iter().flat_map(|all| all.chunks(MOST_NAMED));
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

async fn vouch(connection: &Connection, before: &Cache, choice: &Choice<'_>) -> anyhow::Result<()> {
    let of_snapshots = choice.snapshots.iter().flat_map(|snapshot| &snapshot.ids);
    let ids = choice.volumes.iter().map(|(_, data)| &data.id).chain(of_snapshots);
    hand_to_namespaces(connection, before, ids).await
}

/// Makes any namespace that is gone, and says that the data of an earlier one of its name is this one's. Only an admin
/// is shown such data.
pub async fn hand_to_namespaces(
    connection: &Connection,
    before: &Cache,
    ids: impl Iterator<Item = &VolumeId>,
) -> anyhow::Result<()> {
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
                        spec.attributes.owner.namespace_uid = namespace.meta.uid.as_str().into()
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
