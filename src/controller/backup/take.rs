//! Takes a backup: waits for its turn, has a Snapshot taken, and has a Job read that in place.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::job::{self, Progress};
use super::target;
use crate::api::task::Layout;
use crate::api::task::{Mount, Outcome, Work};
use crate::api::{BackedUpVolume, BackupPhase, BackupStatus, Condition, Feature, Reason, SnapshotSpec, StoredBackup};
use crate::cache::{Backup, BackupTarget, By, Cache, Kind, Name, Snapshot, StoredVolume};
use crate::domain::{backup, schedule, source, store};
use crate::runtime::objects::{self, BerthObject};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Bytes, Delay, Replaced, RequestKind};

/// How long it keeps its turn while its Snapshot cannot be taken or read.
const PATIENCE: Delay = Delay::Seconds(600);

fn own_name(backup: &Backup) -> String {
    job::name("backup", &[&backup.meta.uid])
}

/// A namespace's users can make any Snapshot of that name.
fn snapshot_of<'c>(cache: &'c Cache, backup: &Backup) -> Option<&'c Snapshot> {
    let found = cache.snapshots.get(backup.meta.name.sibling(&own_name(backup)));
    found.filter(|it| it.spec.volumes == backup.spec.volumes)
}

pub fn drop_snapshot(cache: &Cache, backup: &Backup, plan: &mut Plan) {
    if let Some(snapshot) = snapshot_of(cache, backup) {
        plan.delete(&snapshot.meta);
    }
}

pub fn run(cache: &Cache, backup: &Backup, new: &mut BackupStatus, plan: &mut Plan) -> ReadyCondition {
    if backup.status.phase != BackupPhase::Running {
        return queue(cache, backup, new, plan).unwrap_or_else(|wait| {
            (new.phase, new.node) = (BackupPhase::Waiting, None);
            wait
        });
    }
    let outcome = advance(cache, backup, new, plan);
    outcome.unwrap_or_else(|why| {
        (new.phase, new.percent) = (BackupPhase::Failed, None);
        Reason::BackupFailed.because(why)
    })
}

/// An error is a wait that keeps no place in line.
fn queue(
    cache: &Cache,
    backup: &Backup,
    new: &mut BackupStatus,
    plan: &mut Plan,
) -> Result<ReadyCondition, ReadyCondition> {
    let name = &backup.meta.name;
    let target = backup::target(cache, &backup.spec.to, name.namespace())?;
    let mut node = "";
    for volume in &backup.spec.volumes {
        let data = source::data_of(cache, &name.sibling(volume))?;
        store::supports(store::reachable(cache, &data.attributes().store)?, Feature::Backup)?;
        if !node.is_empty() && node != data.status.node {
            return Err(Reason::InvalidSpec.because(format!(
                "spec.volumes: they must be on one node, and {volume} is not on {node}"
            )));
        }
        node = &data.status.node;
    }
    schedule::max_pause(cache, name, &backup.spec.volumes)?;
    backup::answers(target).inspect_err(|_| target::ask_for_listing(target, backup.meta.created, plan))?;
    if target::is_being_pruned(cache, target, plan) {
        return Err(Reason::Copying.because("it waits until its target has been pruned"));
    }
    (new.phase, new.node) = (BackupPhase::Queued, Some(node.into()));

    let place = |it: &Backup| {
        (
            it.status.phase != BackupPhase::Running,
            it.meta.created,
            it.meta.name.clone(),
        )
    };
    // One target's trouble holds up no other's backups, and a dead node's holds up no other node's.
    let is_stuck = |it: &Backup| it.reason() == Some(Reason::Interrupted);
    let ahead = cache
        .backups
        .by(By::Node, node)
        .filter(|other| place(other) < place(backup) && (other.spec.to == backup.spec.to || !is_stuck(other)));
    let limits = &cache.settings.backups;
    if ahead.count() >= limits.per_node {
        return Ok(Reason::Copying.because(format!("it waits its turn on node {node}")));
    }
    if cache.backups.by(By::Running, "").filter(|it| !is_stuck(it)).count() >= limits.at_once {
        return Ok(Reason::Copying.because("it waits its turn in the cluster"));
    }
    // No two are given a turn at once.
    plan.pools.push((Kind::Backup, Name::default()));
    new.phase = BackupPhase::Running;
    Ok(Reason::Copying.because("its snapshot is being taken"))
}

/// An error is why it has failed.
fn advance(cache: &Cache, backup: &Backup, new: &mut BackupStatus, plan: &mut Plan) -> Result<ReadyCondition, String> {
    let name = own_name(backup);
    let progress = job::progress(cache, &name, plan);
    if matches!(
        progress,
        Progress::Ended(Err(_)) | Progress::Running { trouble: Some(_), .. }
    ) && let Some((target, job)) = cache.backup_targets.get(&backup.spec.to).zip(job::find(cache, &name))
    {
        // If the cause is the target's, it then says so, and those behind this one leave the line.
        target::ask_for_listing(target, job.meta.created, plan);
    }
    let running = match progress {
        Progress::Ended(Ok(Outcome::Stored(stored))) => {
            (new.phase, new.percent, new.stored) = (BackupPhase::Done, None, Some(stored.clone()));
            return Ok(Reason::BackedUp.because(format!("it is restic's snapshot {:.8}", stored.snapshot)));
        }
        Progress::Ended(outcome) => return Err(outcome.err().unwrap_or_default()),
        Progress::Running { percent, trouble } => Some((percent, trouble)),
        Progress::Absent => None,
    };
    let target = backup::target(cache, &backup.spec.to, backup.meta.name.namespace()).map_err(|why| why.message)?;
    let Some(snapshot) = snapshot_of(cache, backup) else {
        if running.is_some() {
            return Err("its Snapshot was deleted".into());
        }
        request_snapshot(cache, backup, plan).map_err(|why| why.message)?;
        return Ok(Reason::Copying.because("its snapshot is being taken"));
    };
    if snapshot.reason() != Some(Reason::Taken) {
        return await_snapshot(snapshot, plan);
    }
    let Some((percent, trouble)) = running else {
        start(cache, backup, target, snapshot, plan).map_err(|why| why.message)?;
        return Ok(job::condition(None, None));
    };
    new.percent = percent;
    Ok(job::condition(percent, trouble))
}

fn request_snapshot(cache: &Cache, backup: &Backup, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let (name, volumes) = (&backup.meta.name, &backup.spec.volumes);
    let spec = SnapshotSpec {
        volumes: volumes.clone(),
        max_pause: schedule::max_pause(cache, name, volumes)?.to_string(),
        keep_for: Delay::ZERO.to_string(),
    };
    let own = name.sibling(&own_name(backup));
    if cache.snapshots.get(&own).is_some() {
        return Err(Reason::InvalidSpec.because(format!("a Snapshot of other volumes has the name {}", own.name())));
    }
    if let Some(rejection) = cache.assumed.rejections.get(&backup.meta.key()) {
        return Err(Reason::Rejected.because(&rejection.message));
    }
    let metadata = ObjectMeta {
        owner_references: Some(vec![objects::controlled_by(&backup.meta)]),
        ..Default::default()
    };
    plan.create(Kind::Snapshot, &own, BerthObject::new(metadata, spec));
    Ok(())
}

fn await_snapshot(snapshot: &Snapshot, plan: &mut Plan) -> Result<ReadyCondition, String> {
    let reason = snapshot.reason().unwrap_or(Reason::Copying);
    if reason == Reason::Copying || reason.is_brief() {
        return Ok(Reason::Copying.because("its snapshot is being taken"));
    }
    let message = format!("its snapshot: {}", snapshot.message());
    let since = Condition::ready(&snapshot.status.conditions).map(|it| it.last_transition_time);
    if reason.is_stalled() || plan.due(since.and_then(|it| PATIENCE.after(it))) {
        return Err(message);
    }
    Ok(reason.because(message))
}

fn describe(cache: &Cache, piece: &StoredVolume) -> BackedUpVolume {
    let attributes = piece.attributes();
    let original = cache.stored_volumes.get(piece.origin_id());
    BackedUpVolume {
        name: source::volume_of(piece).into(),
        size: attributes.size,
        block: attributes.block,
        shared: attributes.shared,
        backend: (!attributes.automatic_backend).then(|| attributes.requested_backend()),
        storage_class: attributes.owner.storage_class.clone(),
        lineage: piece.lineage().clone(),
        generation: original.map_or(0, |data| data.attributes().generation),
        files: 0,
        bytes: 0,
    }
}

fn restores_of(cache: &Cache, pieces: &[&StoredVolume]) -> Vec<Replaced> {
    let originals = pieces
        .iter()
        .filter_map(|piece| cache.stored_volumes.get(piece.origin_id()));
    let mut restores: Vec<Replaced> = Vec::new();
    for done in originals.flat_map(|data| &data.attributes().history) {
        if done.by.kind == RequestKind::Restore && restores.iter().all(|known| known.by != done.by) {
            restores.push(Replaced {
                data: None,
                ..done.clone()
            });
        }
    }
    restores
}

fn start(
    cache: &Cache,
    backup: &Backup,
    target: &BackupTarget,
    snapshot: &Snapshot,
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    let (pieces, name) = (source::pieces(cache, snapshot), &backup.meta.name);
    let (Some(cluster), Some(namespace), Some(taken_at), true) = (
        backup::cluster_id(cache),
        cache.namespaces.get(name.namespace()),
        snapshot.status.taken_at,
        pieces.len() == backup.spec.volumes.len(),
    ) else {
        return Ok(());
    };
    let stored = StoredBackup {
        taken_at,
        cluster,
        namespace_uid: namespace.meta.uid.clone(),
        scheduled_for: backup
            .scheduled_for()
            .filter(|it| backup.spec.volumes.iter().any(|name| name == it))
            .map(str::to_owned),
        held: pieces
            .iter()
            .filter_map(|piece| Some(piece.taken()?.held))
            .sum::<Bytes>()
            .ceil(),
        volumes: pieces.iter().map(|piece| describe(cache, piece)).collect(),
        restores: restores_of(cache, &pieces),
        ..StoredBackup::default()
    };
    let earlier = pieces
        .first()
        .and_then(|piece| cache.stored_volumes.get(piece.origin_id()));
    let earlier = earlier.into_iter().flat_map(|data| backup::of_data(cache, data));
    let is_sound = |it: &&Backup| it.spec.to == backup.spec.to && !backup::is_foreign(cache, it);
    let parent = earlier
        .filter(is_sound)
        .max_by_key(|it| (it.spec.volumes == backup.spec.volumes, it.instant()));
    let work = Work::BackUp {
        stored: Box::new(stored),
        keep_for: backup.spec.keep_for.clone(),
        parent: parent.and_then(|it| Some(it.stored()?.snapshot.clone())),
        max_rate: target::max_rate(target)?,
    };
    let mut task = job::task(&backup.meta, target, work);
    task.mounts.extend(pieces.iter().map(|piece| Mount {
        name: source::volume_of(piece).into(),
        data: piece.id.clone(),
        layout: Layout::of(piece.attributes()),
    }));
    job::start(cache, &own_name(backup), target, &task, plan);
    Ok(())
}
