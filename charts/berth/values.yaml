# A null stands for the default. Durations take d, h, m and s (90m, 1h30m, 3d), or Forever or Never.

image:
  # One image serves the controller, the agents and the holders.
  repository: berth.dev/berth
  # Empty stands for the chart's appVersion. Quote a tag that looks like a number.
  tag: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
  # Names of Secrets in Berth's namespace.
  pullSecrets: []
  # The architectures that the image runs on, such as [amd64]. Berth's pods keep to nodes of those. Empty or null stands
  # for any. `make image` builds for its own machine, and a packaged chart names that of the image released with it.
  architectures: []

# For Berth's pods, and every object of the chart but its CRDs, admission policies, and the roles berth-view and berth-edit.
commonLabels: {}
commonAnnotations: {}

# Leave the choice of users to OpenShift, and let the agents use its SCC `privileged`. A null asks the cluster.
openshift: null

# A ResourceQuota that limits nothing. GKE admits pods of the system priority classes only where one names them.
priorityClassQuota: true

# The directories that hold volumes. The default one shares the node's root disk. An empty list gives no volumes.
#   path:          an absolute path on the node. One store may not lie inside another.
#   class:         what `storeClass` selects. Each class gets the StorageClass berth-<class>.
#   backend:       the backend of that StorageClass: Directory, Quota or Image. Without it, see volumes.hardLimits.
#   capacity:      a cap, such as 500Gi. Without it, the size of the filesystem.
#   keepFree:      the share of the filesystem that is never promised, such as 10%. Without it, 15% of one that the
#                  kubelet or the container images use too, which is where the kubelet starts to evict; else none.
#   newNodeRoom:   the room that this store has on a new node, such as 400Gi, for Cluster Autoscaler to count on.
#   nodeSelector:  the labels of the nodes that have this store. Without it, every node.
#   requireMount:  use the path only while a disk is mounted there, so that the empty mount point of a missing disk
#                  is never taken for a new store. True unless the path is /var/lib/berth.
stores:
  - path: /var/lib/berth

# The kubelet's --root-dir.
kubeletDir: /var/lib/kubelet

# How often an agent measures what its volumes take.
usageInterval: 1m

volumes:
  # Let pods run programs from a volume whose store is mounted noexec. A StorageClass's own `noexec` still holds.
  allowExec: false
  # Give a new volume that names no backend a hard size limit, where its store enforces one. If false, it is a Directory.
  hardLimits: true
  # The longest keepFor that a volume or claim can newly be given. Data keeps any longer one that it has.
  maxKeepFor: Forever
  # Let whoever may edit a namespace erase its released data with `berth purge`.
  tenantsMayPurge: true
  # Let every authenticated user read the StorageClasses and the room that each has, which `berth why` explains with.
  tenantsSeeClasses: true

# Tell the scheduler how much room each store has, through CSIStorageCapacity objects.
capacityTracking: true

autoscalers:
  # Keep Cluster Autoscaler and Karpenter from removing a node that has data or a Reservation.
  protectNodes: true

orphans:
  # How long data stays after its owner vanished with no release. A volume's own keepFor applies if it is longer.
  keepFor: 7d

restore:
  # Give data to a namespace of the same name even if it was made anew. Unsafe where names pass between tenants.
  trustNamespaceNames: false
  # How long a new installation waits for every node's agent to report its disks, from when the first does.
  waitForAgents: 5m

# The Jobs that run restic.
backups:
  # An image with restic 0.18 or later on its PATH.
  image: restic/restic:0.18.1
  # How many backups run at once on one node, and in the whole cluster.
  perNode: 2
  atOnce: 20
  # With no request they fit on a full node, and get only the CPU that no other pod wants.
  resources: {}
  # For those that can run on any node: listings, prunings and rehearsals. The others run where their data is.
  nodeSelector: {}
  tolerations: []
  podLabels: {}
  podAnnotations: {}

reservations:
  # If false, Berth is storage alone: no webhook sees a pod, and new Reservations are refused.
  enabled: true
  # The value of the PriorityClass berth-reserved. To change it later, delete that PriorityClass before the upgrade.
  priority: 100000000
  # How long a Reservation of the reserved tier stays with no pod.
  releaseAfterIdle: 10m
  # How long a pod of the reserved tier with no local data waits for its node before it may run elsewhere.
  fallbackAfter: 3m
  # Evict the pods that got into held room past the guard. If false, the Reservation only reports Short.
  evictIntruders: true
  # How long the guard keeps other pods out of room that no holder covers.
  standDownAfter: 30s

webhook:
  # The port of the controller's pods that the API server calls: 1024 or above.
  port: 8443
  # For both webhook configurations. They always have admissions.enforcer/disabled, which keeps AKS from editing them.
  annotations: {}
  # How long the API server waits for Berth before it goes on without it: 1 to 30. A claim that would lose its
  # dataSource without Berth is refused instead.
  timeoutSeconds: 3
  # The life of the certificate that the controller makes and renews for itself.
  certificateLifetime: 365d

# A NetworkPolicy that lets only agents connect to the port on which an agent sends data.
networkPolicy: false

# Make `berth` the cluster's default StorageClass.
defaultStorageClass: false

# Make the VolumeSnapshotClass `berth`. A null makes it if the cluster has that kind.
volumeSnapshotClass: null
# The same for the VolumeGroupSnapshotClass `berth`.
volumeGroupSnapshotClass: null

# StorageClasses beside berth, berth-quota, berth-image, berth-immediate and berth-<class>. Kubernetes lets few fields
# of one change, so an upgrade that changes those deletes the class and makes it again. That touches no volume.
#   name:               required.
#   parameters:         any of backend, backupRehearsal, backupSchedule, backupsKept, backupTimeZone, backupTo,
#                       exclusive, keepFor, nodeLossAfter, onNodeLoss, onRecreate, reservation,
#                       snapshotSchedule, snapshotsKept, snapshotTimeZone, standbyEvery and storeClass.
#   reclaimPolicy:      Delete (the default: the data stays for keepFor) or Retain.
#   volumeBindingMode:  WaitForFirstConsumer (the default) or Immediate.
#   annotations, mountOptions, allowedTopologies: as in any StorageClass.
storageClasses: []

controller:
  # One leads. The others answer admission requests, and take over when it goes.
  replicas: 2
  # Its memory grows with the cluster, so no limit is set. For a large one, see docs/performance.md and request more.
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
  # Labels of the nodes that may run it.
  nodeSelector: {}
  # Taints that it tolerates.
  tolerations: []
  # As in any pod. Without a podAntiAffinity here, the replicas prefer different nodes.
  affinity: {}
  # Empty stands for none.
  priorityClassName: system-cluster-critical
  # For an API server that cannot reach pods. Each replica then needs a node of its own, with both its ports free.
  hostNetwork: false
  # The port of its metrics and probes: 1024 or above.
  metricsPort: 8080
  podLabels: {}
  podAnnotations: {}
  # Each field replaces the chart's own, which are: not root, user and group 65532, and the runtime's seccomp profile.
  podSecurityContext: {}
  # The same for its container: no privilege escalation, no capabilities, and a read-only root.
  securityContext: {}

agent:
  # Imports and filesystem checks run in the agent, so no limit is set.
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
  # Labels of the nodes that run an agent. Only those can have stores.
  nodeSelector: {}
  # A pod can mount a volume only where an agent runs, so it tolerates everything.
  tolerations:
    - operator: Exists
  # As in any pod.
  affinity: {}
  # Empty stands for none.
  priorityClassName: system-node-critical
  podLabels: {}
  podAnnotations: {}
  podSecurityContext: {}
  # Each field replaces the chart's own. It must stay privileged, and root.
  securityContext: {}

# The idle pods: those that hold a Reservation's room, and drain locks.
holders:
  # A null stands for 65532, and on OpenShift for the user that it assigns.
  runAsUser: null
  podLabels: {}
  podAnnotations: {}

log:
  # error, warn, info or debug.
  level: info
  # One JSON object a line.
  json: false

metrics:
  # Serve metrics and probes over HTTPS with a self-signed certificate, and /metrics only to a bearer token that may get
  # that URL, as the ClusterRole berth-metrics-reader allows. If false, any pod can read them over HTTP.
  authenticate: true
  # A PodMonitor for the controller and the agents, with a ServiceAccount and token of its own if `authenticate` is true.
  # Needs the Prometheus Operator's CRDs.
  podMonitor: false
  # A PrometheusRule with the alerts of files/alerts.yaml. Needs the same CRDs.
  rules: false
  # A ConfigMap with files/dashboard.json, labelled for Grafana's sidecar.
  dashboard: false
  # Labels for the PodMonitor, the PrometheusRule and the ConfigMap, if your Prometheus selects by label.
  labels: {}
