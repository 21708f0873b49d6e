//! Mounts and unmounts for the kubelet. Identity and exclusivity are checked at each call, from the disk and the kernel.

use super::messages::{PublishRequest, StatsResponse, VolumeUsage};
use super::{Agent, blocking, data_key, survey_key, usage};
use crate::model::{Backend, VolumeId};
use crate::plan::disk::{self, NoMount};
use crate::store::{Entry, Fs, MountOptions, RealFs, mount};
use crate::world::Name;
use jiff::{SignedDuration, Timestamp};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;
use tonic::Status;

/// The kubelet backs off for long after a failure, so a wait that may be short is sat out here.
const PATIENCE: Duration = Duration::from_secs(8);
const PAUSE: Duration = Duration::from_millis(25);
/// The epochs of a burst of mounts are reported in one write.
const EPOCH_DELAY: SignedDuration = SignedDuration::from_secs(1);

fn parse_id(text: &str) -> Result<VolumeId, Status> {
    text.parse().map_err(|error| Status::not_found(format!("{error}")))
}

fn failed(error: io::Error) -> NoMount {
    NoMount::Refused(error.to_string())
}

impl Agent {
    fn target(&self, text: &str) -> Result<PathBuf, Status> {
        let (path, dir) = (PathBuf::from(text), &self.settings.kubelet_dir);
        if !path.starts_with(dir) || path.components().any(|part| part == Component::ParentDir) {
            return Err(Status::invalid_argument(format!(
                "{text:?} is not under {dir}; set the chart's value kubeletDir"
            )));
        }
        Ok(path)
    }

    pub(super) async fn publish(self: Arc<Self>, request: PublishRequest) -> Result<(), Status> {
        let (id, target) = (parse_id(&request.volume_id)?, self.target(&request.target_path)?);
        let (request, began, mut pause) = (Arc::new(request), Instant::now(), PAUSE);
        let outcome = loop {
            let (agent, id, target, request) = (self.clone(), id.clone(), target.clone(), request.clone());
            match blocking(move || agent.locks.with(&id, || agent.mount(&id, &target, &request))).await? {
                Ok(()) => break Ok(()),
                Err(NoMount::NotYet(_)) if began.elapsed() < PATIENCE => tokio::time::sleep(pause).await,
                Err(NoMount::NotYet(why)) => break Err(Status::unavailable(why)),
                Err(NoMount::Refused(why)) => break Err(Status::failed_precondition(why)),
            }
            pause = (pause * 2).min(PAUSE * 10);
        };
        self.mounts.get_or_create(&vec![("result", if outcome.is_ok() { "mounted" } else { "refused" }.into())]).inc();
        outcome.inspect_err(|status| tracing::warn!(%id, why = status.message(), "refused a mount"))
    }

    fn mount(&self, id: &VolumeId, target: &Path, request: &PublishRequest) -> Result<(), NoMount> {
        let away = || {
            NoMount::NotYet(format!(
                "no store in use on node {} has {id}; `kubectl get stores` shows where they are",
                self.node
            ))
        };
        let store = self.store_of(id).ok_or_else(away)?;
        store.verify().map_err(|error| NoMount::NotYet(error.to_string()))?;
        let (data, synced) = {
            let state = self.engine.state();
            (state.world.data.get(id.as_str()).cloned().ok_or_else(away)?, state.unsynced.is_empty())
        };
        let (entry, pod) = (store.disk.entry(&store.id, id), |key: &str| request.pod(key));
        let volume = mount::Volume { disk: &store.disk, id, terms: data.terms() };
        let points =
            if matches!(entry, Entry::Whole { .. }) { volume.mount_points().map_err(failed)? } else { Vec::new() };
        if points.iter().any(|point| point == target) {
            return Ok(());
        }
        if !synced {
            return Err(NoMount::NotYet("the agent cannot reach the API server to check the volume's owner".into()));
        }
        // The kubelet's paths for a pod have its UID in them.
        let theirs = points.iter().filter(|point| !point.iter().any(|part| part == pod("uid")));
        let other = theirs
            .filter_map(|point| point.strip_prefix(&self.settings.kubelet_dir).ok())
            .next()
            .map(|point| point.display().to_string());
        let record = disk::may_mount(&data, &entry, &Name::new(pod("namespace"), pod("name")), other.as_deref())?;

        let capability = request.capability.clone().unwrap_or_default();
        if capability.mount.is_none() != record.terms.block {
            return Err(NoMount::Refused(format!("{id} has the other volumeMode")));
        }
        let wishes = capability.mount.unwrap_or_default();
        let mut options = MountOptions::parse(&wishes.flags, record.terms.backend).map_err(NoMount::Refused)?;
        options.flags.extend(request.read_only.then_some("ro"));
        let volume = mount::Volume { terms: &record.terms, ..volume };
        if matches!(entry, Entry::Whole { resize_due: true, .. }) && points.is_empty() {
            // The pod gets its data whether or not that works, and the next look at the volume reports it.
            let _ = volume.resize().and_then(|()| store.disk.note_resized(id));
            self.wake(data_key(id));
        }
        store.raise_epoch(&self.node);
        self.engine.change(|state| state.queue.add_at(&survey_key(), Timestamp::now() + EPOCH_DELAY));
        self.notes.lock().entry(id.clone()).or_default().touched = true;
        volume.publish(target, &options, wishes.group.parse().ok()).map_err(failed)
    }

    /// It needs neither the API server nor the disk, so that a pod can always stop.
    pub(super) async fn unpublish(self: Arc<Self>, id: &str, target: &str) -> Result<(), Status> {
        let (id, target) = (parse_id(id)?, self.target(target)?);
        blocking(move || {
            self.locks.with(&id, || mount::unmount(&target))?;
            self.wake(data_key(&id));
            Ok(())
        })
        .await?
    }

    pub(super) async fn stats(self: Arc<Self>, id: &str, path: &str) -> Result<StatsResponse, Status> {
        let (id, path) = (parse_id(id)?, self.target(path)?);
        let terms = self.engine.state().world.data.get(id.as_str()).map(|data| data.terms().clone());
        let terms = terms.ok_or_else(|| Status::not_found(format!("{id} is not on this node")))?;
        if terms.block {
            return Ok(StatsResponse {
                usage: vec![VolumeUsage::bytes(terms.size, Default::default(), Default::default())],
            });
        }
        let space = blocking(move || RealFs.space(&path)).await??;
        let (total, used) = match terms.backend {
            Backend::Image => (space.total, usage::used(&space)),
            Backend::Directory => {
                (terms.size, self.notes.lock().get(&id).and_then(|notes| notes.usage).unwrap_or_default())
            }
        };
        let bytes = VolumeUsage::bytes(total, used.bytes, space.available.min(total - used.bytes));
        Ok(StatsResponse { usage: vec![bytes, VolumeUsage::inodes(used.inodes, space.free_inodes)] })
    }
}
