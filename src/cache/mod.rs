//! The cluster as one process knows it: indexed tables of trimmed objects, fed by watches, that reconcilers read.

mod assume;
mod backup;
mod berth;
mod core;
mod core_pv;
mod cron_job;
mod job;
mod name;
pub mod object;
mod pod;
mod pvc;
mod replacement;
mod shared;
mod snapshot;
mod table;
mod workload;

pub use self::core::*;
pub use assume::AssumeCache;
pub use backup::*;
pub use berth::*;
pub use core_pv::*;
pub use cron_job::{CronJob, CronJobBody};
pub use job::{Job, JobBody, Run};
pub use name::Name;
pub use object::Meta;
pub use pod::{Constraints, Pod, PodPhase, ReservationUse};
pub use pvc::*;
pub use replacement::*;
pub use snapshot::*;
pub use table::{AnyTable, By, Table, Topic, topic};
pub use workload::{Template, Workload, WorkloadBody};

use crate::api::{AgentReport, names};
use crate::config::Settings;

macro_rules! kinds {
    ($($kind:ident $table:ident: $body:ty = $version:literal $name:literal $plural:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$kind => $version),* }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name),* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => $plural),* }
            }
        }

        pub struct Cache {
            pub settings: Settings,
            pub assumed: AssumeCache,
            /// The kinds that are in use while a list or a replay brings the few changes that their watch has missed.
            pub gaps: std::collections::BTreeSet<Kind>,
            /// When each kind was last listed. etcd may have gone back just before.
            pub listed_at: std::collections::BTreeMap<Kind, jiff::Timestamp>,
            $(pub $table: Table<$body>,)*
        }

        impl Cache {
            pub fn new(settings: Settings) -> Self {
                Self { settings, assumed: AssumeCache::default(), gaps: Default::default(), listed_at: Default::default(), $($table: Table::new(Kind::$kind)),* }
            }

            pub fn table(&self, kind: Kind) -> &dyn AnyTable {
                match kind { $(Kind::$kind => &self.$table),* }
            }

            pub fn table_mut(&mut self, kind: Kind) -> &mut dyn AnyTable {
                match kind { $(Kind::$kind => &mut self.$table),* }
            }
        }
    };
}

kinds! {
    Reservation reservations: ReservationBody = "berth.dev/v1" "Reservation" "reservations";
    BerthVolume volumes: BerthVolumeBody = "berth.dev/v1" "PersistentVolume" "persistentvolumes";
    Snapshot snapshots: SnapshotBody = "berth.dev/v1" "Snapshot" "snapshots";
    Move moves: MoveBody = "berth.dev/v1" "Move" "moves";
    Restore restores: RestoreBody = "berth.dev/v1" "Restore" "restores";
    Backup backups: BackupBody = "berth.dev/v1" "Backup" "backups";
    BackupTarget backup_targets: BackupTargetBody = "berth.dev/v1" "BackupTarget" "backuptargets";
    VolumeSnapshot volume_snapshots: VolumeSnapshotBody = "snapshot.storage.k8s.io/v1" "VolumeSnapshot" "volumesnapshots";
    SnapshotContent contents: ContentBody = "snapshot.storage.k8s.io/v1" "VolumeSnapshotContent" "volumesnapshotcontents";
    GroupContent group_contents: ContentBody = "groupsnapshot.storage.k8s.io/v1beta2" "VolumeGroupSnapshotContent" "volumegroupsnapshotcontents";
    Store stores: StoreBody = "berth.dev/v1" "Store" "stores";
    StoredVolume stored_volumes: StoredVolumeBody = "berth.dev/v1" "StoredVolume" "storedvolumes";
    ReleasedVolume released: ReleasedVolumeBody = "berth.dev/v1" "ReleasedVolume" "releasedvolumes";
    Pod pods: pod::PodBody = "v1" "Pod" "pods";
    Node nodes: NodeBody = "v1" "Node" "nodes";
    Pvc claims: PvcBody = "v1" "PersistentVolumeClaim" "persistentvolumeclaims";
    CorePv pvs: CorePvBody = "v1" "PersistentVolume" "persistentvolumes";
    Namespace namespaces: Bare = "v1" "Namespace" "namespaces";
    Quota quotas: QuotaBody = "v1" "ResourceQuota" "resourcequotas";
    Secret secrets: Whole = "v1" "Secret" "secrets";
    Event events: Bare = "v1" "Event" "events";
    Class classes: ClassBody = "storage.k8s.io/v1" "StorageClass" "storageclasses";
    AttributesClass attributes_classes: AttributesClassBody = "storage.k8s.io/v1" "VolumeAttributesClass" "volumeattributesclasses";
    Capacity capacities: CapacityBody = "storage.k8s.io/v1" "CSIStorageCapacity" "csistoragecapacities";
    PriorityClass priority_classes: PriorityClassBody = "scheduling.k8s.io/v1" "PriorityClass" "priorityclasses";
    Job jobs: JobBody = "batch/v1" "Job" "jobs";
    CronJob cron_jobs: CronJobBody = "batch/v1" "CronJob" "cronjobs";
    Deployment deployments: Bare = "apps/v1" "Deployment" "deployments";
    AnyDeployment all_deployments: WorkloadBody = "apps/v1" "Deployment" "deployments";
    StatefulSet stateful_sets: WorkloadBody = "apps/v1" "StatefulSet" "statefulsets";
    DaemonSet daemon_sets: DaemonSetBody = "apps/v1" "DaemonSet" "daemonsets";
    Lease leases: LeaseBody = "coordination.k8s.io/v1" "Lease" "leases";
    Crd crds: Bare = "apiextensions.k8s.io/v1" "CustomResourceDefinition" "customresourcedefinitions";
    Mutating mutating: Whole = "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "mutatingwebhookconfigurations";
    Validating validating: Whole = "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "validatingwebhookconfigurations";
}

impl Kind {
    /// Whether a healthy cluster may lack it: its CRD is somebody else's, or it came with Kubernetes 1.34.
    pub fn is_often_absent(self) -> bool {
        matches!(
            self,
            Self::VolumeSnapshot | Self::SnapshotContent | Self::GroupContent | Self::AttributesClass
        )
    }

    pub fn has_crd(self) -> bool {
        self.api_version() == names::API_VERSION || self.is_often_absent()
    }

    /// The name that tells it from a kind of another group, such as `persistentvolumes.berth.dev`.
    pub fn qualified(self) -> String {
        self.api_version()
            .split_once('/')
            .map_or(self.plural().into(), |(group, _)| format!("{}.{group}", self.plural()))
    }
}

/// One object, and the reconcile that looks after it.
pub type Key = (Kind, Name);

impl Cache {
    /// Runs a reconcile, and returns with it the topics that it read.
    pub fn tracking<T>(&self, reconcile: impl FnOnce(&Self) -> T) -> (T, Vec<Topic>) {
        for kind in Kind::ALL {
            self.table(*kind).track(Some(Vec::new()));
            self.table(*kind).take_unloaded_read();
        }
        let decision = reconcile(self);
        let mut reads: Vec<Topic> = Kind::ALL
            .iter()
            .filter_map(|kind| self.table(*kind).track(None))
            .flatten()
            .collect();
        reads.sort_unstable();
        reads.dedup();
        (decision, reads)
    }

    /// The kinds that were read while they were not loaded, since this was last asked or tracking began.
    pub fn take_unloaded_reads(&self) -> Vec<Kind> {
        Kind::ALL
            .iter()
            .copied()
            .filter(|kind| self.table(*kind).take_unloaded_read())
            .collect()
    }

    /// The name of an object in Berth's namespace.
    pub fn own(&self, name: &str) -> Name {
        Name::new(&self.settings.namespace, name)
    }

    /// Identifies this installation. There is none while a CRD that data depends on is missing or being deleted.
    pub fn installation(&self) -> Option<String> {
        let uid = |name: &str| {
            self.crds
                .get(name)
                .filter(|crd| crd.meta.deleted.is_none())
                .map(|crd| &crd.meta.uid)
        };
        Some(format!(
            "{}/{}",
            uid(names::VOLUME_CRD)?,
            uid(names::STORED_VOLUME_CRD)?
        ))
    }

    /// The owner of what must go when Berth is uninstalled. There is none once that has begun.
    pub fn controller(&self) -> Option<&Meta> {
        self.deployments
            .get(self.own(names::CONTROLLER))
            .map(|it| &it.meta)
            .filter(|meta| meta.deleted.is_none())
    }

    pub fn report_of(&self, node: &str) -> Option<&AgentReport> {
        self.leases.get(self.own(&names::agent_lease(node)))?.report.as_ref()
    }

    pub fn is_being_drained(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|it| it.is_being_drained())
    }

    /// The PVs that a pod's claims are bound to.
    pub fn pvs_of<'c>(&'c self, pod: &'c Pod) -> impl Iterator<Item = &'c CorePv> {
        let claims = pod
            .claims
            .iter()
            .filter_map(|claim| self.claims.get(pod.meta.name.sibling(claim)));
        claims.filter_map(|claim| self.pvs.get(claim.volume_name.as_ref()?))
    }

    /// The data behind those that are Berth's.
    pub fn data_of<'c>(&'c self, pod: &'c Pod) -> impl Iterator<Item = &'c StoredVolume> {
        self.pvs_of(pod).filter_map(|pv| {
            self.stored_volumes
                .get(pv.data.as_ref().or(pv.view_of.as_ref())?.as_str())
        })
    }
}
