# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: storedvolumes.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: StoredVolume
    plural: storedvolumes
    singular: storedvolume
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.owner.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.owner.name
      name: Owner
      type: string
    - jsonPath: .spec.size
      name: Size
      type: string
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.eraseAt
      name: Erase-At
      type: string
    - jsonPath: .status.problem.fault
      name: Problem
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.store
      name: Store
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One piece of data on a store, named by its volumeID. Berth writes it; deleting it erases nothing.
        properties:
          spec:
            description: What is known about the data. The record on disk holds the same.
            properties:
              automaticBackend:
                description: Whether its owner named no backend, so that it is a Quota on a store that enforces one, and else a Directory.
                type: boolean
              backend:
                description: 'How the data is kept: Directory, Quota or Image.'
                enum:
                - Directory
                - Image
                - Quota
                type: string
              block:
                default: false
                description: Whether pods get a raw block device instead of a filesystem.
                type: boolean
              copiedFrom:
                description: The source that its owner named.
                properties:
                  lineage:
                    description: The lineage of the volume that was copied, or that the snapshot is of. Absent if the data was there first.
                    type: string
                  snapshot:
                    description: The snapshot's data, if the source is a snapshot.
                    type: string
                  source:
                    description: Its kind and name, such as Snapshot/nightly.
                    type: string
                required:
                - source
                type: object
              copyFrom:
                description: Other data that this is to be a copy of. It is removed once the copy is made.
                properties:
                  data:
                    description: The source.
                    type: string
                  group:
                    description: All the copies that are taken at one instant, this one included. The first reports for them all.
                    items:
                      type: string
                    type: array
                  maxPause:
                    description: The longest that the source's pods may be paused.
                    type: string
                  remote:
                    description: The source is on another node, whose agent sends it if it is asked within a day of the order.
                    type: boolean
                  room:
                    description: 'The room that is set aside for it: for a snapshot all that it may add, and for a volume more than its size.'
                    type: string
                required:
                - data
                - group
                - maxPause
                - room
                type: object
              createdAt:
                description: When the data was made, if that is known.
                format: date-time
                type: string
              importFrom:
                description: A directory on the node to take the data from. Set by `berth import`.
                type: string
              installation:
                description: The UIDs of the CRDs under which the data last had an owner. No other installation collects it.
                type: string
              keepFor:
                description: How long the data stays after its release.
                type: string
              lineage:
                description: The first data of its volume, if this is a snapshot, or has taken over in a move or a rollback.
                type: string
              multiPod:
                description: Whether several pods may mount it at once with its files' permissions as they are, as ReadWriteOnce allows.
                type: boolean
              owner:
                description: Who owns the data, or owned it last.
                properties:
                  accessModes:
                    description: The access modes of a claim.
                    items:
                      type: string
                    type: array
                  annotations:
                    additionalProperties:
                      type: string
                    description: The owner's annotations, which `berth restore` puts back.
                    type: object
                  kind:
                    description: A Berth PersistentVolume, a claim on one of Berth's StorageClasses, or a Snapshot.
                    enum:
                    - PersistentVolume
                    - PersistentVolumeClaim
                    - Snapshot
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: The owner's labels, which `berth restore` puts back.
                    type: object
                  name:
                    description: The owner's name.
                    type: string
                  namespace:
                    description: The owner's namespace.
                    type: string
                  namespaceUID:
                    description: The UID of that namespace, which tells it from a later one of the same name.
                    type: string
                  storageClass:
                    description: The StorageClass of a claim.
                    type: string
                  uid:
                    description: The owner's UID. Empty if the data was set aside or has had no owner yet.
                    type: string
                required:
                - kind
                - name
                - namespace
                - namespaceUID
                - uid
                type: object
              releasedAt:
                description: When the owner gave the data up. Absent if it never did.
                format: date-time
                type: string
              reservation:
                description: The Reservation whose storage it uses.
                type: string
              retain:
                description: Whether its PV has the reclaim policy Retain. Any later PV of this data gets that too.
                type: boolean
              setAside:
                description: Whether its owner chose other data in its place, or gave its dead disk up.
                type: boolean
              shared:
                default: false
                description: Whether several pods may mount it at once, and its files are opened to all their users.
                type: boolean
              size:
                description: The room promised to the data.
                type: string
              snapshotOf:
                description: What it is a snapshot of, if it is one.
                properties:
                  backend:
                    description: The backend that the data had, if the snapshot has another.
                    enum:
                    - Directory
                    - Image
                    - Quota
                    - null
                    type: string
                  data:
                    description: The data that the claim had.
                    type: string
                  volume:
                    description: The name of the claim.
                    type: string
                  volumes:
                    description: All the claims that were taken at that instant.
                    items:
                      type: string
                    type: array
                required:
                - data
                - volume
                - volumes
                type: object
              store:
                description: The store that has the data.
                type: string
            required:
            - backend
            - installation
            - keepFor
            - owner
            - size
            - store
            type: object
          status:
            default:
              disk:
                serial: 0
                size: '0'
              node: ''
              phase: Orphaned
            description: What is to become of the data, and what the agent found on disk.
            properties:
              arrival:
                description: Set during a move, on the copy. Its agent removes it once the record on disk names the owner.
                properties:
                  by:
                    description: The Move.
                    type: string
                  from:
                    description: The source.
                    type: string
                  room:
                    description: What the source takes beyond its size.
                    type: string
                required:
                - by
                - from
                - room
                type: object
              awaitedBy:
                description: The UIDs of the volumes and claims that had named it as their source when its owner was deleted. They still get it.
                items:
                  type: string
                type: array
              closed:
                description: Set during a rollback, on the data that is to be replaced.
                properties:
                  pods:
                    description: The UIDs of the pods that had the data, and must stop first.
                    items:
                      type: string
                    type: array
                  snapshot:
                    description: The Snapshot that is being rolled back to.
                    type: string
                  unmounted:
                    description: The agent has seen this, and that nothing has the data mounted.
                    type: boolean
                required:
                - pods
                - snapshot
                type: object
              departure:
                description: Set during a move, on the data that is sent. Its agent removes it if the move is given up.
                properties:
                  by:
                    description: The Move.
                    type: string
                  maxRate:
                    description: The most to send each second, until it is closed.
                    type: string
                  mayClone:
                    description: Its store has the room for reflinked clones of its files, which show what has changed.
                    type: boolean
                  node:
                    description: The node whose agent may fetch it.
                    type: string
                  stage:
                    description: Copying; Closed to new mounts; Redirected, when it is fenced as soon as it is unmounted; Abandoned; or Reopening, when its fence is lifted.
                    enum:
                    - Copying
                    - Closed
                    - Redirected
                    - Abandoned
                    - Reopening
                    type: string
                  to:
                    description: The copy.
                    type: string
                required:
                - by
                - node
                - stage
                - to
                type: object
              disk:
                description: What the agent last read from disk. Absent until the data exists.
                properties:
                  filesystemSize:
                    description: The size that pods still see, while an image's filesystem has yet to grow.
                    type: string
                  full:
                    description: Whether a volume with a hard limit is out of blocks or inodes.
                    type: boolean
                  movedTo:
                    description: 'The fence of a move: the data that has taken over from this. While it stands, this is never mounted.'
                    type: string
                  overSize:
                    description: What it really takes, while that is more than its size.
                    type: string
                  pristine:
                    description: 'For a clone that has been released: whether it is still just as it was copied.'
                    type: boolean
                  quota:
                    description: How its limit stands, if the data on disk is a Quota.
                    properties:
                      enforced:
                        description: Whether the store's filesystem holds it to its size. Only data with an owner is checked.
                        type: boolean
                      message:
                        description: Why not.
                        type: string
                    required:
                    - enforced
                    type: object
                  serial:
                    description: Counts the writes of the record. An object that is behind came from a backup, and is not obeyed.
                    format: int64
                    type: integer
                  size:
                    description: The size that the data has on disk.
                    type: string
                  taken:
                    description: How it was taken, if it is a snapshot.
                    properties:
                      at:
                        description: The instant that it shows.
                        format: date-time
                        type: string
                      cloned:
                        description: Whether it shares blocks with its source.
                        type: boolean
                      held:
                        description: What its files take.
                        type: string
                      heldTogether:
                        description: What a snapshot and the others of its source take together. A block that several share counts once.
                        type: string
                      pauseMillis:
                        description: For how many milliseconds pods were paused.
                        format: uint64
                        minimum: 0
                        type: integer
                    required:
                    - at
                    - cloned
                    - held
                    - heldTogether
                    - pauseMillis
                    type: object
                  unusedSince:
                    description: Since when the record says that the data has no owner and no mount.
                    format: date-time
                    type: string
                  used:
                    description: What its files take. It is given only for data with no owner.
                    type: string
                  written:
                    description: About what its files take while it has an owner. It follows them in steps of a tenth, and of at least 1Mi.
                    type: string
                required:
                - serial
                - size
                type: object
              eraseAt:
                description: When the data will be erased. Absent if no delay is running.
                format: date-time
                type: string
              importUntil:
                description: Set and renewed by `berth import`. After this time the agent leaves the source alone.
                format: date-time
                type: string
              keptBecause:
                description: Why the delay is not running.
                type: string
              lastConsumers:
                description: 'While its owner is being deleted: the only pods that may still mount it.'
                items:
                  type: string
                type: array
              node:
                description: The node that has its store. Only that node's agent may write this object.
                type: string
              notBefore:
                description: The delay counts from no earlier than this.
                format: date-time
                type: string
              outdatedSize:
                description: The size that its owner asked for when the data was found to be larger. It shrinks only if that changes.
                type: string
              phase:
                description: Live, Released, Orphaned, Erasing or Lost.
                enum:
                - Live
                - Released
                - Orphaned
                - Erasing
                - Lost
                type: string
              problem:
                description: What keeps the agent from doing as asked.
                properties:
                  fault:
                    description: The kind of problem.
                    enum:
                    - NoRoom
                    - Missing
                    - RecordDamaged
                    - DiskError
                    - GrowthPending
                    - Importing
                    - ImportFailed
                    - DoesNotFit
                    - ConversionPending
                    - Copying
                    - CopyFailed
                    type: string
                  message:
                    description: The details.
                    type: string
                  needs:
                    description: The room that each copy of its group needs, if they had too little.
                    items:
                      type: string
                    type: array
                  percent:
                    description: How far the work has come, if the fault is long work that is under way.
                    format: uint8
                    maximum: 255
                    minimum: 0
                    type: integer
                  transfer:
                    description: How far a copy from another agent has come, while its data flows.
                    properties:
                      copied:
                        description: How much has been sent at least once.
                        type: string
                      isCaughtUp:
                        description: Whether another pass would shorten the last one but little.
                        type: boolean
                      left:
                        description: How much has not.
                        type: string
                      rate:
                        description: How much is copied each second.
                        type: string
                    required:
                    - copied
                    - isCaughtUp
                    - left
                    - rate
                    type: object
                required:
                - fault
                - message
                type: object
              purge:
                description: An admin ordered the erasure with `berth purge`, so no delay applies.
                type: boolean
              readers:
                description: The namespaces whose views may mount it.
                items:
                  type: string
                type: array
              replaces:
                description: 'Set during a rollback, on the new data: the ID of the old.'
                type: string
              restoreUntil:
                description: Set by `berth restore`. Until then the data is kept, and the next volume or claim of its name gets it.
                format: date-time
                type: string
              shrink:
                description: Its owner has lowered its size. Without this, a size that is below the disk's is taken to be from a backup.
                type: boolean
            required:
            - node
            - phase
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
