//! Labels, annotations and fixed object names. Berth is one to a cluster, so none depends on the Helm release's name.

use crate::types::{Backend, StoreId};

pub const API_VERSION: &str = "berth.dev/v1";
pub const PREFIX: &str = "berth.dev/";
pub const DRIVER: &str = "csi.berth.dev";
pub const STORAGE_CLASS: &str = "berth";
pub const IMAGE_CLASS: &str = "berth-image";
pub const QUOTA_CLASS: &str = "berth-quota";
/// The class of the claims that Berth makes for volumes that do not wait for a pod.
pub const IMMEDIATE_CLASS: &str = "berth-immediate";
pub const PRIORITY_CLASS: &str = "berth-reserved";
pub const FINALIZER: &str = "berth.dev/protection";
pub const GATE: &str = "berth.dev/reservation";

// Users write these.
pub const RESERVATION: &str = "berth.dev/reservation";
pub const TIER: &str = "berth.dev/tier";
pub const RESERVED: &str = "reserved";
pub const REVOCABLE: &str = "revocable";
/// On a pod of the reserved tier: its Reservation lends, and takes its room back within this time.
pub const LEND: &str = "berth.dev/lend";
/// On a claim: how long its data stays after its deletion.
pub const KEEP_FOR: &str = "berth.dev/keep-for";
pub const RELEASE_AFTER_IDLE: &str = "berth.dev/release-after-idle";
pub const FALLBACK_AFTER: &str = "berth.dev/fallback-after";
pub const RESTORE_FROM: &str = "berth.dev/restore-from";
pub const ON_RECREATE: &str = "berth.dev/on-recreate";
pub const EXCLUSIVE: &str = "berth.dev/exclusive";
/// On a claim: the backend that its data is to be converted to.
pub const CONVERT_TO: &str = "berth.dev/convert-to";
/// On a volume or claim: the longest pause for its scheduled snapshots, its VolumeSnapshots and its clones.
pub const MAX_PAUSE: &str = "berth.dev/max-pause";

/// On a claim: the volume that it wants of the Snapshot that it names as its source.
pub const SOURCE_VOLUME: &str = "berth.dev/source-volume";
/// On a claim: they take the place of its class's parameters for scheduled snapshots.
pub const SNAPSHOT_SCHEDULE: &str = "berth.dev/snapshot-schedule";
pub const SNAPSHOTS_KEPT: &str = "berth.dev/snapshots-kept";
pub const SNAPSHOT_TIME_ZONE: &str = "berth.dev/snapshot-time-zone";

/// On a claim: they take the place of its class's parameters for its standby, and for the loss of its node.
pub const STANDBY_EVERY: &str = "berth.dev/standby-every";
pub const ON_NODE_LOSS: &str = "berth.dev/on-node-loss";
pub const NODE_LOSS_AFTER: &str = "berth.dev/node-loss-after";

/// On a claim: they take the place of its class's parameters for backups.
pub const BACKUP_TO: &str = "berth.dev/backup-to";
pub const BACKUP_SCHEDULE: &str = "berth.dev/backup-schedule";
pub const BACKUP_TIME_ZONE: &str = "berth.dev/backup-time-zone";
pub const BACKUPS_KEPT: &str = "berth.dev/backups-kept";
pub const BACKUP_REHEARSAL: &str = "berth.dev/backup-rehearsal";
/// On another driver's PV, from an admin: its claim's users may have all its files, whatever their modes.
pub const MAY_SWITCH: &str = "berth.dev/may-switch";
/// On a Backup: each new value has it restored and checked once.
pub const REHEARSE: &str = "berth.dev/rehearse";
/// On a BackupTarget: a time. It is listed again unless its last listing began then or later.
pub const LIST_AFTER: &str = "berth.dev/list-after";

// Berth writes these.
/// On a claim: when its schedules of backups and of rehearsals last ran, and when a rehearsal last worked.
pub const BACKUP_SCHEDULED: &str = "berth.dev/backup-scheduled";
pub const REHEARSAL_SCHEDULED: &str = "berth.dev/rehearsal-scheduled";
pub const REHEARSED: &str = "berth.dev/rehearsed";
/// On a Backup, where a backup tool carries it along: the ID of restic's snapshot.
pub const RESTIC_SNAPSHOT: &str = "berth.dev/restic-snapshot";
/// On the pod of a Job that runs restic: that Job's name.
pub const JOB: &str = "berth.dev/job";
/// On a claim: where its standby is, and how far behind.
pub const STANDBY: &str = "berth.dev/standby-status";
/// On a Reservation that holds another's room beside a standby: that standby's ID.
pub const STANDS_BY: &str = "berth.dev/stands-by";
/// On the chart's StorageClasses: Berth's namespace, where their CSIStorageCapacities are.
pub const HOME: &str = "berth.dev/namespace";
/// On a Snapshot that its schedule is deleting, so that its data goes at once.
pub const ROTATED: &str = "berth.dev/rotated";
/// On a VolumeSnapshotContent: how many of its snapshots have failed.
pub const FAILURES: &str = "berth.dev/failures";
/// On a Snapshot, a Backup or a Store: a `Check`, and its `CheckResult`.
pub const CHECK: &str = "berth.dev/check";
pub const CHECK_RESULT: &str = "berth.dev/check-result";
/// On a claim that Berth made, where a backup tool carries it along: `View`, its volume's backend, or `Automatic`.
pub const MADE_AS: &str = "berth.dev/made-as";
pub const VIEW: &str = "View";
/// Beside it: its volume's `copyOf`, as JSON.
pub const MADE_FROM: &str = "berth.dev/made-from";
/// On a restored claim, in place of the selector that it cannot be given: its volume's UID, a slash, and its own.
pub const TAKEN_BY: &str = "berth.dev/taken-by";
/// On a Snapshot or a Backup that a schedule made: the volume's name.
pub const SCHEDULED_FOR: &str = "berth.dev/scheduled-for";
/// On a claim: when its schedule last ran.
pub const LAST_SCHEDULED: &str = "berth.dev/last-scheduled";
/// On a Snapshot, where a backup tool carries it along: the IDs of its data, joined by commas.
pub const DATA: &str = "berth.dev/data";
/// On a Move that a drain made: the store's ID.
pub const DRAIN: &str = "berth.dev/drain";
/// On a Reservation that holds another's room for a Move: the store that it must be on.
pub const STANDS_IN_ON: &str = "berth.dev/stands-in-on";
/// On a PV that was made again for a bound claim: the data that is being replaced, or nothing.
pub const REMADE: &str = "berth.dev/remade";
/// On such a claim: a version of its new PV. Writing it has Kubernetes look at the claim at once.
pub const REBOUND: &str = "berth.dev/rebound";
/// On a claim that is about to be made again on another PV: what asks for that. It is also such a claim's finalizer.
pub const SWITCHING: &str = "berth.dev/switching";
/// On a PV: the claim that is to be made again on it, as JSON.
pub const CLAIM: &str = "berth.dev/claim";
/// On another driver's PV: the policy that it had before Berth set it to Retain.
pub const RECLAIM_POLICY: &str = "berth.dev/reclaim-policy";
/// Beside it: the data that its claim has switched to, and the Restore that last went back to it.
pub const SWITCHED_TO: &str = "berth.dev/switched-to";
pub const RESTORED_BY: &str = "berth.dev/restored-by";
/// Followed by the UID of another driver's claim, it names the PV that the claim is made again on.
pub const SWITCHED_PV_PREFIX: &str = "switched-";
/// On Stores, StoredVolumes and capacities: the store's ID.
pub const STORE: &str = "berth.dev/store";
/// On Nodes, followed by a store's ID.
pub const STORE_LABEL_PREFIX: &str = "store.berth.dev/";
/// In the selector of a claim that Berth made, and on its PV: the UID of the PersistentVolume.
pub const OWNER: &str = "berth.dev/owner";
/// On a pod or claim: `Reason: message`.
pub const WAITING: &str = "berth.dev/waiting";
/// Beside it: the `Remedy`, if the wait has one.
pub const REMEDY: &str = "berth.dev/remedy";
/// On a claim: when Berth last changed it so that the scheduler would try its pod again.
pub const REQUEUED_AT: &str = "berth.dev/requeued-at";
/// On a pod of the reserved tier: the Reservation that it was given.
pub const SLOT: &str = "berth.dev/slot";
/// On a Reservation of the reserved tier: whom it is for.
pub const INSTANCE: &str = "berth.dev/instance";
/// On a pod: when Berth pinned it to its node.
pub const PINNED_AT: &str = "berth.dev/pinned-at";
/// On a pinned pod: the key that Berth added to its nodeSelector.
pub const PIN: &str = "berth.dev/pin";
/// On a pod whose priority Berth raised: the PriorityClass that it came with. Empty if it had none.
pub const OWN_PRIORITY_CLASS: &str = "berth.dev/own-priority-class";
/// On such a pod: the times at which Berth began to preempt others for it, joined by commas.
pub const PREEMPTED_AT: &str = "berth.dev/preempted-at";

/// On a holder. As a label it is the Reservation's UID, and as an annotation its namespace and name.
pub const HOLDER: &str = "berth.dev/holder";
/// On a holder, or a Reservation that is held ahead for a CronJob: a digest of all that it was made from.
pub const SHAPE: &str = "berth.dev/shape";
/// On a Node: those of the autoscalers' annotations that Berth set, and the stores with data, joined by commas.
pub const MARKS: &str = "berth.dev/marks";
/// On a claim: about what its files take.
pub const WRITTEN: &str = "berth.dev/written";
/// On an agent's Lease: its `AgentReport`. On a Job that runs restic: its `Report`.
pub const REPORT: &str = "berth.dev/report";
/// On the installation's Lease: the installation whose agents have all reported.
pub const INSTALLATION: &str = "berth.dev/installation";

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// Kubernetes puts this on a claim once the scheduler has chosen a node for it.
pub const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
/// The older way for a claim to name its class. Kubernetes lets it outrank the field.
pub const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
/// Kubernetes keeps a deleted claim for finished pods too, which would keep its name from being used again.
pub const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";
pub const PV_PROTECTION: &str = "kubernetes.io/pv-protection";
/// Kubernetes puts this on a PV if it chose the claim, and the PV did not name one.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// On all that Velero restores.
pub const VELERO_RESTORE: &str = "velero.io/restore-name";
/// In the selector of a claim that waits for Velero's data mover.
pub const VELERO_DATA_MOVER: &str = "velero.io/dynamic-pv-restore";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// An admin's word that a node is off.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// Cluster Autoscaler, Karpenter and an upgrade of EKS drain a node under these, and may not cordon it.
pub const DRAIN_TAINTS: [&str; 3] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "eks.amazonaws.com/nodegroup",
];
pub const ARCHITECTURE: &str = "kubernetes.io/arch";
/// Cluster Autoscaler puts this on the nodes that it only imagines. They have all the other labels of a real one.
pub const TEMPLATE_NODE: &str = "cluster-autoscaler.kubernetes.io/template-node";
/// The annotations that keep Cluster Autoscaler and Karpenter from removing a node.
pub const AUTOSCALER_MARKS: [&str; 2] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
];
pub const APP: &str = "app.kubernetes.io/name";
pub const APP_SELECTOR: &str = "app.kubernetes.io/name=berth";
pub const COMPONENT: &str = "app.kubernetes.io/component";

pub const CONTROLLER: &str = "berth-controller";
pub const AGENT: &str = "berth-agent";
/// The component of the Jobs that run restic.
pub const BACKUP: &str = "backup";
/// The component of the pods that mount another driver's claims for a Move.
pub const READER: &str = "reader";
/// The component of the pod that holds a drain up, and how its name begins.
pub const DRAIN_LOCK: &str = "drain-lock";
/// The accounts of those that mount volumes or show files, and of those that write Backups.
pub const BACKUP_ACCOUNT: &str = "berth-backup";
pub const CATALOG_ACCOUNT: &str = "berth-catalog";
/// Each is a Service of the chart's, and the Job behind it while a command reads a backup's files.
pub const FILE_SERVERS: [&str; 4] = ["berth-files-0", "berth-files-1", "berth-files-2", "berth-files-3"];
/// The Service, its Secret, and both webhook configurations.
pub const WEBHOOK: &str = "berth-webhook";
/// The one webhook that refuses something in every installation.
pub const SOURCE_WEBHOOK: &str = "source.berth.dev";
/// The one webhook whose answers change something.
pub const GUARD_WEBHOOK: &str = "guard.berth.dev";
pub const LEADER_LEASE: &str = "berth-leader";
pub const INSTALLATION_LEASE: &str = "berth-installation";
pub const AGENT_LEASE_PREFIX: &str = "berth-agent.";
pub const VOLUME_CRD: &str = "persistentvolumes.berth.dev";
pub const SNAPSHOT_CRD: &str = "snapshots.berth.dev";
pub const RELEASED_VOLUME_CRD: &str = "releasedvolumes.berth.dev";
pub const STORED_VOLUME_CRD: &str = "storedvolumes.berth.dev";

pub fn store_label(store: &StoreId) -> String {
    format!("{STORE_LABEL_PREFIX}{store}")
}

pub fn agent_lease(node: &str) -> String {
    format!("{AGENT_LEASE_PREFIX}{node}")
}

/// The chart's StorageClass for a backend.
pub fn class_of(backend: Backend) -> &'static str {
    match backend {
        Backend::Directory => STORAGE_CLASS,
        Backend::Image => IMAGE_CLASS,
        Backend::Quota => QUOTA_CLASS,
    }
}
