# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: moves.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Move
    plural: moves
    singular: move
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.from
      name: From
      type: string
    - jsonPath: .status.node
      name: To
      type: string
    - jsonPath: .status.copied
      name: Copied
      type: string
    - jsonPath: .status.left
      name: Left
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
        description: Takes volumes and their Reservation to another store. Their pods run until the last pass, and then restart there.
        properties:
          spec:
            description: What to move, and where to. Only cutover, maxRate and snapshots can change.
            properties:
              cutover:
                default: Evict
                description: Evict stops the pods once the copy has caught up. WhenStopped keeps the copy fresh, and waits until they stop.
                enum:
                - Evict
                - WhenStopped
                type: string
              maxRate:
                description: The most to send each second while the pods run, such as 100Mi.
                x-kubernetes-preserve-unknown-fields: true
              reservation:
                description: A Reservation of this namespace, in place of volumes. It goes with all its volumes and pods.
                maxLength: 63
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                type: string
              snapshots:
                description: Follow has the volumes' snapshots go after them, once the Move is done. That is the default. Stay leaves them.
                enum:
                - Follow
                - Stay
                type: string
              to:
                description: Where to. Without it, any other store that fits.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the node must have. They take the place of the volumes' and the Reservation's own selectors.
                    type: object
                  storageClass:
                    description: 'For another driver''s claims: the Berth StorageClass whose parameters they get. Without it berth, or berth-image for a Block claim.'
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  store:
                    description: The ID of one store. It takes the place of both.
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: must be a store's ID, as in `kubectl get stores`; for a node, use nodeSelector
                      rule: self.matches('^(store-[0-9a-f]{16})?$')
                  storeClass:
                    description: The class of store. It takes the place of the volumes' and the Reservation's own.
                    maxLength: 63
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                    type: string
                type: object
              volumes:
                description: Up to 16 claims or volumes of this namespace, all on one node. What shares a pod or a Reservation with them goes too. Another driver's claims switch to Berth.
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
            - message: give either volumes or reservation
              rule: has(self.volumes) != (has(self.reservation) && self.reservation != '')
            - message: volumes cannot change; delete this Move, and make another
              rule: 'has(self.volumes) ? has(oldSelf.volumes) && self.volumes == oldSelf.volumes : !has(oldSelf.volumes)'
            - message: reservation cannot change; delete this Move, and make another
              rule: 'has(self.reservation) ? has(oldSelf.reservation) && self.reservation == oldSelf.reservation : !has(oldSelf.reservation)'
            - message: to cannot change; delete this Move, and make another
              rule: 'has(self.to) ? has(oldSelf.to) && self.to == oldSelf.to : !has(oldSelf.to)'
          status:
            default:
              observedGeneration: -1
            description: Where it goes, and how far it has come.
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
              copied:
                description: How much of the data the target has.
                type: string
              cutoverAt:
                description: When its cutover began.
                format: date-time
                type: string
              from:
                description: The node that it leaves.
                type: string
              left:
                description: How much it lacks, apart from what pods have changed since it was copied.
                type: string
              node:
                description: The node that it goes to, once that is chosen.
                type: string
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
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
              rate:
                description: How much is copied each second.
                type: string
              reservations:
                description: The Reservations that go.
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
              switched:
                description: The claims that it takes from another driver.
                items:
                  properties:
                    name:
                      description: Its name.
                      type: string
                    persistentVolume:
                      description: The other driver's PV, which is retained.
                      type: string
                    uid:
                      description: Its UID before it is made again.
                      type: string
                  required:
                  - name
                  - persistentVolume
                  - uid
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
