//! Berth's own kinds, and how they are indexed.

use super::object::{Body, Object, Parsed, SpecAndStatus, typed};
use super::shared::Shared;
use super::{By, Constraints, DataSource, Meta, Name, Pod};
use crate::api::{
    CopyRequest, Fault, Fill, Loan, Phase, ReleasedVolumeSpec, ReleasedVolumeStatus, ReservationSpec,
    ReservationStatus, Stage, StoreSpec, StoreStatus, StoredVolumeSpec, StoredVolumeStatus, VolumeSpec, VolumeStatus,
    names, upgrade,
};
use crate::types::{Backend, Bytes, Role, StoreId, Taken, VolumeAttributes, VolumeId};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;

pub type Reservation = Object<ReservationBody>;
pub type BerthVolume = Object<BerthVolumeBody>;
pub type ReleasedVolume = Object<ReleasedVolumeBody>;
pub type Store = Object<StoreBody>;
pub type StoredVolume = Object<StoredVolumeBody>;

pub type ReservationBody = SpecAndStatus<Arc<ReservationSpec>, ReservationStatus>;

impl Body for ReservationBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.keep_own_annotations();
        static SPECS: Shared<ReservationSpec> = Shared::new();
        let spec: ReservationSpec = typed(&json["spec"])?;
        Ok(Self::with_spec(SPECS.share_read_from(&json["spec"], spec), json))
    }

    fn keys(this: &Reservation) -> Vec<(By, Name)> {
        let (name, group) = (&this.meta.name, &this.spec.spread_group);
        let keys = [
            this.status.node.as_deref().map(|node| (By::Node, Name::of(node))),
            this.status
                .store
                .as_ref()
                .map(|store| (By::Store, Name::of(store.as_str()))),
            (!group.is_empty()).then(|| (By::Label, name.sibling(group))),
            this.instance().map(|instance| (By::Instance, name.sibling(instance))),
            this.meta
                .controller
                .as_ref()
                .map(|owner| (By::Owner, Name::of(&owner.uid))),
            this.lends().then(|| (By::Lending, Name::default())),
        ];
        let borrowers = this.status.loans.iter().map(|loan| (By::Borrower, Name::of(&loan.pod)));
        keys.into_iter().flatten().chain(borrowers).collect()
    }
}

impl Reservation {
    /// Whom it is for, if Berth made it for the reserved tier.
    pub fn instance(&self) -> Option<&str> {
        self.meta.annotation(names::INSTANCE)
    }

    pub fn lends(&self) -> bool {
        self.spec.lend.is_some() || self.spec.schedule.is_some()
    }

    /// Whether it has made the pod a loan that it has not recalled.
    pub fn has_open_loan_to(&self, pod: &Pod) -> bool {
        self.loan_to(pod).is_some_and(|loan| loan.recalled_at.is_none())
    }

    pub fn loan_to(&self, pod: &Pod) -> Option<&Loan> {
        self.status.loans.iter().find(|loan| loan.uid == pod.meta.uid)
    }

    /// Whether it holds another's room on the target of a Move, or beside a standby.
    pub fn is_stand_in(&self) -> bool {
        self.meta.annotation(names::STANDS_IN_ON).is_some()
    }

    /// The nodes that it may be placed on.
    pub fn constraints(&self) -> Constraints {
        let affinity = self.spec.node_affinity.as_ref();
        Constraints {
            selector: self.spec.node_selector.clone(),
            required: affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.clone()),
            ..Constraints::default()
        }
    }
}

pub type BerthVolumeBody = SpecAndStatus<Arc<VolumeSpec>, VolumeStatus>;

impl Body for BerthVolumeBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        static SPECS: Shared<VolumeSpec> = Shared::new();
        let spec = VolumeSpec::deserialize(&json["spec"])?;
        Ok(Self::with_spec(SPECS.share_read_from(&json["spec"], spec), json))
    }

    fn keys(this: &BerthVolume) -> Vec<(By, Name)> {
        let (source, reservation) = (&this.spec.restore_from, &this.spec.reservation);
        let keys = [
            (!source.is_empty()).then(|| (By::StoredVolume, Name::of(source))),
            (!reservation.is_empty()).then(|| (By::Reservation, this.meta.name.sibling(reservation))),
            this.source()
                .filter(|_| this.status.volume_id.is_none())
                .map(|source| (By::Source, this.meta.name.sibling(source.name()))),
        ];
        keys.into_iter().flatten().collect()
    }
}

impl BerthVolumeBody {
    /// What it is to start as a copy of.
    pub fn source(&self) -> Option<DataSource> {
        DataSource::of_copy(self.spec.copy_of.as_ref()?)
    }
}

pub type ReleasedVolumeBody = SpecAndStatus<ReleasedVolumeSpec, Option<ReleasedVolumeStatus>>;

impl Body for ReleasedVolumeBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        Ok(Self::with_spec(typed(&json["spec"]).unwrap_or_default(), json))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoreBody {
    pub id: StoreId,
    pub spec: StoreSpec,
    pub status: StoreStatus,
}

impl Body for StoreBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        Ok(Self {
            id: Deserialize::deserialize(&json["metadata"]["name"])?,
            spec: typed(&json["spec"])?,
            status: StoreStatus::deserialize(&json["status"])?,
        })
    }

    fn keys(this: &Store) -> Vec<(By, Name)> {
        vec![(By::Node, Name::of(&this.status.node))]
    }
}

impl StoreBody {
    pub fn describe(&self) -> String {
        let StoreStatus { node, path, class, .. } = &self.status;
        let class = if class.is_empty() {
            String::new()
        } else {
            format!(", class {class}")
        };
        format!("{} ({node}:{path}{class})", self.id)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredVolumeBody {
    pub id: VolumeId,
    pub spec: StoredVolumeSpec,
    pub status: StoredVolumeStatus,
    /// The spec and the status as they are stored, if that is in an earlier release's form.
    pub former: Option<Box<Value>>,
    /// A field of the spec that this release does not know, while there is no data yet.
    pub unknown_field: Option<Box<str>>,
}

fn unknown_field(stored: &Value, spec: &StoredVolumeSpec) -> Option<Box<str>> {
    let known = serde_json::json!(spec);
    let is_set = |value: &Value| !value.is_null() && *value != false && *value != 0;
    let mut fields = stored.as_object()?.iter();
    let (name, _) = fields.find(|(name, value)| known.get(name).is_none() && is_set(value))?;
    Some(name.as_str().into())
}

impl Body for StoredVolumeBody {
    fn parse(json: &Value, _: &mut Meta) -> Parsed<Self> {
        static UIDS: Shared<str> = Shared::new();
        let upgraded = upgrade::stored_volume(json);
        let (spec_json, status_json) = match &upgraded {
            Some((spec, status)) => (spec, status),
            None => (&json["spec"], &json["status"]),
        };
        let mut spec = StoredVolumeSpec::deserialize(spec_json)?;
        let attributes = &mut spec.attributes;
        for uid in [&mut attributes.installation, &mut attributes.owner.namespace_uid] {
            *uid = UIDS.share(uid.clone());
        }
        let status = StoredVolumeStatus::deserialize(status_json)?;
        let as_stored = || Box::new(serde_json::json!({"spec": json["spec"], "status": json["status"]}));
        Ok(Self {
            id: Deserialize::deserialize(&json["metadata"]["name"])?,
            former: upgraded.is_some().then(as_stored),
            unknown_field: status.disk.is_none().then(|| unknown_field(spec_json, &spec)).flatten(),
            spec,
            status,
        })
    }

    fn keys(this: &StoredVolume) -> Vec<(By, Name)> {
        let owner = this.owner_name();
        let attributes = this.attributes();
        let mut keys = vec![
            (By::Store, Name::of(attributes.store.as_str())),
            (By::Label, Name::of(owner.namespace())),
        ];
        if let Some(name) = &attributes.reservation {
            keys.push((By::Reservation, owner.sibling(name)));
        }
        if let Some(first) = &attributes.lineage
            && !attributes.is_snapshot()
        {
            keys.push((By::Lineage, Name::of(first.as_str())));
        }
        keys.extend(this.superseded_by().map(|id| (By::Successor, Name::of(id.as_str()))));
        if this.is_unowned() {
            keys.push((By::Unowned, Name::of(owner.namespace())));
        }
        // A snapshot may have the name of a claim, and is never that claim's data.
        if attributes.is_snapshot() {
            keys.push((By::Snapshot, owner));
        } else if this.is_standby() {
            keys.push((By::Standby, owner));
            keys.extend(this.silent_since().map(|_| (By::Silent, Name::default())));
        } else {
            keys.push((By::Claim, owner));
        }
        if let Some(origin) = attributes.origin() {
            keys.push((By::Origin, Name::of(origin.data.as_str())));
            keys.push((By::TakenAs, Name::of(this.taken_as().as_str())));
        }
        if let Some(request) = this.copy_request() {
            keys.push((By::StoredVolume, Name::of(request.data.as_str())));
        }
        keys
    }
}

impl StoredVolume {
    /// For data with no record of that, the age of this object is the best guess.
    pub fn made_at(&self) -> Timestamp {
        self.attributes().created_at.unwrap_or(self.meta.created)
    }
}

impl StoredVolumeBody {
    pub fn attributes(&self) -> &VolumeAttributes {
        &self.spec.attributes
    }

    pub fn owner_name(&self) -> Name {
        Name::new(&self.attributes().owner.namespace, &self.attributes().owner.name)
    }

    /// What all the data of one volume has in common, through Moves and rollbacks, and its snapshots too.
    pub fn lineage(&self) -> &VolumeId {
        let attributes = self.attributes();
        let of_snapshot = attributes.origin().map(|origin| &origin.data);
        attributes.lineage.as_ref().or(of_snapshot).unwrap_or(&self.id)
    }

    /// The ID that a snapshot's data had when it was taken. It stands for the snapshot wherever that has moved.
    pub fn taken_as(&self) -> &VolumeId {
        let from = self
            .attributes()
            .copied_from
            .as_ref()
            .filter(|_| self.attributes().is_snapshot());
        from.and_then(|from| from.snapshot.as_ref()).unwrap_or(&self.id)
    }

    /// Whether the data can still be had.
    pub fn exists(&self) -> bool {
        !matches!(self.status.phase, Phase::Erasing | Phase::Lost)
    }

    /// Whether it has no owner, or one that is being deleted and waits for its pods.
    pub fn is_unowned(&self) -> bool {
        match self.status.phase {
            Phase::Incoming => false,
            Phase::Live => self.status.last_consumers.is_some(),
            Phase::Released | Phase::Orphaned | Phase::Erasing | Phase::Lost => true,
        }
    }

    /// Whether its owner gave it up on purpose.
    pub fn is_released(&self) -> bool {
        self.attributes().released_at.is_some()
    }

    /// The size that its pods can use.
    pub fn capacity(&self) -> Bytes {
        match &self.status.disk {
            Some(disk) if !self.is_from_backup() => disk.filesystem_size.unwrap_or(disk.size),
            _ => self.attributes().size,
        }
    }

    /// The backend that it has, which is not one that it was only asked to be converted to.
    pub fn backend_on_disk(&self) -> Backend {
        match (self.attributes().backend, &self.status.disk) {
            (Backend::Quota, Some(disk)) if disk.quota.is_none() && !self.is_from_backup() => Backend::Directory,
            (backend, _) => backend,
        }
    }

    pub fn role(&self) -> &Role {
        &self.attributes().role
    }

    pub fn copy_request(&self) -> Option<&CopyRequest> {
        match &self.spec.fill {
            Fill::Copy(request) => Some(request),
            _ => None,
        }
    }

    /// Whether its agent last found all of it on the disk.
    pub fn is_whole(&self) -> bool {
        let is_damaged = matches!(
            self.status.fault(),
            Some(Fault::Missing | Fault::RecordDamaged | Fault::CopyFailed)
        );
        self.exists() && self.status.disk.is_some() && !is_damaged
    }

    /// Whether the record on disk has its generation.
    pub fn is_recorded(&self) -> bool {
        let on_disk = self.status.disk.as_ref().map(|disk| disk.generation);
        on_disk == Some(self.attributes().generation)
    }

    /// How far its replacement has come, if it has one.
    pub fn stage(&self) -> Option<Stage> {
        Some(self.status.outgoing.as_ref()?.stage)
    }

    pub fn percent(&self) -> Option<u8> {
        self.status.progress.as_ref()?.percent
    }

    /// Whether a backup tool made this object, with no status, and no agent has compared it with the disk yet.
    pub fn is_from_backup(&self) -> bool {
        self.status.disk.as_ref().is_some_and(|disk| disk.serial == 0)
    }

    /// For a snapshot: the ID of the data that it was taken of. Otherwise empty.
    pub fn origin_id(&self) -> &str {
        self.attributes().origin().map_or("", |origin| origin.data.as_str())
    }

    pub fn is_standby(&self) -> bool {
        self.attributes().standby_of().is_some()
    }

    /// For a standby: since when its primary's node has given no sign of life.
    pub fn silent_since(&self) -> Option<Timestamp> {
        self.status.report.as_ref()?.silent_since
    }

    /// For a standby that has had a round of its present primary.
    pub fn lag(&self) -> Option<crate::types::Delay> {
        self.status.report.as_ref()?.lag
    }

    pub fn sealed(&self) -> Option<&crate::types::Sealed> {
        self.status.disk.as_ref()?.sealed.as_deref()
    }

    /// Whether it has been failed over, or is about to be, and no pod can run on it any more.
    pub fn has_expired(&self) -> bool {
        self.status.revocation.as_ref().is_some_and(|it| it.has_expired)
    }

    pub fn is_superseded(&self) -> bool {
        matches!(self.role(), Role::Superseded(_))
    }

    pub fn superseded_by(&self) -> Option<&VolumeId> {
        match self.role() {
            Role::Superseded(superseded) => superseded.by.as_ref(),
            _ => None,
        }
    }

    /// The data that is about to take its place, if its record says so.
    pub fn fence(&self) -> Option<&VolumeId> {
        self.status.disk.as_ref()?.fence.as_ref()
    }

    /// How it was taken, if it is a snapshot that is on disk.
    pub fn taken(&self) -> Option<&Taken> {
        self.status.disk.as_ref()?.taken.as_deref()
    }

    /// The room that it takes from its store. What a snapshot holds is counted with the others of its source.
    pub fn charge(&self) -> Bytes {
        let attributes = self.attributes();
        let for_copying = match &self.spec.fill {
            Fill::Copy(request) => request.room,
            Fill::Move(request) => request.room,
            Fill::Nothing | Fill::Import(_) | Fill::Claim(_) => Bytes::ZERO,
        };
        match (self.status.phase, &self.status.disk) {
            (Phase::Lost, _) => Bytes::ZERO,
            _ if attributes.is_snapshot() => for_copying,
            (_, Some(disk)) => attributes.size.max(disk.size).max(disk.over_size.unwrap_or_default()),
            (_, None) => attributes.size + for_copying,
        }
    }
}
