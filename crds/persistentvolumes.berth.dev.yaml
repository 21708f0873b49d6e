# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: persistentvolumes.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: PersistentVolume
    plural: persistentvolumes
    shortNames:
    - bpv
    singular: persistentvolume
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.size
      name: Size
      type: string
    - jsonPath: .spec.shared
      name: Shared
      type: boolean
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .spec.reservation
      name: Reservation
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.standby.node
      name: Standby
      type: string
    - jsonPath: .status.standby.lag
      name: Lag
      type: string
    - jsonPath: .status.volumeID
      name: Volume-ID
      priority: 1
      type: string
    - jsonPath: .status.consumers
      name: Consumers
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Node-local storage that pods mount through the claim of the same name. Its data outlives it for keepFor.
        properties:
          spec:
            description: The volume that is wanted.
            properties:
              backend:
                description: Directory has no hard limit. Quota is a directory that the store's filesystem holds to its size. Image is a preallocated ext4 image. Without it, a new volume is a Quota where its store enforces one, and else a Directory. Fixed, but that a Directory can become a Quota.
                enum:
                - Directory
                - Image
                - Quota
                - null
                type: string
              backups:
                description: Backs it up by the clock. A new volume of its name then starts from its latest backup, if no disk has its data.
                properties:
                  keep:
                    description: 'Which backups stay: all that any rule names. The default is last 7, daily 7 and weekly 4.'
                    properties:
                      daily:
                        description: The same for days.
                        format: uint16
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                      hourly:
                        description: The last of each hour, for so many hours that have one.
                        format: uint16
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                      last:
                        description: So many of the latest.
                        format: uint16
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                      monthly:
                        description: The same for months.
                        format: uint16
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                      weekly:
                        description: The same for weeks, which begin on Monday.
                        format: uint16
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                      within:
                        description: All that are at most this much older than the latest, such as 30d.
                        maxLength: 40
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration in d, h, m and s, such as 90m, 1h30m or 3d (at most 99999d), or Forever or Never
                          rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
                      yearly:
                        description: The same for years.
                        format: uint16
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    type: object
                  rehearse:
                    description: 'When the latest backup is restored and checked: a schedule, or Never. The default is @weekly.'
                    maxLength: 200
                    type: string
                  schedule:
                    description: As for a CronJob. The default is @daily. The other claims of the volume's pods are taken at the same instant.
                    maxLength: 200
                    type: string
                    x-kubernetes-validations:
                    - message: must be five fields as for a CronJob, such as "0 2 * * *", or a word such as @daily
                      rule: self.matches('^ *(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|([*?]|(0*[1-5]?[0-9])(-(0*[1-5]?[0-9]))?)(/0*[1-9][0-9]*)?(,([*?]|(0*[1-5]?[0-9])(-(0*[1-5]?[0-9]))?)(/0*[1-9][0-9]*)?)* +([*?]|(0*(1?[0-9]|2[0-3]))(-(0*(1?[0-9]|2[0-3])))?)(/0*[1-9][0-9]*)?(,([*?]|(0*(1?[0-9]|2[0-3]))(-(0*(1?[0-9]|2[0-3])))?)(/0*[1-9][0-9]*)?)* +([*?]|(0*([1-9]|[12][0-9]|3[01]))(-(0*([1-9]|[12][0-9]|3[01])))?)(/0*[1-9][0-9]*)?(,([*?]|(0*([1-9]|[12][0-9]|3[01]))(-(0*([1-9]|[12][0-9]|3[01])))?)(/0*[1-9][0-9]*)?)* +([*?]|(0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-(0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/0*[1-9][0-9]*)?(,([*?]|(0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-(0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/0*[1-9][0-9]*)?)* +([*?]|(0*[0-6]|(?i:sun|mon|tue|wed|thu|fri|sat))(-(0*[0-6]|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/0*[1-9][0-9]*)?(,([*?]|(0*[0-6]|(?i:sun|mon|tue|wed|thu|fri|sat))(-(0*[0-6]|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/0*[1-9][0-9]*)?)*) *$')
                  timeZone:
                    description: Such as Europe/Berlin. Without it, UTC.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of a time zone, such as Europe/Berlin
                      rule: self == '' || self != 'Local' && !self.contains(':') && timestamp(0).getHours(self) >= 0
                  to:
                    description: The BackupTarget.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - to
                type: object
              copyOf:
                description: What a new volume starts as a copy of. Released data of its name comes first only if that was made from this very source. The source may go afterwards.
                properties:
                  snapshot:
                    description: A Snapshot of this namespace. Without it, the volume is copied as it is now.
                    type: string
                  volume:
                    description: A claim or volume of this namespace. It can be left out if the snapshot has only one.
                    type: string
                type: object
              ioLimits:
                description: Limits its pods' reads, and apart from those their writes. It can change while they run. But for an Image, it holds for all of a pod's I/O on the store's disk.
                properties:
                  iops:
                    description: The most requests each second, from 10.
                    format: int32
                    minimum: 10.0
                    type: integer
                  throughput:
                    description: The most bytes each second, from 1Mi.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              keepFor:
                default: 3d
                description: 'How long the data stays after deletion: a duration such as 3d or 0s, or Forever.'
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration in d, h, m and s, such as 90m, 1h30m or 3d (at most 99999d), or Forever or Never
                  rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
              nodeLossAfter:
                description: 'How long its node must be silent for that: at least 15s, which is the default for Standby. For Backup and Empty the default is 10m.'
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 15s to 30d, such as 30s or 10m
                  rule: self == '30d' || self.matches('^[0-9]{1,2}d([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && int(self.split('d')[0]) > 0 && int(self.split('d')[0]) < 30 || self != '' && self.matches('^([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && duration(self) >= duration('15s') && duration(self) <= duration('720h')
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that the node of a new volume must have. Existing data stays where it is. Fixed once placed.
                type: object
              onNodeLoss:
                description: What happens when its node is lost. Wait, the default, does nothing. Standby promotes its standby, and gives it one. Backup restores its latest backup on another node. Empty starts afresh on another node, while another replica is Ready.
                enum:
                - Wait
                - Standby
                - Backup
                - Empty
                - null
                type: string
              onRecreate:
                default: Restore
                description: 'What happens when released data has this name: Restore brings it back, and Empty starts afresh.'
                enum:
                - Restore
                - Empty
                type: string
              readableFrom:
                description: The namespaces that may have a view of it. It must be shared.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 256
                type: array
              reservation:
                description: The Reservation whose storage it uses. Fixed once placed.
                maxLength: 63
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                type: string
              restoreFrom:
                description: The volumeID of released or orphaned data from this namespace to start from.
                pattern: ^(vol-[0-9a-f]{20})?$
                type: string
              shared:
                default: false
                description: Whether several pods may mount it at once. Their access is not isolated. Fixed.
                type: boolean
                x-kubernetes-validations:
                - message: cannot change on a live volume; delete the volume and apply it again
                  rule: self == oldSelf
              size:
                description: The room to set aside, such as 5Gi. It can grow, and with the backend Quota also shrink. Required, but for a view.
                x-kubernetes-preserve-unknown-fields: true
              snapshots:
                description: Takes snapshots of it by the clock.
                properties:
                  keep:
                    default: 7
                    description: How many good snapshots are kept.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  schedule:
                    description: As for a CronJob. The other claims of the volume's pods are taken at the same instant.
                    maxLength: 200
                    type: string
                  timeZone:
                    description: Such as Europe/Berlin. Without it, UTC.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of a time zone, such as Europe/Berlin
                      rule: self == '' || self != 'Local' && !self.contains(':') && timestamp(0).getHours(self) >= 0
                required:
                - schedule
                type: object
              standby:
                description: Keeps a copy on another node a few seconds behind. All else that must run on its node gets one too.
                properties:
                  every:
                    description: How often what has changed is sent. The default is 10s.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 1d, such as 30s or 10m
                      rule: self == '1d' || self.matches('^[0-9]{1,2}d([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && int(self.split('d')[0]) > 0 && int(self.split('d')[0]) < 1 || self != '' && self.matches('^([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && duration(self) >= duration('1s') && duration(self) <= duration('24h')
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that its node must have. They take the place of the volume's and its Reservation's own selectors.
                    type: object
                  storeClass:
                    description: The class of store that it must be on. Without it, the volume's own storeClass holds.
                    maxLength: 63
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                    type: string
                type: object
              storeClass:
                description: The class of store that a new volume must be on. Fixed once placed.
                maxLength: 63
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                type: string
              viewOf:
                description: 'Makes it a view: a read-only claim on another volume''s data. A view has no other field. Fixed.'
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: The other volume's namespace.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                - namespace
                type: object
            type: object
            x-kubernetes-validations:
            - message: viewOf cannot be set, changed or removed; delete the volume and apply it again
              rule: 'has(self.viewOf) ? has(oldSelf.viewOf) && self.viewOf == oldSelf.viewOf : !has(oldSelf.viewOf)'
            - fieldPath: .backend
              message: cannot change on a live volume; delete the volume and apply it again
              rule: (has(self.backend) && self.backend == 'Image') == (has(oldSelf.backend) && oldSelf.backend == 'Image')
          status:
            default:
              observedGeneration: -1
            description: Where the data is, and who uses it.
            properties:
              backend:
                description: Quota, once the data on disk is one.
                enum:
                - Directory
                - Image
                - Quota
                - null
                type: string
              conditions:
                description: Whether it is Ready, and why not.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, and what to do about it.
                      type: string
                    reason:
                      description: The cause, in one word that programs can match.
                      type: string
                    remedy:
                      description: 'What would end the wait, for `berth why`: an action, or an action and a name, such as RaiseQuota/team.'
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: Ready; Stalled while only a person can end the wait; OverSize, VolumeFull, NotEnforced, StoreFull, StoreReadOnly or BackupFailed, among others, while it has that trouble.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              consumers:
                description: The unfinished pods that use it on a node; those that read it through a view as NAMESPACE/NAME. It can lag by 2 s.
                items:
                  type: string
                type: array
              node:
                description: The node that has the data now.
                type: string
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
              percent:
                description: How far its copy has come, in percent, while that is being made.
                format: uint8
                maximum: 255.0
                minimum: 0.0
                type: integer
              size:
                description: The size that its pods can use. It is below spec.size while the volume grows.
                type: string
              standby:
                description: Where its standby is, and how far behind.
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
              store:
                description: The store that has the data.
                type: string
              volumeID:
                description: The ID of the data, which names its StoredVolume.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
