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
    - jsonPath: .spec.standby.of
      name: Standby-Of
      type: string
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
                description: The source that its owner named. A snapshot that has moved names itself.
                properties:
                  lineage:
                    description: The lineage of the volume that was copied, or that the snapshot is of. Absent if the data was there first.
                    type: string
                  snapshot:
                    description: The ID that the snapshot's data was taken under, if the source is a snapshot.
                    type: string
                  source:
                    description: Its kind and name, such as Snapshot/nightly.
                    type: string
                required:
                - source
                type: object
              copyFrom:
                description: A volume or snapshot that it is being copied from. It has at most one of the four sources, and only until it is whole.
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
                    description: The source is on another node, whose agent sends it if it is asked within a day of the request.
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
              generation:
                description: Above that of all the data that it has replaced. Of a volume's data, the highest generation is current.
                format: int64
                type: integer
              history:
                description: The latest 32 Moves and 32 Restores of its volume, the oldest first. None of them is done again.
                items:
                  properties:
                    at:
                      description: When the new data was promoted.
                      format: date-time
                      type: string
                    by:
                      description: What asked for it.
                      properties:
                        kind:
                          description: Move or Restore.
                          enum:
                          - Move
                          - Restore
                          type: string
                        name:
                          description: Its name.
                          type: string
                        spec:
                          description: A digest of the part of its spec that cannot change.
                          type: string
                      required:
                      - kind
                      - name
                      - spec
                      type: object
                    data:
                      description: The data that the volume had until then.
                      type: string
                  required:
                  - at
                  - by
                  type: object
                type: array
              importFrom:
                description: The directory on the node that it is being imported from.
                type: string
              incoming:
                description: The role of data that a Move or a Restore has yet to promote.
                properties:
                  by:
                    description: What it was made for.
                    properties:
                      kind:
                        description: Move or Restore.
                        enum:
                        - Move
                        - Restore
                        type: string
                      name:
                        description: Its name.
                        type: string
                      spec:
                        description: A digest of the part of its spec that cannot change.
                        type: string
                    required:
                    - kind
                    - name
                    - spec
                    type: object
                  replaces:
                    description: The data that it is to replace. Absent for an import.
                    type: string
                required:
                - by
                type: object
              installation:
                description: The UIDs of the CRDs under which the data last had an owner. No other installation collects it.
                type: string
              keepFor:
                description: How long the data stays after its release.
                type: string
              lineage:
                description: The first data of its volume, which it began as a copy of. Without it, this is the first.
                type: string
              moveFrom:
                description: The data that it is being moved from.
                properties:
                  data:
                    description: The source.
                    type: string
                  room:
                    description: What the source takes beyond its size.
                    type: string
                required:
                - data
                - room
                type: object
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
                    description: The owner's UID. Empty if the data is incoming, superseded or set aside.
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
                description: The role of data that a user passed over when several pieces claimed one name.
                type: boolean
              shared:
                default: false
                description: Whether several pods may mount it at once, and its files are opened to all their users.
                type: boolean
              size:
                description: The room promised to the data.
                type: string
              snapshotOf:
                description: 'The role of a snapshot: what it is of. Data has at most one role, and with none it is a volume''s.'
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
                  movedTo:
                    description: The copy on another store that has taken this one's place, until that is erased in good order.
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
              standby:
                description: The role of data that follows a volume's from another node.
                properties:
                  of:
                    description: 'The data that it follows: its primary.'
                    type: string
                required:
                - of
                type: object
              store:
                description: The store that has the data.
                type: string
              superseded:
                description: The role of data whose volume has other data now.
                properties:
                  by:
                    description: Its successor. Absent if that was erased in good order, or if this never was current.
                    type: string
                  moved:
                    description: Whether its successor began with all that this has.
                    type: boolean
                type: object
              supersedes:
                description: The data that it replaced.
                type: string
              switchFrom:
                description: The other driver's volume that it is being copied from.
                properties:
                  hostPath:
                    description: Its directory on the node, if it is a hostPath.
                    type: string
                  maxRate:
                    description: The most to copy each second while its pods run.
                    type: string
                  persistentVolume:
                    description: The name of its PV.
                    type: string
                  reader:
                    description: Otherwise the UID of the pod that has it mounted for the agent, once that runs.
                    type: string
                required:
                - persistentVolume
                type: object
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
              awaitedBy:
                description: The UIDs of the volumes and claims that had named it as their source when its owner was deleted. They still get it.
                items:
                  type: string
                type: array
              disk:
                description: What the agent last read from disk. Absent until the data exists.
                properties:
                  fence:
                    description: The data that is about to take its place. While this stands, it is never mounted.
                    type: string
                  filesystemSize:
                    description: The size that pods still see, while an image's filesystem has yet to grow.
                    type: string
                  full:
                    description: Whether a volume with a hard limit is out of blocks or inodes.
                    type: boolean
                  generation:
                    description: The generation in the record.
                    format: int64
                    type: integer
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
                  sealed:
                    description: Present on a standby that takes no more rounds, and can be promoted.
                    properties:
                      at:
                        description: The instant that it has.
                        format: date-time
                        type: string
                      request:
                        description: The ID of the request that asked for that.
                        type: string
                    required:
                    - at
                    - request
                    type: object
                  seenAt:
                    description: The latest probe that found it whole.
                    format: date-time
                    type: string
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
                x-kubernetes-preserve-unknown-fields: true
              eraseAt:
                description: When the data will be erased. Absent if no delay is running.
                format: date-time
                type: string
              follows:
                description: A snapshot that is to go to the store that its volume is on.
                type: boolean
              ioLimits:
                description: The limits on its pods' I/O.
                properties:
                  iops:
                    description: Requests each second.
                    format: int64
                    type: integer
                  throughput:
                    description: Bytes each second.
                    type: string
                type: object
              ioUnlimitedBecause:
                description: Why its agent cannot set them.
                type: string
              keptBecause:
                description: Why the delay is not running.
                type: string
              lastConsumers:
                description: 'While its owner is being deleted: the only pods that may still mount it.'
                items:
                  type: string
                type: array
              lastPass:
                description: No pod can get at the directory or the claim that it is filled from any more, so the agent may finish.
                type: boolean
              leased:
                description: Its node freezes its pods if their lease runs out, even with no agent. Only then is it failed over unasked.
                type: boolean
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
              outgoing:
                description: Set while a Move or a Restore replaces it. Its agent removes it if that is given up.
                properties:
                  abortedAt:
                    description: When it was given up.
                    format: date-time
                    type: string
                  by:
                    description: What asks for that.
                    properties:
                      kind:
                        description: Move or Restore.
                        enum:
                        - Move
                        - Restore
                        type: string
                      name:
                        description: Its name.
                        type: string
                      spec:
                        description: A digest of the part of its spec that cannot change.
                        type: string
                    required:
                    - kind
                    - name
                    - spec
                    type: object
                  maxRate:
                    description: The most to send each second while its pods run.
                    type: string
                  mayClone:
                    description: Its store has the room for reflinked clones of its files, which show what has changed.
                    type: boolean
                  node:
                    description: In a Move, the one node whose agent may fetch it.
                    type: string
                  stage:
                    description: Filling; Stopping, when no new pod mounts it; Fencing, when it is fenced once it is unmounted; Aborting; or Lifting, when its fence is lifted.
                    enum:
                    - Filling
                    - Stopping
                    - Fencing
                    - Aborting
                    - Lifting
                    type: string
                  to:
                    description: The data that is to take its place.
                    type: string
                required:
                - by
                - stage
                - to
                type: object
              pairing:
                description: Set while it has a standby, or is one.
                properties:
                  every:
                    description: How often a round begins.
                    type: string
                  group:
                    description: All the data on this node that shares its instants, this included. The first stands for them all.
                    items:
                      type: string
                    type: array
                  maxPause:
                    description: The longest that the pods may be paused for one.
                    type: string
                  node:
                    description: Its node. No other's agent is listened to.
                    type: string
                  peer:
                    description: The other one of the two.
                    type: string
                  silentAfter:
                    description: For how long the primary's node must give no sign of life to count as silent.
                    type: string
                  waivesLease:
                    description: The standby's node is cordoned or down, so the primary holds no lease, and its pods do not depend on that node.
                    type: boolean
                required:
                - every
                - group
                - maxPause
                - node
                - peer
                - silentAfter
                type: object
              phase:
                description: Incoming, Live, Released, Orphaned, Erasing or Lost.
                enum:
                - Incoming
                - Live
                - Released
                - Orphaned
                - Erasing
                - Lost
                type: string
              probe:
                description: Asks the agent whether the data is whole. It answers by moving this time to disk.seenAt.
                format: date-time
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
                    - DoesNotFit
                    - ConversionPending
                    - CopyFailed
                    - Unsupported
                    type: string
                  message:
                    description: The details.
                    type: string
                  needs:
                    description: The room that each copy of its group needs, if they had too little.
                    items:
                      type: string
                    type: array
                required:
                - fault
                - message
                type: object
              progress:
                description: How far it has been filled.
                properties:
                  message:
                    description: How far it has come, or what it waits for.
                    type: string
                  percent:
                    description: The same in percent. Absent while it waits.
                    format: uint8
                    maximum: 255
                    minimum: 0
                    type: integer
                  transfer:
                    description: The figures of a copy in passes.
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
              report:
                description: What a standby's agent says of it.
                properties:
                  isInterrupted:
                    description: That is a stream which is broken, so no last round could come either.
                    type: boolean
                  lag:
                    description: The most that it is behind. While the primary is silent, what it was behind at the last sign of life.
                    type: string
                  mended:
                    description: The last file that a scrub found to differ, and when. It is mended at once.
                    type: string
                  problem:
                    description: What holds its rounds up.
                    type: string
                  silentSince:
                    description: Since when neither the primary's agent nor its kubelet has given a sign of life, once that has lasted.
                    format: date-time
                    type: string
                type: object
              revocation:
                description: Set while it is being failed over, and afterwards.
                properties:
                  by:
                    description: What asks for that.
                    properties:
                      kind:
                        description: Move or Restore.
                        enum:
                        - Move
                        - Restore
                        type: string
                      name:
                        description: Its name.
                        type: string
                      spec:
                        description: A digest of the part of its spec that cannot change.
                        type: string
                    required:
                    - kind
                    - name
                    - spec
                    type: object
                  hasExpired:
                    description: The lease has run out. No pod runs on the data, whatever its node last said.
                    type: boolean
                required:
                - by
                type: object
              seal:
                description: Asks a standby to take no more rounds. Its agent answers in disk.sealed.
                properties:
                  after:
                    description: LastRound waits for a round from the fenced primary. LeaseEnd refuses the primary, and waits until its lease is over.
                    enum:
                    - LastRound
                    - LeaseEnd
                    type: string
                  id:
                    description: It stands for one attempt of one Move or Restore.
                    type: string
                required:
                - after
                - id
                type: object
              shrink:
                description: Its owner has lowered its size. Without this, a size that is below the disk's is taken to be from a backup.
                type: boolean
              standby:
                description: How its standby stands, if it is to have one.
                properties:
                  lag:
                    description: The most that it is behind. It moves in steps that double. Absent until it has had its first round.
                    type: string
                  message:
                    description: The same in words, with any cause.
                    type: string
                  node:
                    description: Its node.
                    type: string
                  reason:
                    description: InSync, Copying, StandbyBehind or NoStandby. NodeUnavailable for a volume that has yet to start afresh.
                    type: string
                required:
                - message
                - reason
                type: object
            required:
            - node
            - phase
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
