//! `berth restore`: vouches for data on behalf of its namespace, and makes its volume or claim again.

use super::change::{Consent, Selection, converge, describe, has_name, waiting_for};
use super::output::{remark, say};
use super::session::Session;
use crate::api::{OnRecreate, Phase, names};
use crate::engine::Scope;
use crate::model::{OwnerKind, Span, Terms, VolumeId, some_of};
use crate::plan::{Plan, request, source};
use crate::world::{Data, Kind, Name, World};
use anyhow::{bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Only data that lost its owner within this time, such as 2h, or after this one, such as 2026-03-01T12:00:00Z
    #[arg(long, value_name = "DURATION|TIME", value_parser = since)]
    since: Option<Timestamp>,
    /// Restore one piece of data under another name
    #[arg(long = "as", value_name = "NAME")]
    rename: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

fn since(text: &str) -> Result<Timestamp, String> {
    match text.parse() {
        Ok(Span::Seconds(seconds)) => {
            Ok(Timestamp::from_second(Timestamp::now().as_second() - seconds as i64).unwrap_or(Timestamp::MIN))
        }
        _ => {
            text.parse().map_err(|_| "write a duration such as 2h or 3d, or a time such as 2026-03-01T12:00:00Z".into())
        }
    }
}

fn lost_owner_at(data: &Data) -> Timestamp {
    data.terms().released_at.or(data.status.not_before).unwrap_or(data.meta.created)
}

pub async fn run(session: &Session, arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { selection, since, rename, consent } = arguments;
    let scopes = [Kind::Data, Kind::Namespace, Kind::Volume, Kind::Claim, Kind::Class].map(Scope::all);
    let read = async || session.world(&scopes).await;
    let world = read().await?;
    let mut pieces = selection.matching(session, &world)?;
    pieces.retain(|data| {
        data.exists() && data.status.phase != Phase::Live && since.is_none_or(|since| lost_owner_at(data) >= since)
    });

    let mut by_name: BTreeMap<Name, Vec<&Data>> = BTreeMap::new();
    pieces.into_iter().for_each(|data| by_name.entry(data.owner_name()).or_default().push(data));
    ensure!(rename.is_none() || by_name.len() <= 1, "--as takes one volume, and {} match", by_name.len());
    let (mut chosen, mut lines, mut skipped) = (Vec::new(), Vec::new(), 0);
    for (old_name, pieces) in by_name {
        let name = rename.as_ref().map_or(old_name.clone(), |new| old_name.sibling(new));
        match choose(&world, &name, &pieces) {
            Ok(data) => {
                let namespace = world.namespaces.get(name.namespace());
                let note = match namespace.map(|it| it.meta.uid == data.terms().owner.namespace_uid) {
                    None => ", making its namespace",
                    Some(false) => ", though it is from an earlier namespace of that name",
                    Some(true) => "",
                };
                lines.push(format!("restore {} as {name}{note}", describe(data)));
                chosen.push((data.id.clone(), name));
            }
            Err(why) => {
                remark(format!("skipping {old_name}: {why}"));
                skipped += 1;
            }
        }
    }
    if chosen.is_empty() {
        ensure!(
            skipped == 0 && selection.names.is_empty(),
            "nothing can be restored; `berth volumes --released` lists the data that has no owner"
        );
        say("There is nothing to restore.");
    } else if consent.given(&lines)? {
        let step = |world: &World, plan: &mut Plan| {
            let waits: Result<Vec<_>, _> = chosen.iter().map(|(id, name)| advance(world, id, name, plan)).collect();
            Ok(waiting_for("these to have their data", waits?.into_iter().flatten().collect()))
        };
        converge(session, read, step).await?;
        chosen.iter().for_each(|(id, name)| say(format!("{name} has {id}.")));
    }
    Ok(())
}

/// The piece that a name should get: the unreleased one, or else the latest.
fn choose<'w>(world: &World, name: &Name, pieces: &[&'w Data]) -> Result<&'w Data, String> {
    let unreleased: Vec<&VolumeId> = pieces.iter().filter(|data| !data.is_released()).map(|data| &data.id).collect();
    if unreleased.len() > 1 {
        return Err(format!("several pieces of data claim it; give one of their IDs: {}", some_of(unreleased)));
    }
    let data = *pieces.iter().max_by_key(|data| (!data.is_released(), lost_owner_at(data))).ok_or("it has no data")?;
    let (volume, claim) = (world.volumes.get(name), world.claims.get(name).filter(|claim| claim.made_for.is_none()));
    let owner = claim.map(|claim| &claim.meta).or(volume.map(|volume| &volume.meta));
    let has_other = owner.is_some_and(|owner| source::owned(world, owner).any(|own| own.id != data.id));
    let refuses = volume.is_some_and(|it| {
        it.spec.on_recreate == OnRecreate::Empty && data.is_released() && it.spec.restore_from != data.id.as_str()
    });
    if world.namespaces.get(name.namespace()).is_some_and(|it| it.meta.deleted.is_some()) {
        Err("its namespace is still being deleted; try again when that is gone".into())
    } else if has_other || refuses || claim.is_some_and(|claim| !request::is_class_claim(world, claim)) {
        Err(format!("{name} exists, with other data; delete it first, or run `berth restore {} --as NAME`", data.id))
    } else {
        Ok(data)
    }
}

/// Takes the next step towards `name` having the data. Returns what there is still to wait for.
pub fn advance(world: &World, id: &VolumeId, name: &Name, plan: &mut Plan) -> anyhow::Result<Option<String>> {
    let Some(data) = world.data.get(id.as_str()).filter(|data| data.exists()) else {
        bail!("{id} was erased before it could be restored")
    };
    if data.status.phase == Phase::Live {
        ensure!(data.owner_name() == *name, "{} has taken {id} meanwhile", data.owner_name());
        return Ok(None);
    }
    let claim = world.claims.get(name).filter(|claim| claim.made_for.is_none() && claim.meta.deleted.is_none());
    match world.namespaces.get(name.namespace()) {
        None => plan.create(Kind::Namespace, &Name::of(name.namespace()), json!({})),
        Some(namespace) if plan.edit(data, |spec, _| spec.terms.owner.namespace_uid = namespace.meta.uid.clone()) => {}
        Some(_) if !has_name(world, name) => {
            let (kind, object) = manifest(data.terms(), Some(id));
            plan.create(kind, name, object);
        }
        Some(_) => {
            claim.into_iter().for_each(|claim| plan.annotate(&claim.meta, names::RESTORE_FROM, Some(id.as_str())))
        }
    }
    let told = world.volumes.get(name).and_then(|it| it.status.conditions.first()).map(|ready| ready.message.as_str());
    Ok(Some(
        told.or(claim.and_then(|it| it.meta.annotation(names::WAITING)))
            .map_or(name.to_string(), |why| format!("{name} ({why})")),
    ))
}

/// The volume or claim that had data on these terms, with its labels and annotations so that operators adopt it.
pub fn manifest(terms: &Terms, source: Option<&VolumeId>) -> (Kind, Value) {
    let owner = &terms.owner;
    let mut object = json!({"metadata": {"labels": owner.labels, "annotations": owner.annotations}});
    object["spec"] = match owner.kind {
        OwnerKind::PersistentVolume => json!({
            "size": terms.size, "shared": terms.shared, "backend": terms.backend, "keepFor": terms.keep_for,
            "reservation": terms.reservation, "restoreFrom": source,
        }),
        OwnerKind::PersistentVolumeClaim => {
            if let Some(id) = source {
                object["metadata"]["annotations"][names::RESTORE_FROM] = json!(id);
            }
            json!({
                "storageClassName": owner.storage_class, "accessModes": owner.access_modes,
                "volumeMode": if terms.block { "Block" } else { "Filesystem" },
                "resources": {"requests": {"storage": terms.size}},
            })
        }
    };
    (source::owner_kind(owner.kind), object)
}
