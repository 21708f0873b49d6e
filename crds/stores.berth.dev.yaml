# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: stores.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Store
    plural: stores
    singular: store
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.path
      name: Path
      type: string
    - jsonPath: .status.class
      name: Class
      type: string
    - jsonPath: .status.capacity
      name: Capacity
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.filesystem
      name: Filesystem
      priority: 1
      type: string
    - jsonPath: .status.backends
      name: Backends
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One directory on one disk, named by the ID stamped on it. The agent that finds it makes this object.
        properties:
          spec:
            description: What an admin has decided about the store.
            properties:
              cordoned:
                default: false
                description: Nothing new is placed on a cordoned store. Set by `berth cordon`.
                type: boolean
              drain:
                description: Its volumes and Reservations are moved away, and nothing new is placed on it. Set by `berth drain`.
                type: boolean
              forgotten:
                default: false
                description: The disk is given up for dead. Set by `berth forget`, and cleared if the disk returns.
                type: boolean
            type: object
          status:
            default:
              capacity: '0'
              epoch: 0
              health: Healthy
              node: ''
              path: ''
              usable: '0'
            description: Where the store is, and how it fares.
            properties:
              agentDown:
                description: Its node is Ready, but the agent there is not.
                type: boolean
              backends:
                description: The backends that it can serve.
                items:
                  enum:
                  - Directory
                  - Image
                  - Quota
                  type: string
                type: array
              capacity:
                description: The size of its filesystem, or the cap in the chart's values.
                type: string
              class:
                description: The class given to that directory in the chart's values.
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
              copies:
                description: Other directories that carry this store's ID. They are never touched.
                items:
                  properties:
                    epoch:
                      description: The copy's epoch.
                      format: int64
                      type: integer
                    node:
                      description: The node that has the copy.
                      type: string
                    path:
                      description: The copy's directory.
                      type: string
                  required:
                  - epoch
                  - node
                  - path
                  type: object
                type: array
              copyEpochSeen:
                description: The highest epoch of any copy that was seen beside the original. Up to it, only `berth adopt` puts one to use.
                format: int64
                type: integer
              drain:
                description: What is still on it, while it is drained.
                properties:
                  leftBehind:
                    description: The old copies and the standbys of what is elsewhere. Nothing is lost with them.
                    format: int32
                    type: integer
                  released:
                    description: The pieces of released or orphaned data on it, those of deleted Snapshots too. A drain does not move them.
                    format: int32
                    type: integer
                  reservations:
                    description: The Reservations that are still on it.
                    format: int32
                    type: integer
                  safeToRemove:
                    description: Whether the disk can go with no loss.
                    type: boolean
                  snapshots:
                    description: The volumes' snapshots that are still on it.
                    format: int32
                    type: integer
                  volumes:
                    description: The volumes that are still on it.
                    format: int32
                    type: integer
                required:
                - leftBehind
                - released
                - reservations
                - safeToRemove
                - snapshots
                - volumes
                type: object
              epoch:
                description: Raised at each agent start, at each mount, and when a copy shows up. A copy with a lower epoch is out of date.
                format: int64
                type: integer
              features:
                description: What its agent can do that not every release's can.
                items:
                  type: string
                type: array
              filesystem:
                description: The type of its filesystem, such as xfs.
                type: string
              health:
                description: Healthy, Full or ReadOnly.
                enum:
                - Healthy
                - Full
                - ReadOnly
                type: string
              node:
                description: The node that has the store, or had it last. Only that node's agent may use it.
                type: string
              overcommitted:
                description: More room is promised than it has, because a volume or other files have outgrown theirs.
                type: boolean
              path:
                description: Its directory on that node.
                type: string
              problems:
                description: Entries that Berth did not make or cannot read. They are never touched.
                items:
                  type: string
                type: array
              shared:
                description: The room that it has together with the other stores on its filesystem, if there are any.
                properties:
                  usable:
                    description: The most that may be promised on all of them together.
                    type: string
                  with:
                    description: The other stores.
                    items:
                      type: string
                    type: array
                required:
                - usable
                - with
                type: object
              unavailableBackends:
                description: The others, each with its cause.
                items:
                  properties:
                    backend:
                      description: The backend.
                      enum:
                      - Directory
                      - Image
                      - Quota
                      type: string
                    message:
                      description: Why the store cannot serve it, and any command that would change that.
                      type: string
                  required:
                  - backend
                  - message
                  type: object
                type: array
              unresponsive:
                description: Its filesystem does not answer, as when it is frozen.
                type: boolean
              usable:
                description: The part of the capacity that files outside Berth's volumes leave. It follows the disk in coarse steps.
                type: string
            required:
            - capacity
            - epoch
            - health
            - node
            - path
            - usable
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
