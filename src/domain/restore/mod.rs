//! What a Restore would do now: which data each of its volumes gives up, and which it gets.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use crate::api::{Feature, Fill, Phase, Reason, ReplacedVolume, RestoreSpec, StoredVolumeSpec};
use crate::cache::{Cache, Name, PodPhase, Snapshot, Store, StoredVolume};
use crate::domain::data::consumers;
use crate::domain::moves::target::backend_on;
use crate::domain::request::Request;
use crate::domain::resolution::Resolution;
use crate::domain::room::Need;
use crate::domain::{replacements, resolution, room, source, store, workloads};
use crate::runtime::ReadyCondition;
use crate::types::{Bytes, RequestKind, Requester, VolumeAttributes, VolumeId, digest, some_of};

pub mod backups;
pub mod import;
mod released;
mod standbys;
mod stores;

pub use released::can_be_restored;

pub struct Target {
    pub volume: ReplacedVolume,
    /// Absent for data that is there already.
    pub new: Option<StoredVolumeSpec>,
}

/// What a claim has when a Restore begins.
#[derive(Clone)]
pub enum Present<'c> {
    /// Its data, which may be lost.
    Data(&'c StoredVolume),
    /// It has had this data, which no agent reports.
    Unreported(VolumeId),
    Nothing,
}

impl<'c> Present<'c> {
    pub fn of(cache: &'c Cache, name: &Name) -> Result<Self, ReadyCondition> {
        let Some(request) = Request::named(cache, name).transpose()? else {
            return Ok(Self::Nothing);
        };
        match resolution::resolve(cache, &request) {
            Resolution::Bound { data, .. } if data.status.phase == Phase::Lost => Ok(Self::Data(data)),
            Resolution::Bound { data, .. } if data.status.phase == Phase::Live && data.status.disk.is_some() => {
                Ok(Self::Data(data))
            }
            Resolution::Bound { .. } | Resolution::Adopt { .. } => {
                Err(Reason::Provisioning.because(format!("{} is getting its data", name.name())))
            }
            Resolution::Blocked { .. } | Resolution::Provision { .. } => {
                let had: Option<VolumeId> = request.had.and_then(|id| id.parse().ok());
                let unreported = had.filter(|id| cache.stored_volumes.get(id.as_str()).is_none());
                Ok(unreported.map_or(Self::Nothing, Self::Unreported))
            }
        }
    }

    pub fn data(&self) -> Option<&'c StoredVolume> {
        match self {
            Self::Data(data) => Some(data),
            Self::Unreported(_) | Self::Nothing => None,
        }
    }

    pub fn id(&self) -> Option<VolumeId> {
        match self {
            Self::Data(data) => Some(data.id.clone()),
            Self::Unreported(id) => Some(id.clone()),
            Self::Nothing => None,
        }
    }
}

pub struct Planner<'c> {
    pub cache: &'c Cache,
    /// The Restore's.
    pub name: &'c Name,
    pub spec: &'c RestoreSpec,
    /// The IDs of new data are made from this.
    pub attempt: String,
    pub now: Timestamp,
}

/// A volume that is to get new data: a snapshot's, a backup's, or none.
struct Renewal<'c> {
    request: Request<'c>,
    present: Present<'c>,
    snapshot: Option<&'c StoredVolume>,
    backup: Option<backups::Part<'c>>,
}

pub fn requester(name: &Name, spec: &RestoreSpec) -> Requester {
    Requester {
        kind: RequestKind::Restore,
        name: name.name().into(),
        spec: digest(&[&json!([spec.volumes, spec.from]).to_string()], 16),
    }
}

impl<'c> Planner<'c> {
    /// A volume that has the data already is left out.
    pub fn targets(&self) -> Result<Vec<Target>, ReadyCondition> {
        let from = &self.spec.from;
        if let Some(directory) = &from.directory {
            return Ok(vec![self.import(directory)?]);
        }
        if !from.data.is_empty() {
            return self.released();
        }
        let renewals = if from.empty {
            let volumes = self.spec.volumes.iter();
            volumes.map(|volume| self.renewal(volume, None)).collect()
        } else if !from.backup.is_empty() {
            self.of_backup()
        } else {
            self.rollback()
        };
        self.renew(&renewals?)
    }

    fn new_id(&self, volume: &str) -> VolumeId {
        VolumeId::derive(&[&self.attempt, volume])
    }

    /// What a claim has, once nothing else is replacing that.
    fn present(&self, name: &Name) -> Result<Present<'c>, ReadyCondition> {
        replacements::is_free(self.cache, name, None)?;
        let present = Present::of(self.cache, name)?;
        if let Some(store) = present
            .data()
            .and_then(|data| store::present(self.cache, &data.attributes().store).ok())
        {
            store::supports(store, Feature::Replace)?;
        }
        if let Some(data) = present
            .data()
            .filter(|data| data.exists() && !self.spec.only_if_node_lost)
        {
            check_pods_can_stop(self.cache, name, data)?;
        }
        Ok(present)
    }

    fn rollback(&self) -> Result<Vec<Renewal<'c>>, ReadyCondition> {
        let snapshot = source::ready_snapshot(self.cache, &self.name.sibling(&self.spec.from.snapshot))?;
        let (name, all) = (snapshot.meta.name.name(), &snapshot.spec.volumes);
        let left_out = left_as_they_are(self.cache, snapshot, all);
        if self.spec.volumes.is_empty() && !left_out.is_empty() {
            return Err(Reason::InvalidSpec.because(format!(
                "Snapshot {name} lacks {}, which its pods write to as well, and a database may not start with some of its \
                 volumes old and some new. To roll back part of a pod's volumes, name them in spec.volumes, or with --only {}",
                some_of(&left_out),
                all.join(",")
            )));
        }
        let pieces = source::pieces(self.cache, snapshot);
        let renewal = |volume: &String| match pieces.iter().find(|piece| source::volume_of(piece) == volume) {
            Some(piece) => self.renewal(volume, Some(piece)),
            None => Err(Reason::InvalidSpec.because(format!(
                "Snapshot {name} has no volume {volume:?}; it has {}",
                some_of(all)
            ))),
        };
        let volumes = if self.spec.volumes.is_empty() {
            all
        } else {
            &self.spec.volumes
        };
        volumes.iter().map(renewal).collect()
    }

    fn renewal(&self, volume: &str, snapshot: Option<&'c StoredVolume>) -> Result<Renewal<'c>, ReadyCondition> {
        let name = self.name.sibling(volume);
        let present = self.present(&name)?;
        let Some(request) = Request::named(self.cache, &name).transpose()? else {
            let mut message = format!("this namespace has no volume or Berth claim {volume}");
            if snapshot.is_some() {
                let from = &self.spec.from.snapshot;
                message += &format!("; `berth clone snapshot/{from} {volume} --volume {volume}` makes it again");
            }
            return Err(Reason::ClaimMissing.because(message));
        };
        if matches!(present, Present::Nothing) {
            let message = format!("{volume} has no data to replace; `berth why {volume}` says why");
            return Err(Reason::SourceUnavailable.because(message));
        }
        Ok(Renewal {
            request,
            present,
            snapshot,
            backup: None,
        })
    }

    fn renew(&self, renewals: &[Renewal<'c>]) -> Result<Vec<Target>, ReadyCondition> {
        let (mut targets, mut needs) = (Vec::new(), Vec::new());
        for (renewal, (store, reservation)) in renewals.iter().zip(self.stores(renewals)?) {
            let volume = renewal.request.name().name();
            let id = self.new_id(volume);
            let mut new = self
                .new_data(renewal, store, &id)
                .map_err(|why| why.after(format!("{volume}:")))?;
            new.attributes.reservation = reservation.map(|it| it.meta.name.name().into());
            if reservation.is_none() {
                let scratch = match &new.fill {
                    Fill::Copy(request) => request.room,
                    _ => Bytes::ZERO,
                };
                let (backend, size) = (new.attributes.requested_backend(), new.attributes.size + scratch);
                needs.push(Need { store, backend, size });
            }
            let volume = ReplacedVolume {
                name: volume.into(),
                from: renewal.present.id(),
                to: id,
                store: store.id.clone(),
            };
            targets.push(Target { volume, new: Some(new) });
        }
        room::fit_together(self.cache, &needs)
            .map_err(|why| why.after("its present data is kept beside the new, and"))?;
        room::admit_together(self.cache, self.name.namespace(), &needs)?;
        Ok(targets)
    }

    fn new_data(&self, renewal: &Renewal, store: &Store, id: &VolumeId) -> Result<StoredVolumeSpec, ReadyCondition> {
        let cache = self.cache;
        store::writable(cache, store)?;
        store::supports(store, Feature::Replace)?;
        let model = match renewal.present.data() {
            Some(data) => Some(VolumeAttributes {
                store: store.id.clone(),
                backend: backend_on(data, store),
                ..data.attributes().clone()
            }),
            None => renewal.request.attributes(cache, &store.id),
        };
        let model = model.ok_or_else(|| Reason::Provisioning.because("its namespace is not known yet"))?;
        let mut attributes = VolumeAttributes {
            lineage: renewal.snapshot.map(|piece| piece.lineage().clone()),
            created_at: Some(self.now),
            ..replacements::incoming(&model, &requester(self.name, self.spec), renewal.present.id().as_ref())
        };
        if let Some(part) = renewal.backup {
            store::supports(store, Feature::Backup)?;
            part.shape(&mut attributes)?;
            if renewal.present.data().is_none() && renewal.request.has_automatic_backend(cache, None) {
                (attributes.automatic_backend, attributes.backend) = (true, store::automatic_backend(store));
            }
        }
        let Some(piece) = renewal.snapshot else {
            return Ok(StoredVolumeSpec::new(attributes, Fill::Nothing));
        };
        source::can_be_copied(piece, attributes.size, attributes.block)?;
        let request = source::copy_request(cache, piece, id, &attributes, &store.status.node)?;
        if request.remote {
            store::can_transfer(cache, store)?;
            store::can_transfer(cache, store::present(cache, &piece.attributes().store)?)?;
        }
        Ok(StoredVolumeSpec::new(attributes, Fill::Copy(Box::new(request))))
    }
}

/// The claims that are written together with some volumes of a Snapshot, and that a rollback of those leaves newer.
pub fn left_as_they_are(cache: &Cache, snapshot: &Snapshot, volumes: &[String]) -> BTreeSet<String> {
    let name = &snapshot.meta.name;
    let mut others: BTreeSet<String> = snapshot.spec.volumes.iter().cloned().collect();
    others.extend(snapshot.status.left_out.iter().cloned());
    for volume in volumes {
        others.extend(workloads::written_with(cache, &name.sibling(volume)));
        for pod in workloads::absent_users(cache, &name.sibling(volume)) {
            others.extend(workloads::written_by(&pod).cloned());
        }
    }
    others.retain(|other| !volumes.contains(other) && cache.claims.get(name.sibling(other)).is_some());
    others
}

/// No kubelet says that a pod on a dead node has stopped. A Restore that began now would end when the node returned, and
/// then replace data that is sound.
fn check_pods_can_stop(cache: &Cache, name: &Name, data: &StoredVolume) -> Result<(), ReadyCondition> {
    let node = &data.status.node;
    let is_down = cache.nodes.get(node).is_some_and(|it| !it.ready);
    if is_down && consumers::pods_of(cache, name).any(|pod| pod.phase == PodPhase::Running) {
        return Err(Reason::NodeUnavailable.because(format!(
            "node {node} is down, so the pods of {} cannot be stopped. If it is dead, run `berth forget {node}` first",
            name.name()
        )));
    }
    Ok(())
}
