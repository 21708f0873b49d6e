//! Reconciles a Snapshot.
//!
//! Reads: the Snapshot, the data of its name, and all that `take` reads.
//! Writes: a StoredVolume for each of its volumes, its finalizer, the note of its data's IDs, and its status.
//! Keeps true: it is Ready only while all its data is on disk and of one instant, and it is never taken a second time.

use std::collections::BTreeSet;

use super::{follow, take};
use crate::api::check::Check;
use crate::api::{EventReason, Fault, Phase, Reason, RestoreSpec, SnapshotStatus, SnapshotVolume, names};
use crate::cache::{By, Cache, Kind, Name, Snapshot, StoredVolume};
use crate::controller::{installation, replace};
use crate::domain::data::lifecycle::{self, Transition};
use crate::domain::data::{clones, health, snapshots};
use crate::domain::request::DEFAULT_KEEP_FOR;
use crate::domain::restore::Planner;
use crate::domain::{check, resolution, source, staying, workloads};
use crate::runtime::{Plan, ReadyCondition, status};
use crate::types::{Bytes, Delay, some_of};

pub fn reconcile(cache: &Cache, snapshot: &Snapshot, plan: &mut Plan) {
    let pieces = source::pieces(cache, snapshot);
    let rollback = replace::upgrade::finish_rollback(cache, snapshot, plan);
    if snapshot.meta.deleted.is_some() && rollback.is_null() {
        return release(cache, snapshot, &pieces, plan);
    }
    let mut condition = match assess(cache, snapshot, &pieces, plan) {
        Ok(()) => Reason::Taken.because("it can be cloned, and rolled back to"),
        Err(condition) => condition.or_rejection(cache, &snapshot.meta),
    };
    if snapshot.status.taken_at.is_some() && plan.steps.is_empty() {
        for remark in follow::run(cache, snapshot, &pieces, plan) {
            condition.message += &format!("; {remark}");
        }
    }
    let old = &snapshot.status;
    let mut new = SnapshotStatus {
        observed_generation: snapshot.meta.generation,
        conditions: status::conditions(&old.conditions, &condition, None, plan.now),
        percent: pieces.first().and_then(|first| first.percent()),
        node: pieces
            .first()
            .map(|first| first.status.node.clone())
            .or(old.node.clone()),
        rollback,
        ..old.clone()
    };
    if old.taken_at.is_none() {
        new.left_out = left_out(cache, snapshot);
    }
    if condition.reason == Reason::Taken {
        describe(cache, &pieces, &mut new);
        if old.taken_at.is_none() {
            warn_if_slow(cache, snapshot, &pieces, plan);
        }
        let ids: Vec<&str> = pieces.iter().map(|piece| piece.taken_as().as_str()).collect();
        plan.annotate(&snapshot.meta, names::DATA, Some(&ids.join(",")));
    }
    answer_check(cache, snapshot, plan);
    plan.set_status(&snapshot.meta, old, &new);
    plan.announce(&snapshot.meta, &old.conditions, [Some(&condition), None]);
}

/// Once for each volume.
fn warn_if_slow(cache: &Cache, snapshot: &Snapshot, pieces: &[&StoredVolume], plan: &mut Plan) {
    let is_the_first = |piece: &&&StoredVolume| {
        let origin = piece.origin_id();
        let mut family = cache.stored_volumes.by(By::Origin, origin);
        family.all(|other| other.id == piece.id || snapshots::why_slow(other).is_none())
    };
    if let Some(why) = pieces
        .iter()
        .filter(is_the_first)
        .find_map(|piece| snapshots::why_slow(piece))
    {
        plan.event(&snapshot.meta, EventReason::SlowSnapshot, &why);
    }
}

/// Tells `berth rollback`, before it shows its plan, whether a Restore of some of its volumes could begin now.
fn answer_check(cache: &Cache, snapshot: &Snapshot, plan: &mut Plan) {
    let Some(check): Option<Check<RestoreSpec>> = check::pending(&snapshot.meta) else {
        return;
    };
    let planner = Planner {
        cache,
        name: &snapshot.meta.name,
        spec: &check.question,
        attempt: check.id.clone(),
        now: plan.now,
    };
    let outcome = planner.targets().map(drop).map_err(|why| why.message);
    check::answer(&snapshot.meta, check.id, outcome, plan);
}

/// The data that its note names, as after a backup tool or `berth restore` has made it again.
fn noted(snapshot: &Snapshot) -> Vec<&str> {
    let note = snapshot.meta.annotation(names::DATA).unwrap_or("");
    note.split(',').map(str::trim).filter(|id| !id.is_empty()).collect()
}

/// A pod may come or go while it is taken, so all that were seen count.
fn left_out(cache: &Cache, snapshot: &Snapshot) -> Vec<String> {
    let volumes = &snapshot.spec.volumes;
    let mut others: BTreeSet<String> = snapshot.status.left_out.iter().cloned().collect();
    for volume in volumes {
        others.extend(workloads::written_with(cache, &snapshot.meta.name.sibling(volume)));
    }
    others.into_iter().filter(|other| !volumes.contains(other)).collect()
}

fn describe(cache: &Cache, pieces: &[&StoredVolume], status: &mut SnapshotStatus) {
    let taken = || pieces.iter().filter_map(|piece| piece.taken());
    status.taken_at = taken().map(|taken| taken.at).next();
    status.pause = taken()
        .map(|taken| format!("{:.2}s", taken.pause_millis as f64 / 1000.0))
        .next();
    status.held = Some(taken().map(|taken| taken.held).sum::<Bytes>().ceil());
    let volume = |piece: &&StoredVolume| {
        let attributes = piece.attributes();

        let store = cache.stores.get(attributes.store.as_str());
        SnapshotVolume {
            name: source::volume_of(piece).into(),
            volume_id: piece.id.clone(),
            size: attributes.size,
            backend: (!attributes.automatic_backend).then(|| attributes.requested_backend()),
            store_class: store.map(|store| store.status.class.clone()).unwrap_or_default(),
        }
    };
    status.volumes = pieces.iter().map(volume).collect();
}

/// Takes the next step. Returns what keeps the Snapshot from being Ready, if anything.
fn assess(cache: &Cache, snapshot: &Snapshot, pieces: &[&StoredVolume], plan: &mut Plan) -> Result<(), ReadyCondition> {
    // The failure is on record, so what it left can go.
    if snapshot.reason() == Some(Reason::CopyFailed) {
        pieces
            .iter()
            .for_each(|piece| give_up(piece, Delay::ZERO, Vec::new(), plan));
        return Err(Reason::CopyFailed.because(snapshot.message()));
    }
    adopt(cache, snapshot, pieces, plan)?;
    if let Some(failed) = pieces
        .iter()
        .find(|piece| piece.status.fault() == Some(Fault::CopyFailed))
    {
        let why = failed.status.problem.as_ref().map_or("", |problem| &problem.message);
        return Err(Reason::CopyFailed.because(format!(
            "{why}. Nothing was kept; delete this Snapshot, and take another"
        )));
    }
    let has_begun = snapshot.status.taken_at.is_some() || pieces.iter().any(|piece| piece.status.disk.is_some());
    if pieces.len() < snapshot.spec.volumes.len() {
        if has_begun {
            return Err(
                Reason::StoreUnavailable.because("no store reports some of its data now; that returns with its disk")
            );
        }
        if !noted(snapshot).is_empty() {
            return Err(Reason::Lost.because(format!(
                "it stands for {}, which was erased, is on a disk that is away, or is another Snapshot's. To take a new \
                 snapshot under this name, remove its annotation {}",
                some_of(noted(snapshot)),
                names::DATA
            )));
        }
        return Err(take::begin(cache, snapshot, pieces, plan).unwrap_or_else(|wait| wait));
    }
    if let Some(needs) = take::unmet_needs(pieces) {
        return Err(take::find_room(cache, snapshot, pieces, needs, plan).unwrap_or_else(|wait| wait));
    }
    pieces.iter().try_for_each(|piece| health::check(cache, piece))?;
    let instants: Option<Vec<_>> = pieces.iter().map(|piece| Some(piece.taken()?.at)).collect();
    match instants {
        None => Err(take::copying()),
        Some(instants) if instants.windows(2).all(|pair| pair[0] == pair[1]) => Ok(()),
        Some(_) => {
            Err(Reason::Lost.because("its volumes are not of one instant; one of their disks was put back from a copy"))
        }
    }
}

/// Gives it the data that its name already has, as after a cluster is rebuilt. Taking a new snapshot under the old
/// name would pass for the old one. Fails while that is under way.
fn adopt(cache: &Cache, snapshot: &Snapshot, own: &[&StoredVolume], plan: &mut Plan) -> Result<(), ReadyCondition> {
    let named: Vec<&StoredVolume> = cache
        .stored_volumes
        .by(By::Snapshot, snapshot.meta.name.as_str())
        .filter(|data| data.exists() && snapshots::is_current(cache, data))
        .collect();
    let noted = noted(snapshot);
    let is_meant = |data: &&StoredVolume| {
        if data.attributes().owner.uid == snapshot.meta.uid {
            return data.status.phase != Phase::Live;
        }
        // Its volumes are adopted one by one.
        let fits_its_own = own
            .iter()
            .all(|piece| piece.attributes().created_at == data.attributes().created_at);
        let is_asked_for = if noted.is_empty() {
            !data.is_released()
        } else {
            noted.contains(&data.id.as_str()) || noted.contains(&data.taken_as().as_str())
        };
        is_asked_for && fits_its_own && data.status.disk.is_some()
    };
    let found: Vec<&StoredVolume> = named.into_iter().filter(is_meant).collect();
    let (Some(first), Some(installation)) = (found.first(), cache.installation()) else {
        return Ok(());
    };
    let ids = some_of(found.iter().map(|data| &data.id));
    if found.iter().any(|data| resolution::is_foreign(cache, data)) {
        let namespace = snapshot.meta.name.namespace();
        return Err(Reason::RestoreAvailable.because(format!(
            "an earlier namespace {namespace} had a Snapshot of this name: {ids}. An admin can run `berth restore -n {namespace}`; \
             or use another name"
        )));
    }
    if found
        .iter()
        .any(|data| data.attributes().created_at != first.attributes().created_at)
    {
        return Err(Reason::Ambiguous.because(format!(
            "several snapshots had this name: {ids}; choose with `berth restore ID`"
        )));
    }
    if first
        .attributes()
        .origin()
        .is_none_or(|origin| origin.volumes != snapshot.spec.volumes)
    {
        return Err(Reason::RestoreFailed.because(format!(
            "a snapshot of other volumes has this name: {ids}; use another name"
        )));
    }
    plan.confirm(cache, Kind::Snapshot, &snapshot.meta.name);
    plan.add_finalizer(&snapshot.meta);
    for data in found {
        lifecycle::transition(data, Transition::Adopt, plan, |spec, _| {
            spec.attributes.owner.uid.clone_from(&snapshot.meta.uid);
            spec.attributes.installation = installation.as_str().into();
            spec.attributes.released_at = None;
            spec.attributes.set_moved_to(None);
        });
    }
    plan.event(
        &snapshot.meta,
        EventReason::Restored,
        &format!("it has the existing data {ids}"),
    );
    installation::ready(cache)?;
    Err(Reason::Provisioning.because("it is taking up its existing data"))
}

fn give_up(piece: &StoredVolume, keep_for: Delay, awaited_by: Vec<String>, plan: &mut Plan) {
    let now = plan.now;
    if !piece.is_released() {
        lifecycle::transition(piece, Transition::Release, plan, |spec, status| {
            spec.attributes.released_at = Some(now);
            spec.attributes.keep_for = keep_for;
            status.awaited_by = awaited_by;
        });
    }
}

/// How long a deleted Snapshot's data stays.
fn delay_of(cache: &Cache, snapshot: &Snapshot, piece: &StoredVolume) -> Delay {
    let (asked, usual) = (
        take::keep_for(snapshot),
        DEFAULT_KEEP_FOR.min(cache.settings.max_keep_for),
    );
    // Before snapshots recorded a lineage the default was 0s, and a default cannot be told from a wish.
    let has_former_default = asked == Delay::ZERO && piece.attributes().lineage.is_none();
    if snapshot.meta.annotation(names::ROTATED) == Some(&snapshot.meta.uid) {
        Delay::ZERO
    } else if asked == DEFAULT_KEEP_FOR || has_former_default {
        usual
    } else {
        asked
    }
}

/// The deletion of a CRD shows first as that of its objects, and is nobody's wish to be rid of their data.
fn release(cache: &Cache, snapshot: &Snapshot, pieces: &[&StoredVolume], plan: &mut Plan) {
    let has_crd = staying(&cache.crds, names::SNAPSHOT_CRD).is_some();
    if has_crd && cache.installation().is_some() {
        plan.confirm_installation(cache);
        plan.confirm(cache, Kind::Crd, &Name::of(names::SNAPSHOT_CRD));

        let has_failed = snapshot.reason() == Some(Reason::CopyFailed);
        let named = cache.stored_volumes.by(By::Snapshot, snapshot.meta.name.as_str());
        let arriving = named.filter(|it| it.attributes().owner.uid == snapshot.meta.uid && snapshots::is_arriving(it));
        for piece in pieces.iter().copied().chain(arriving) {
            if has_failed {
                give_up(piece, Delay::ZERO, Vec::new(), plan);
            } else {
                give_up(
                    piece,
                    delay_of(cache, snapshot, piece),
                    clones::awaited_by(cache, piece),
                    plan,
                );
            }
        }
    }
    plan.drop_finalizer(&snapshot.meta, names::FINALIZER);
}
