//! Mounts and unmounts for the kubelet. Identity and exclusivity are checked at each call, from the disk and the kernel.

use super::messages::{PublishRequest, VolumeAtPath, VolumeStats, VolumeUsage};
use super::mounters::Mounters;
use super::mounters::pod_uid;
use crate::agent::store::active::ActiveStore;
use crate::agent::store::usage;
use crate::agent::volume::access::{self, NoMount};
use crate::agent::{Agent, blocking, data_key, host_paths, scan_key};
use crate::api::Phase;
use crate::cache::Name;
use crate::runtime::State;
use crate::storage::backend::Publication;
use crate::storage::linux::mount;
use crate::storage::linux::ownership::FsGroup;
use crate::storage::{Entry, Fs, RealFs, subvolume};
use crate::types::{Bytes, Handle, MountOptions, VolumeId};
use jiff::{SignedDuration, Timestamp};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;
use tonic::Status;

/// The kubelet backs off for long after a failure, so a wait that may be short is sat out here.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(8);
/// The kubelet gives a call two minutes.
const PROMOTION_TIMEOUT: Duration = Duration::from_secs(100);
const PAUSE: Duration = Duration::from_millis(25);
/// The epochs of a burst of mounts are reported in one write.
const EPOCH_DELAY: SignedDuration = SignedDuration::from_secs(1);

fn parse_handle(text: &str) -> Result<Handle, Status> {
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

    pub fn mounters<'a>(&'a self, id: &'a VolumeId) -> Mounters<'a> {
        Mounters {
            kubelet_dir: Path::new(&self.settings.kubelet_dir),
            id,
        }
    }

    pub async fn publish(self: Arc<Self>, request: PublishRequest) -> Result<(), Status> {
        request.check()?;
        let (handle, target) = (parse_handle(&request.volume_id)?, self.target(&request.target_path)?);
        let id = handle.data.clone();
        let (request, began, mut pause) = (Arc::new(request), Instant::now(), PAUSE);
        let mut deadline = began + PUBLISH_TIMEOUT;
        let outcome = loop {
            let group = if handle.is_view {
                Ok(None)
            } else {
                self.fs_group(&id, &request).await
            };
            let lock = self.locks.lock(&id).await;
            let (agent, handle, target, request) = (self.clone(), handle.clone(), target.clone(), request.clone());
            let mount = move || {
                let store = agent.store_of(&handle.data).ok_or_else(|| agent.lacks(&handle.data))?;
                store.work(|| agent.mount(&store, &handle, &target, &request, group))
            };
            match lock.run(mount).await? {
                Ok(()) => break Ok(()),
                Err(NoMount::NotYet(_)) if Instant::now() < deadline => tokio::time::sleep(pause).await,
                Err(NoMount::Incoming(_)) if began.elapsed() < PROMOTION_TIMEOUT => {
                    (deadline, pause) = (Instant::now() + PUBLISH_TIMEOUT, PAUSE);
                    self.await_promotion(&id).await;
                }
                Err(NoMount::NotYet(why) | NoMount::Incoming(why)) => break Err(Status::unavailable(why)),
                Err(NoMount::Refused(why)) => break Err(Status::failed_precondition(why)),
            }
            pause = (pause * 2).min(PAUSE * 10);
        };
        self.mounts
            .get_or_create(&vec![(
                "result",
                if outcome.is_ok() { "mounted" } else { "refused" }.into(),
            )])
            .inc();
        outcome.inspect_err(|status| tracing::warn!(%id, why = status.message(), "refused a mount"))
    }

    /// Returns when incoming data has been promoted or dropped, or else after a few seconds.
    async fn await_promotion(&self, id: &VolumeId) {
        let is_over = |state: &mut State| {
            let data = state.cache.stored_volumes.get(id.as_str());
            data.is_none_or(|data| data.status.phase != Phase::Incoming && data.is_recorded())
                .then_some(())
        };
        let _ = tokio::time::timeout(PUBLISH_TIMEOUT / 2, self.runtime.until(is_over)).await;
    }

    /// The pod's `fsGroup`.
    async fn fs_group(&self, id: &VolumeId, request: &PublishRequest) -> Result<Option<FsGroup>, NoMount> {
        let mount = request
            .capability
            .as_ref()
            .and_then(|capability| capability.mount.as_ref());
        let Some(group) = mount
            .and_then(|mount| mount.group.parse().ok())
            .filter(|_| !request.read_only)
        else {
            return Ok(None);
        };
        let is_shared = self.stored_volume(id).map(|data| data.attributes().shared);
        let is_synced = self.runtime.state().is_synced();
        match is_shared {
            Some(is_shared) if is_synced => Ok(Some(FsGroup {
                id: group,
                only_on_root_mismatch: !is_shared && self.is_only_on_root_mismatch(request).await?,
            })),
            _ => Err(self.lacks(id)),
        }
    }

    /// CSI does not pass the change policy on, so that is read from the pod.
    async fn is_only_on_root_mismatch(&self, request: &PublishRequest) -> Result<bool, NoMount> {
        let unknown = |why: String| NoMount::NotYet(format!("cannot read the pod's fsGroupChangePolicy: {why}"));
        let name = Name::new(request.pod("namespace"), request.pod("name"));
        match self.fetch_pod(&name, request.pod("uid")).await {
            Ok(Some(pod)) => Ok(pod["spec"]["securityContext"]["fsGroupChangePolicy"] == "OnRootMismatch"),
            Ok(None) => Err(unknown("it is gone".into())),
            Err(error) => Err(unknown(error.to_string())),
        }
    }

    fn lacks(&self, id: &VolumeId) -> NoMount {
        NoMount::NotYet(format!(
            "no store in use on node {} has {id}; `kubectl get stores` shows where they are",
            self.node
        ))
    }

    fn mount(
        &self,
        store: &ActiveStore,
        handle: &Handle,
        target: &Path,
        request: &PublishRequest,
        group: Result<Option<FsGroup>, NoMount>,
    ) -> Result<(), NoMount> {
        let id = &handle.data;
        store.verify().map_err(|error| NoMount::NotYet(error.to_string()))?;
        // In this order, so that no object from before a new list passes for a synced one.
        let synced = self.runtime.state().is_synced();
        let data = self.stored_volume(id).ok_or_else(|| self.lacks(id))?;
        let (entry, pod) = (store.disk.entry(&store.id, id), |key: &str| request.pod(key));
        let volume = store.volume(id, data.attributes());
        let points = if matches!(entry, Entry::Whole { .. }) {
            volume.mount_points().map_err(failed)?
        } else {
            Vec::new()
        };
        if points.iter().any(|point| point == target) {
            return Ok(());
        }
        // The kubelet asks this for a running pod whose PV has just been made again. It can unmount a target only once,
        // so after any answer but a final refusal it would count the new data as in use until it is restarted.
        if self.mounters(id).is_taken(target).map_err(failed)? {
            return Err(NoMount::Refused(format!(
                "this pod has other data mounted for the claim, and only its successor gets {id}"
            )));
        }
        if !synced {
            return Err(NoMount::NotYet(
                "the agent cannot reach the API server to check the volume's owner".into(),
            ));
        }
        let name = Name::new(pod("namespace"), pod("name"));
        if handle.is_for_job {
            let record = access::may_work_on(&data, &entry, &name, &self.settings.namespace)?;
            return self
                .mount_for_job(store, id, record, target, name.name())
                .map_err(failed);
        }
        let others = self.mounters(id).others(&points, target);
        let record = if handle.is_view {
            access::may_read(&data, &entry, &name)?
        } else {
            access::may_mount(&data, &entry, &name, &others)?
        };
        // As on a local PV, only the first pod's group is applied: a second would take the files from under it.
        let group = if others.is_empty() || record.attributes.shared {
            group?
        } else {
            None
        };
        if points.is_empty() && access::awaits_conversion(&data, record) {
            self.enqueue(data_key(id));
            return Err(NoMount::NotYet(format!("{id} is being converted")));
        }

        let capability = request.capability.clone().unwrap_or_default();
        if capability.mount.is_none() != record.attributes.block {
            return Err(NoMount::Refused(format!("{id} has the other volumeMode")));
        }
        let wishes = capability.mount.unwrap_or_default();
        let mut options = MountOptions::parse(&wishes.flags, record.attributes.backend).map_err(NoMount::Refused)?;
        options
            .flags
            .extend((request.read_only || handle.is_view).then_some("ro"));
        options.allows_exec = self.settings.allow_exec;
        options.is_locked = handle.is_view && !request.read_only;
        let volume = store.volume(id, &record.attributes);
        if points.is_empty() {
            // As for a resize: the pod gets its data either way.
            let _ = store.enforce_limit(id, record);
            let is_read_elsewhere = record.attributes.is_snapshot() || data.status.outgoing.is_some();
            if !is_read_elsewhere && let Err(error) = subvolume::convert(&volume, &host_paths::processes()) {
                tracing::warn!(%id, %error, "cannot make it a subvolume, so its snapshots take longer");
            }
        }
        if matches!(entry, Entry::Whole { resize_due: true, .. }) && points.is_empty() {
            // The pod gets its data whether or not that works, and the next look at the volume reports it.
            let _ = volume.resize().and_then(|()| store.disk.note_resized(id));
            self.enqueue(data_key(id));
        }
        if !handle.is_view {
            self.standbys.leases.admit(&data, pod("uid")).map_err(NoMount::NotYet)?;
        }
        store.raise_epoch(&self.node, None);
        self.runtime
            .change(|state| state.queue.add_at(&scan_key(), Timestamp::now() + EPOCH_DELAY));
        self.notes_of(id).note_mount();
        // A full root disk must not keep a pod from its data.
        let _ = self.mounters(id).note(target, pod("name"));
        volume
            .publish(&Publication {
                target,
                options: &options,
                group,
                needs_label: request.read_only && points.is_empty() && host_paths::has_selinux(),
            })
            .map_err(failed)
    }

    /// `Layout` says what the Job finds there.
    fn mount_for_job(
        &self,
        store: &ActiveStore,
        id: &VolumeId,
        record: &crate::storage::Record,
        target: &Path,
        pod: &str,
    ) -> io::Result<()> {
        if crate::storage::linux::mountinfo::table()?
            .iter()
            .any(|mount| mount.point == target)
        {
            return Ok(());
        }
        let volume = store.volume(id, &record.attributes);
        let mut options = MountOptions::default();
        options.flags.extend(record.attributes.is_snapshot().then_some("ro"));
        let _ = self.mounters(id).note(target, pod);
        if crate::api::task::Layout::of(&record.attributes) != crate::api::task::Layout::Files {
            return mount::bind(&volume.dir(), target, &options);
        }
        if !record.attributes.is_snapshot() {
            // Files that are written under a limit need not be labelled for it afterwards.
            let _ = store.enforce_limit(id, record);
            self.notes_of(id).note_mount();
        }
        volume.publish(&Publication {
            target,
            options: &options,
            group: None,
            needs_label: false,
        })
    }

    /// It needs neither the API server nor the disk, so that a pod can always stop. A standby holds it up only for a time.
    pub async fn unpublish(self: Arc<Self>, request: VolumeAtPath) -> Result<(), Status> {
        request.check()?;
        let (id, target) = (parse_handle(&request.volume_id)?.data, self.target(&request.path)?);
        let (agent, lock, own) = (self.clone(), self.locks.lock(&id).await, id.clone());
        let unmount = move || {
            mount::unmount(&target)?;
            agent.mounters(&own).forget(&target);
            if let Some(pod) = pod_uid(Path::new(&agent.settings.kubelet_dir), &target) {
                agent.standbys.leases.dismiss(&own, &pod);
            }
            Ok::<(), io::Error>(())
        };
        lock.run(unmount).await??;
        self.enqueue(data_key(&id));
        // A drain is over when its pods are gone, and the node may be destroyed just then.
        if !self.flush_to_standby(&id).await {
            return Err(Status::unavailable(format!(
                "{id} is unmounted, and this node may be about to go, so it waits for its standby to have its last writes"
            )));
        }
        Ok(())
    }

    pub async fn stats(self: Arc<Self>, request: VolumeAtPath) -> Result<VolumeStats, Status> {
        request.check()?;
        let id = parse_handle(&request.volume_id)?.data;
        let path = self
            .target(&request.path)
            .map_err(|status| Status::not_found(status.message()))?;
        let attributes = self.stored_volume(&id).map(|data| data.attributes().clone());
        let attributes = attributes.ok_or_else(|| Status::not_found(format!("{id} is not on this node")))?;
        if attributes.block {
            return Ok(VolumeStats {
                usage: vec![VolumeUsage::bytes(attributes.size, Bytes::ZERO, Bytes::ZERO)],
            });
        }
        let space = blocking(move || RealFs.space(&path)).await??;
        let (total, used) = if attributes.backend.capabilities().own_filesystem {
            (space.total, usage::used(&space))
        } else {
            (
                attributes.size,
                self.notes
                    .lock()
                    .get(&id)
                    .and_then(|notes| notes.usage)
                    .unwrap_or_default(),
            )
        };
        let bytes = VolumeUsage::bytes(total, used.bytes, space.available.min(total.saturating_sub(used.bytes)));
        Ok(VolumeStats {
            usage: vec![bytes, VolumeUsage::inodes(used.inodes, space.free_inodes)],
        })
    }
}
