# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: restores.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Restore
    plural: restores
    singular: restore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: 'Gives volumes other data, once: a snapshot''s, a backup''s, a standby''s, released data, a directory, or none. What they had is kept.'
        properties:
          spec:
            description: Which volumes get what. Its volumes and from cannot change.
            properties:
              cutover:
                default: Evict
                description: Evict stops their pods once the new data is ready. WhenStopped then lets no new pod in, and waits until they stop.
                enum:
                - Evict
                - WhenStopped
                type: string
              from:
                description: What they get. It has one field.
                properties:
                  backup:
                    description: A Backup. A volume or claim that is not there is made.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  backupNamespace:
                    description: That Backup's namespace, if it is another. Only an admin may name one.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  data:
                    description: The volumeID of data of this namespace that has no owner, or several with commas between them. A volume or claim that is gone is made again.
                    maxLength: 416
                    type: string
                    x-kubernetes-validations:
                    - message: must be up to 16 volumeIDs with commas between them, as in `berth volumes --released`
                      rule: self.matches('^vol-[0-9a-f]{20}(, ?vol-[0-9a-f]{20}){0,15}$')
                  directory:
                    description: A directory on a node, to import. Only an admin may name one.
                    properties:
                      node:
                        description: The node.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      path:
                        description: Its absolute path there.
                        maxLength: 4096
                        pattern: ^/
                        type: string
                      size:
                        description: The volume's size. Without it, that of the claim that it replaces.
                        x-kubernetes-preserve-unknown-fields: true
                      storageClass:
                        description: The StorageClass of the new claim. Without it, berth.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      store:
                        description: The ID of the store to import into. Without it, the node's store with the most room.
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: must be a store's ID, as in `kubectl get stores`; for a node, use nodeSelector
                          rule: self.matches('^(store-[0-9a-f]{16})?$')
                    required:
                    - node
                    - path
                    type: object
                  empty:
                    description: New, empty data.
                    type: boolean
                  original:
                    description: The other driver's PVs that they had before a Move switched them to Berth, as those were then.
                    type: boolean
                  snapshot:
                    description: A Snapshot of this namespace, to roll back to.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  standby:
                    description: Their standbys, with those of all else that must run on their node. If that node answers, nothing is lost.
                    type: boolean
                  volumes:
                    description: The names that the volumes have in that Backup, in their order, if those are others.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                type: object
                x-kubernetes-validations:
                - message: 'give one of snapshot, backup, data, directory, standby: true, original: true and empty: true'
                  rule: '[has(self.snapshot), has(self.backup), has(self.data), has(self.directory), has(self.empty) && self.empty, has(self.standby) && self.standby, has(self.original) && self.original].exists_one(it, it)'
                - message: volumes and backupNamespace go with backup
                  rule: has(self.backup) || !has(self.volumes) && !has(self.backupNamespace)
              onlyIfLost:
                description: It fails, and changes nothing, if a volume has data that is not lost, as when its disk has returned meanwhile.
                type: boolean
              onlyIfNodeLost:
                description: It fails, and changes nothing, if the volumes' node answers. Otherwise it deletes their pods there by force.
                type: boolean
              volumes:
                description: Up to 16 claims or volumes of this namespace. They get their data together. Without it, all that the snapshot or the backup has, or those that had the data.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  type: string
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-list-type: set
            required:
            - from
            type: object
            x-kubernetes-validations:
            - message: volumes cannot change; make a Restore of another name
              rule: 'has(self.volumes) ? has(oldSelf.volumes) && self.volumes == oldSelf.volumes : !has(oldSelf.volumes)'
            - message: from cannot change; make a Restore of another name
              rule: self.from == oldSelf.from
            - message: from.empty needs volumes
              rule: has(self.volumes) || !has(self.from.empty) || !self.from.empty
            - message: volumes must have one name for each in from.volumes
              rule: '!has(self.from.volumes) || has(self.volumes) && size(self.volumes) == size(self.from.volumes)'
            - message: from.standby needs volumes
              rule: has(self.volumes) || !has(self.from.standby) || !self.from.standby
            - message: from.original needs volumes
              rule: has(self.volumes) || !has(self.from.original) || !self.from.original
            - message: from.directory needs one name in volumes
              rule: '!has(self.from.directory) || has(self.volumes) && size(self.volumes) == 1'
            - message: volumes must have one name for each ID in from.data
              rule: '!has(self.from.data) || !has(self.volumes) || size(self.volumes) == size(self.from.data.split('',''))'
          status:
            default:
              observedGeneration: -1
            description: How far it has come.
            properties:
              attempts:
                description: How often its stores have been chosen. They are chosen again if the last ones no longer fit.
                format: int32
                type: integer
              conditions:
                description: Whether it is done, and why not.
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
              cutoverAt:
                description: When its cutover began.
                format: date-time
                type: string
              fetched:
                description: The new data has all of its backup.
                type: boolean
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
              phase:
                description: Waiting, Copying, CuttingOver, Done or Failed.
                enum:
                - Waiting
                - Copying
                - CuttingOver
                - Done
                - Failed
                - null
                type: string
              replaced:
                description: The IDs of the data that the volumes had. Restoring those undoes it.
                items:
                  type: string
                type: array
              reservations:
                description: The Reservations that go to the standbys' node.
                items:
                  properties:
                    from:
                      description: The store that it leaves.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    store:
                      description: The store that it goes to.
                      type: string
                  required:
                  - from
                  - name
                  - store
                  type: object
                type: array
              volumes:
                description: The volumes that get other data.
                items:
                  properties:
                    from:
                      description: The ID of its old data, if it has any.
                      type: string
                    name:
                      description: Its claim.
                      type: string
                    store:
                      description: The store of its new data.
                      type: string
                    to:
                      description: The ID of its new data.
                      type: string
                  required:
                  - name
                  - store
                  - to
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
