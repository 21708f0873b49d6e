# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: backups.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Backup
    plural: backups
    shortNames:
    - bbk
    singular: backup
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
    - jsonPath: .spec.to
      name: To
      type: string
    - jsonPath: .status.stored.takenAt
      name: Taken
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One instant of some volumes, in a BackupTarget. Deleting it erases nothing, and the target's next listing makes it again.
        properties:
          spec:
            description: The backup that is wanted. Only keepFor can change.
            properties:
              keepFor:
                description: How long after its instant it expires, or Forever. It outranks a schedule's rotation and the target's keepFor.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration in d, h, m and s, such as 90m, 1h30m or 3d (at most 99999d), or Forever or Never
                  rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
              to:
                description: The BackupTarget.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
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
            - to
            - volumes
            type: object
            x-kubernetes-validations:
            - message: volumes and to cannot change; make a Backup of another name
              rule: self.volumes == oldSelf.volumes && self.to == oldSelf.to
          status:
            default:
              observedGeneration: -1
            description: How far it has come, and what it holds.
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
              expired:
                description: The target's next pruning erases it. Until then it can be restored.
                type: boolean
              missing:
                description: The last listing did not find it in the repository.
                type: boolean
              node:
                description: The node that it is read on.
                type: string
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
              percent:
                description: How far it has come, in percent, while it runs.
                format: uint8
                maximum: 255.0
                minimum: 0.0
                type: integer
              phase:
                default: Waiting
                description: Waiting; Queued, for its turn; Running; Done; or Failed.
                enum:
                - Waiting
                - Queued
                - Running
                - Done
                - Failed
                type: string
              rehearsal:
                description: Its last rehearsal.
                properties:
                  at:
                    description: When it ended.
                    format: date-time
                    type: string
                  failure:
                    description: Why the backup could not be read back, if so.
                    type: string
                  request:
                    description: The value of the annotation berth.dev/rehearse that asked for it.
                    type: string
                required:
                - at
                - request
                type: object
              stored:
                description: What the repository has of it, once that is whole.
                properties:
                  cluster:
                    description: The ID of the cluster that made it.
                    type: string
                  held:
                    description: What its files took on their disk.
                    type: string
                  namespaceUID:
                    description: The UID of the namespace that may restore it. `berth restore --all` hands it to a later one of the same name.
                    type: string
                  restores:
                    description: The Restores that its volumes had had. None of them is done again.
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
                  scheduledFor:
                    description: The volume whose schedule made it.
                    type: string
                  snapshot:
                    description: The ID of restic's snapshot.
                    type: string
                  takenAt:
                    description: The instant that it shows.
                    format: date-time
                    type: string
                  volumes:
                    description: Its volumes.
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
                        block:
                          description: Whether it is a raw device.
                          type: boolean
                        bytes:
                          description: The sum of their lengths.
                          format: int64
                          type: integer
                        files:
                          description: How many regular files it has.
                          format: int64
                          type: integer
                        generation:
                          description: The generation of its data.
                          format: int64
                          type: integer
                        lineage:
                          description: The first data of its volume. Rotation goes by this.
                          type: string
                        name:
                          description: The claim that it was taken of.
                          type: string
                        shared:
                          description: Whether several pods could mount it at once.
                          type: boolean
                        size:
                          description: The size that the volume had.
                          type: string
                        storageClass:
                          description: The StorageClass of a user's own claim.
                          type: string
                      required:
                      - bytes
                      - files
                      - generation
                      - lineage
                      - name
                      - size
                      type: object
                    type: array
                required:
                - cluster
                - held
                - namespaceUID
                - snapshot
                - takenAt
                - volumes
                type: object
              unusedSince:
                description: Since when its volumes have been gone, or have had no schedule for its target.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
