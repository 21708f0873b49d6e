//! Reconciles a VolumeSnapshotContent or a VolumeGroupSnapshotContent, as the sidecar csi-snapshotter would. A Berth
//! Snapshot of the same name, in the volumes' namespace, does the work, and the IDs of its data are the handles.
//!
//! Reads: the content, that Snapshot, and the data.
//! Writes: the Snapshot, the data's delay, and the content's status, annotation and finalizer.
//! Keeps true: only the deletion of a content with the policy Delete lets the data go.

use crate::api::{Phase, Reason, SnapshotSpec, names};
use crate::cache::{By, Cache, Content, Kind, Name, Snapshot, StoredVolume};
use crate::domain::data::lifecycle::{self, Transition};
use crate::domain::{resolution, source};
use crate::runtime::objects::BerthObject;
use crate::runtime::{Plan, Write};
use crate::types::Delay;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

/// What the snapshot-controller and a driver write on one kind of content.
struct Keys {
    finalizer: &'static str,
    /// While it is set, a snapshot may exist that the status does not name yet, so the content must stay.
    being_created: &'static str,
    /// The snapshot-controller sets it once the content's claimant is gone or going.
    being_deleted: &'static str,
}

fn keys_of(content: &Content) -> Keys {
    match content.meta.kind {
        Kind::GroupContent => Keys {
            finalizer: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection",
            being_created: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-created",
            being_deleted: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted",
        },
        _ => Keys {
            finalizer: "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection",
            being_created: "snapshot.storage.kubernetes.io/volumesnapshot-being-created",
            being_deleted: "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted",
        },
    }
}

/// The seconds from a failure to the next try double from the first figure to the second. Each try may pause the pods.
const FIRST_RETRY: u64 = 2;
const LAST_RETRY: u64 = 300;

pub fn reconcile(cache: &Cache, content: &Content, plan: &mut Plan) {
    if !content.ours {
        return;
    }
    let is_unbound = content.volume_handles.is_empty() && content.claimant.1.is_empty();
    let is_let_go = is_unbound || content.meta.annotation(keys_of(content).being_deleted).is_some();
    if content.meta.deleted.is_some() && is_let_go {
        return delete(cache, content, plan);
    }
    let outcome = if !content.snapshot_handles.is_empty() {
        content
            .snapshot_handles
            .iter()
            .map(|handle| existing(cache, handle))
            .collect()
    } else if content.is_member {
        // The snapshot-controller is about to copy its status from its group's.
        Ok(Vec::new())
    } else if content.volume_handles.is_empty() {
        Err("it names neither a volume nor a snapshot".into())
    } else {
        create(cache, content, plan)
    };
    match outcome {
        Ok(pieces) => report_ready(content, &pieces, plan),
        Err(why) => report_error(content, &why, plan),
    }
}

fn existing<'c>(cache: &'c Cache, handle: &str) -> Result<&'c StoredVolume, String> {
    let data = source::by_handle(cache, handle).filter(|data| data.taken().is_some());
    data.ok_or_else(|| format!("no store reports a snapshot {handle:?}"))
}

/// The Snapshot that was made for a content. The snapshot-controller has checked that the volume is its namespace's.
fn snapshot_of<'c>(cache: &'c Cache, content: &Content) -> (Name, Option<&'c Snapshot>) {
    let name = content.claimant.0.sibling(content.meta.name.name());
    let found = cache.snapshots.get(&name);
    (name, found)
}

fn spec_for(cache: &Cache, content: &Content, namespace: &str) -> Result<SnapshotSpec, String> {
    if content.volume_handles.len() > SnapshotSpec::MOST_VOLUMES {
        return Err(format!("a group can have up to {} volumes", SnapshotSpec::MOST_VOLUMES));
    }
    let is_own = |data: &&StoredVolume| {
        let owner = &data.attributes().owner;
        data.status.phase == Phase::Live && owner.namespace == namespace && !data.attributes().is_snapshot()
    };
    let (mut volumes, mut pauses) = (Vec::new(), Vec::new());
    for handle in &content.volume_handles {
        let data = cache.stored_volumes.get(handle).filter(is_own);
        let data = data.ok_or_else(|| format!("no volume of namespace {namespace} has the data {handle:?}"))?;
        volumes.push(data.attributes().owner.name.clone());
        pauses.extend(source::named_max_pause(cache, data).map_err(|invalid| invalid.message)?);
    }
    Ok(SnapshotSpec {
        volumes,
        max_pause: pauses
            .into_iter()
            .min()
            .unwrap_or(source::DEFAULT_MAX_PAUSE)
            .to_string(),
        // The content outlives its namespace.
        keep_for: Delay::Forever.to_string(),
    })
}

/// Returns the data once it is taken, and until then none.
fn create<'c>(cache: &'c Cache, content: &Content, plan: &mut Plan) -> Result<Vec<&'c StoredVolume>, String> {
    let (name, snapshot) = snapshot_of(cache, content);
    let Some(snapshot) = snapshot else {
        let spec = spec_for(cache, content, name.namespace())?;
        plan.annotate(&content.meta, keys_of(content).being_created, Some("yes"));
        plan.create(Kind::Snapshot, &name, BerthObject::new(ObjectMeta::default(), spec));
        return Ok(Vec::new());
    };
    match snapshot.reason() {
        Some(Reason::Taken) => {
            let pieces = source::pieces(cache, snapshot);
            let piece_of = |volume: &String| {
                let found = pieces.iter().copied().find(|piece| piece.origin_id() == volume);
                found.ok_or_else(|| format!("Snapshot {name} is of other data than {volume}"))
            };
            content.volume_handles.iter().map(piece_of).collect()
        }
        None | Some(Reason::Copying | Reason::Provisioning) => Ok(Vec::new()),
        Some(reason) => {
            let failures: u32 = content
                .meta
                .annotation(names::FAILURES)
                .and_then(|it| it.parse().ok())
                .unwrap_or(0);
            if reason == Reason::CopyFailed && snapshot.meta.deleted.is_none() && plan.due(retry_at(snapshot, failures))
            {
                plan.delete(&snapshot.meta);
                plan.annotate(
                    &content.meta,
                    names::FAILURES,
                    Some(&failures.saturating_add(1).to_string()),
                );
            }
            Err(format!("{}: {}", reason.as_str(), snapshot.message()))
        }
    }
}

fn retry_at(failed: &Snapshot, earlier_failures: u32) -> Option<Timestamp> {
    let failed_at = failed
        .status
        .conditions
        .iter()
        .map(|it| it.last_transition_time)
        .max()?;
    let seconds = FIRST_RETRY.saturating_mul(2u64.saturating_pow(earlier_failures));
    Delay::Seconds(seconds.min(LAST_RETRY)).after(failed_at)
}

fn report_ready(content: &Content, pieces: &[&StoredVolume], plan: &mut Plan) {
    let Some((first, taken)) = pieces.first().and_then(|first| Some((*first, first.taken()?))) else {
        return;
    };
    let describe = |piece: &StoredVolume| {
        json!({
            "snapshotHandle": piece.taken_as(),
            "creationTime": i64::try_from(taken.at.as_nanosecond()).unwrap_or_default(),
            "restoreSize": piece.attributes().size.signed(),
            "readyToUse": true,
        })
    };
    let mut status = if content.meta.kind == Kind::GroupContent {
        let member = |piece: &&StoredVolume| {
            let mut member = describe(piece);
            member["volumeHandle"] = json!(piece.origin_id());
            member
        };
        // The snapshot-controller makes a VolumeSnapshot for each, and those of a pre-provisioned group are the admin's.
        let members: Option<Vec<Value>> = content
            .group_handle
            .is_none()
            .then(|| pieces.iter().map(member).collect());
        json!({
            "volumeGroupSnapshotHandle": content.group_handle.clone().unwrap_or(format!("group-{}", first.taken_as())),
            "creationTime": format!("{:.0}", taken.at),
            "volumeSnapshotInfoList": members,
            "readyToUse": true,
        })
    } else {
        describe(first)
    };
    status["error"] = Value::Null;
    if !content.is_ready {
        plan.steps.push(Write::patch_status(&content.meta, status));
    }
    plan.annotate(&content.meta, keys_of(content).being_created, None);
}

fn report_error(content: &Content, why: &str, plan: &mut Plan) {
    // As with any driver, one that was ready stays so. A claim that names it says what is wrong.
    if !content.is_ready && content.error.as_deref() != Some(why) {
        let error = json!({"time": format!("{:.0}", plan.now), "message": why});
        plan.steps.push(Write::patch_status(
            &content.meta,
            json!({"readyToUse": false, "error": error}),
        ));
    }
}

fn delete(cache: &Cache, content: &Content, plan: &mut Plan) {
    let handles = content.snapshot_handles.iter();
    let pieces: Vec<&StoredVolume> = handles.filter_map(|handle| source::by_handle(cache, handle)).collect();
    // An admin may have pointed a content at some volumes of several. The others are still wanted, and useless alone.
    let is_all = |piece: &&StoredVolume| {
        let origin = piece.attributes().origin();
        origin.is_none_or(|of| of.volumes.len() <= content.snapshot_handles.len())
    };
    let is_done = if content.is_member {
        true
    } else if content.snapshot_handles.is_empty() {
        // A snapshot that no status has named yet is wanted by nobody, whatever the policy.
        drop_unreported(cache, content, plan)
    } else {
        !content.deletes || !pieces.iter().all(is_all) || let_go(cache, &pieces, plan)
    };
    if is_done {
        plan.drop_finalizer(&content.meta, keys_of(content).finalizer);
    }
}

/// Returns whether nothing is left of it.
fn drop_unreported(cache: &Cache, content: &Content, plan: &mut Plan) -> bool {
    let (name, snapshot) = snapshot_of(cache, content);
    if let Some(snapshot) = snapshot {
        plan.delete(&snapshot.meta);
        return false;
    }
    let named = cache.stored_volumes.by(By::Snapshot, name.as_str());
    let pieces: Vec<&StoredVolume> = named.filter(|piece| piece.exists()).collect();
    let_go(cache, &pieces, plan)
}

/// Has a snapshot's data erased with no delay. Returns whether that is in hand.
fn let_go(cache: &Cache, pieces: &[&StoredVolume], plan: &mut Plan) -> bool {
    if let Some(snapshot) = pieces.iter().find_map(|piece| resolution::owner_of(cache, piece)) {
        plan.delete(snapshot);
        return false;
    }
    let (now, mut is_in_hand) = (plan.now, true);
    for piece in pieces
        .iter()
        .filter(|it| !it.is_released() || it.attributes().keep_for != Delay::ZERO)
    {
        is_in_hand = false;
        lifecycle::transition(piece, Transition::Release, plan, |spec, _| {
            spec.attributes.released_at = Some(now);
            spec.attributes.keep_for = Delay::ZERO;
        });
    }
    is_in_hand
}
