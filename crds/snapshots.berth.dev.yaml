# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: snapshots.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Snapshot
    plural: snapshots
    shortNames:
    - bsnap
    singular: snapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.volumes
      name: Volumes
      type: string
    - jsonPath: .status.held
      name: Held
      type: string
    - jsonPath: .status.pause
      name: Pause
      type: string
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: What a power cut at one instant would have left of some volumes. It is kept on their own disks.
        properties:
          spec:
            description: The snapshot that is wanted. Only keepFor can change.
            properties:
              keepFor:
                default: 3d
                description: How long its data stays after its deletion. What a schedule rotates away goes at once.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration in d, h, m and s, such as 90m, 1h30m or 3d (at most 99999d), or Forever or Never
                  rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
              maxPause:
                default: 10s
                description: The longest that their pods may be paused, up to 5m.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration in d, h, m and s, such as 90m, 1h30m or 3d (at most 99999d), or Forever or Never
                  rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
                - message: must be more than zero
                  rule: '!self.matches(''^[0dhms]+$'')'
              volumes:
                description: Up to 16 claims or volumes of this namespace, all on one node.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  type: string
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-list-type: set
            required:
            - volumes
            type: object
            x-kubernetes-validations:
            - message: volumes and maxPause cannot change; take another snapshot
              rule: self.volumes == oldSelf.volumes && self.maxPause == oldSelf.maxPause
          status:
            default:
              observedGeneration: -1
            description: When it was taken, and what it holds.
            properties:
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
              held:
                description: What its files take, the blocks that it shares with others included.
                type: string
              leftOut:
                description: The other claims that its volumes' pods could write to when it was taken.
                items:
                  type: string
                type: array
              node:
                description: The node that has it now.
                type: string
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
              pause:
                description: How long pods were paused for it, such as 0.12s.
                type: string
              percent:
                description: How far the copy has come, in percent, while it is being taken.
                format: uint8
                maximum: 255.0
                minimum: 0.0
                type: integer
              rollback:
                description: A rollback that Berth 0.1.0 began. It is removed once that is over.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              takenAt:
                description: The instant that it shows.
                format: date-time
                type: string
              volumes:
                description: Its data.
                items:
                  properties:
                    backend:
                      description: The backend that the volume had, unless it named none.
                      enum:
                      - Directory
                      - Image
                      - Quota
                      - null
                      type: string
                    name:
                      description: The claim that it was taken of.
                      type: string
                    size:
                      description: The size that the volume had. A copy of it needs at least as much.
                      type: string
                    storeClass:
                      description: The class of the store that has the copy.
                      type: string
                    volumeID:
                      description: The ID of the copy, which names its StoredVolume. It changes when the snapshot moves to another store.
                      type: string
                  required:
                  - name
                  - size
                  - volumeID
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
