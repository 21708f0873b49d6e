//! Reconciles a VolumeSnapshotContent, as the sidecar csi-snapshotter would. A Berth Snapshot of the same name, in the
//! volume's namespace, does the work, and the ID of its data is the handle.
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
use serde_json::json;

const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
/// While it is set, a snapshot may exist that the status does not name yet, so the content must stay.
const BEING_CREATED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-created";
/// The snapshot-controller sets it once the VolumeSnapshot is gone or going.
const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
/// The seconds from a failure to the next try double from the first figure to the second. Each try may pause the pods.
const FIRST_RETRY: u64 = 2;
const LAST_RETRY: u64 = 300;

pub fn reconcile(cache: &Cache, content: &Content, plan: &mut Plan) {
    if !content.ours {
        return;
    }
    let is_unbound = content.volume_handle.is_none() && content.claimant.1.is_empty();
    if content.meta.deleted.is_some() && (is_unbound || content.meta.annotation(BEING_DELETED).is_some()) {
        return delete(cache, content, plan);
    }
    let outcome = match (&content.snapshot_handle, &content.volume_handle) {
        (Some(handle), _) => existing(cache, handle).map(Some),
        (None, Some(volume)) => create(cache, content, volume, plan),
        (None, None) => Err("it names neither a volume nor a snapshot".into()),
    };
    match outcome {
        Ok(None) => {}
        Ok(Some(data)) => report_ready(content, data, plan),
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

/// Returns the data once it is taken.
fn create<'c>(
    cache: &'c Cache,
    content: &Content,
    volume: &str,
    plan: &mut Plan,
) -> Result<Option<&'c StoredVolume>, String> {
    let (name, snapshot) = snapshot_of(cache, content);
    let Some(snapshot) = snapshot else {
        let is_own = |data: &&StoredVolume| {
            let owner = &data.attributes().owner;
            data.status.phase == Phase::Live && owner.namespace == name.namespace() && !data.attributes().is_snapshot()
        };
        let data = cache.stored_volumes.get(volume).filter(is_own);
        let data =
            data.ok_or_else(|| format!("no volume of namespace {} has the data {volume:?}", name.namespace()))?;
        let spec = SnapshotSpec {
            volumes: vec![data.attributes().owner.name.clone()],
            max_pause: source::max_pause_of(cache, data)
                .map_err(|invalid| invalid.message)?
                .to_string(),
            // The content outlives its namespace.
            keep_for: Delay::Forever.to_string(),
        };
        plan.annotate(&content.meta, BEING_CREATED, Some("yes"));
        plan.create(Kind::Snapshot, &name, BerthObject::new(ObjectMeta::default(), spec));
        return Ok(None);
    };
    match snapshot.reason() {
        Some(Reason::Taken) => {
            let is_of_volume =
                |piece: &&StoredVolume| piece.attributes().origin().is_some_and(|of| of.data.as_str() == volume);
            let piece = source::pieces(cache, snapshot).into_iter().find(is_of_volume);
            piece
                .map(Some)
                .ok_or_else(|| format!("Snapshot {name} is of other data than {volume}"))
        }
        None | Some(Reason::Copying | Reason::Provisioning) => Ok(None),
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

fn report_ready(content: &Content, data: &StoredVolume, plan: &mut Plan) {
    if let Some(taken) = data.taken().filter(|_| !content.is_ready) {
        let status = json!({
            "snapshotHandle": data.id,
            "creationTime": i64::try_from(taken.at.as_nanosecond()).unwrap_or_default(),
            "restoreSize": data.attributes().size.signed(),
            "readyToUse": true,
            "error": null,
        });
        plan.steps.push(Write::patch_status(&content.meta, status));
    }
    plan.annotate(&content.meta, BEING_CREATED, None);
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
    let data = content
        .snapshot_handle
        .as_ref()
        .and_then(|handle| source::by_handle(cache, handle));
    // A snapshot that no status has named yet is wanted by nobody, whatever the policy.
    if content.snapshot_handle.is_none() && !drop_unreported(cache, content, plan) {
        return;
    }
    if let Some(data) = data.filter(|_| content.deletes)
        && !let_go(cache, data, plan)
    {
        return;
    }
    plan.drop_finalizer(&content.meta, FINALIZER);
}

/// Returns whether nothing is left of it.
fn drop_unreported(cache: &Cache, content: &Content, plan: &mut Plan) -> bool {
    let (name, snapshot) = snapshot_of(cache, content);
    if let Some(snapshot) = snapshot {
        plan.delete(&snapshot.meta);
        return false;
    }
    let pieces = cache.stored_volumes.by(By::Snapshot, name.as_str());
    let waits: Vec<bool> = pieces
        .filter(|piece| piece.exists())
        .map(|piece| !let_go(cache, piece, plan))
        .collect();
    !waits.contains(&true)
}

/// Has a snapshot's data erased with no delay. Returns whether that is in hand.
fn let_go(cache: &Cache, data: &StoredVolume, plan: &mut Plan) -> bool {
    // An admin has pointed a content at one volume of several. The others are still wanted, and useless without it.
    if data.attributes().origin().is_some_and(|of| of.volumes.len() > 1) {
        return true;
    }
    if let Some(snapshot) = resolution::owner_of(cache, data) {
        plan.delete(snapshot);
        return false;
    }
    if data.is_released() && data.attributes().keep_for == Delay::ZERO {
        return true;
    }
    let now = plan.now;
    lifecycle::transition(data, Transition::Release, plan, |spec, _| {
        spec.attributes.released_at = Some(now);
        spec.attributes.keep_for = Delay::ZERO;
    });
    false
}
