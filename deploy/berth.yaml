# Generated from charts/berth by `make generate`.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-reserved
  labels:
    app.kubernetes.io/name: berth
value: 100000000
preemptionPolicy: Never
description: Berth gives this to holders and to pods that use a Reservation. They go first, and evict nobody.
---
# GKE admits a pod of a system class only where a quota covers it. With no `hard`, this one counts and refuses nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: berth-critical-pods
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-cluster-critical","system-node-critical"]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-controller
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-backup
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-catalog
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-controller
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-agent
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: berth
---
# The controller fills it. Made here so that the controller needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: berth-webhook
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
type: Opaque
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "berth"
  labels:
    app.kubernetes.io/name: berth
  annotations:
    argocd.argoproj.io/sync-options: Force=true,ServerSideApply=false
    berth.dev/namespace: berth-system
provisioner: csi.berth.dev
allowVolumeExpansion: true
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "berth-image"
  labels:
    app.kubernetes.io/name: berth
  annotations:
    argocd.argoproj.io/sync-options: Force=true,ServerSideApply=false
    berth.dev/namespace: berth-system
provisioner: csi.berth.dev
allowVolumeExpansion: true
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
parameters:
  backend: Image
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "berth-immediate"
  labels:
    app.kubernetes.io/name: berth
  annotations:
    argocd.argoproj.io/sync-options: Force=true,ServerSideApply=false
    berth.dev/namespace: berth-system
provisioner: csi.berth.dev
allowVolumeExpansion: true
reclaimPolicy: Delete
volumeBindingMode: Immediate
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "berth-quota"
  labels:
    app.kubernetes.io/name: berth
  annotations:
    argocd.argoproj.io/sync-options: Force=true,ServerSideApply=false
    berth.dev/namespace: berth-system
provisioner: csi.berth.dev
allowVolumeExpansion: true
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
parameters:
  backend: Quota
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "berth-standby"
  labels:
    app.kubernetes.io/name: berth
  annotations:
    argocd.argoproj.io/sync-options: Force=true,ServerSideApply=false
    berth.dev/namespace: berth-system
provisioner: csi.berth.dev
allowVolumeExpansion: true
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
parameters:
  onNodeLoss: Standby
  standbyEvery: 10s
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: berth
  name: reservations.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Reservation
    plural: reservations
    shortNames:
    - rsv
    singular: reservation
  scope: Namespaced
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
    - jsonPath: .status.held.cpu
      name: CPU
      type: string
    - jsonPath: .status.held.memory
      name: Memory
      type: string
    - jsonPath: .status.held.storage
      name: Storage
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.consumers
      name: Consumers
      priority: 1
      type: string
    - jsonPath: .status.nextWindow.start
      name: Next-Window
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Holds CPU, memory and disk on one node for the pods that carry the label berth.dev/reservation with its name.
        properties:
          spec:
            description: What to hold, and where it may be held.
            properties:
              fallbackAfter:
                description: Let a pod with no local data run elsewhere after waiting this long for the node. The default is Never.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration in d, h, m and s, such as 90m, 1h30m or 3d (at most 99999d), or Forever or Never
                  rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
                - message: must be more than zero
                  rule: '!self.matches(''^[0dhms]+$'')'
              lend:
                description: 'Lends its unused CPU, memory and extended resources to pods with the label berth.dev/tier: revocable.'
                properties:
                  idleFor:
                    description: How long after one of its pods has gone it makes no new loan, so that a restart invites nobody in. The default is 10s.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in d, h, m and s, such as 30s or 1h30m
                      rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
                    - message: must be more than zero
                      rule: '!self.matches(''^[0dhms]+$'')'
                    - message: must have an end
                      rule: '!self.matches(''^(?i:forever|never)$'')'
                  reclaimWithin:
                    description: The longest that its own pod waits for borrowers to stop. The default is 30s.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in d, h, m and s, such as 30s or 1h30m
                      rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
                    - message: must be more than zero
                      rule: '!self.matches(''^[0dhms]+$'')'
                    - message: must have an end
                      rule: '!self.matches(''^(?i:forever|never)$'')'
                type: object
              nodeAffinity:
                description: Node affinity, as in a pod. Fixed once placed.
                properties:
                  preferredDuringSchedulingIgnoredDuringExecution:
                    description: The scheduler will prefer to schedule pods to nodes that satisfy the affinity expressions specified by this field, but it may choose a node that violates one or more of the expressions. The node that is most preferred is the one with the greatest sum of weights, i.e. for each node that meets all of the scheduling requirements (resource request, requiredDuringScheduling affinity expressions, etc.), compute a sum by iterating through the elements of this field and adding "weight" to the sum if the node matches the corresponding matchExpressions; the node(s) with the highest sum are the most preferred.
                    items:
                      description: An empty preferred scheduling term matches all objects with implicit weight 0 (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is also a no-op).
                      properties:
                        preference:
                          description: A node selector term, associated with the corresponding weight.
                          properties:
                            matchExpressions:
                              description: A list of node selector requirements by node's labels.
                              items:
                                description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: Represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: An array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. If the operator is Gt or Lt, the values array must have a single element, which will be interpreted as an integer. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchFields:
                              description: A list of node selector requirements by node's fields.
                              items:
                                description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: Represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: An array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. If the operator is Gt or Lt, the values array must have a single element, which will be interpreted as an integer. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        weight:
                          description: Weight associated with matching the corresponding nodeSelectorTerm, in the range 1-100.
                          format: int32
                          type: integer
                      required:
                      - preference
                      - weight
                      type: object
                    type: array
                  requiredDuringSchedulingIgnoredDuringExecution:
                    description: If the affinity requirements specified by this field are not met at scheduling time, the pod will not be scheduled onto the node. If the affinity requirements specified by this field cease to be met at some point during pod execution (e.g. due to an update), the system may or may not try to eventually evict the pod from its node.
                    properties:
                      nodeSelectorTerms:
                        description: Required. A list of node selector terms. The terms are ORed.
                        items:
                          description: A null or empty node selector term matches no objects. The requirements of them are ANDed. The TopologySelectorTerm type implements a subset of the NodeSelectorTerm.
                          properties:
                            matchExpressions:
                              description: A list of node selector requirements by node's labels.
                              items:
                                description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: Represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: An array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. If the operator is Gt or Lt, the values array must have a single element, which will be interpreted as an integer. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchFields:
                              description: A list of node selector requirements by node's fields.
                              items:
                                description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: Represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: An array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. If the operator is Gt or Lt, the values array must have a single element, which will be interpreted as an integer. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        type: array
                    required:
                    - nodeSelectorTerms
                    type: object
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that its node must have. Fixed once placed.
                type: object
              podSelector:
                description: If set, only pods that match may use it.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements. The requirements are ANDed.
                    items:
                      description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is "key", the operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
              releaseAfterIdle:
                description: Give up CPU and memory after this long with no pod, and take them again when one arrives. The default is Never.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration in d, h, m and s, such as 90m, 1h30m or 3d (at most 99999d), or Forever or Never
                  rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
                - message: must be more than zero
                  rule: '!self.matches(''^[0dhms]+$'')'
              resources:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: Any of cpu, memory, storage, ephemeral-storage, hugepages and extended resources, written as in a pod. Can grow and shrink.
                maxProperties: 16
                minProperties: 1
                type: object
              schedule:
                description: The times at which its room is free of borrowers. It lends at all others, with or without `lend`.
                properties:
                  duration:
                    description: How long each lasts.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in d, h, m and s, such as 30s or 1h30m
                      rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
                    - message: must be more than zero
                      rule: '!self.matches(''^[0dhms]+$'')'
                    - message: must have an end
                      rule: '!self.matches(''^(?i:forever|never)$'')'
                  start:
                    description: When each window opens, as for a CronJob.
                    maxLength: 200
                    type: string
                    x-kubernetes-validations:
                    - message: must be five fields as for a CronJob, such as "0 2 * * *", or a word such as @daily
                      rule: self.matches('^ *(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|([*?]|(0*[1-5]?[0-9])(-(0*[1-5]?[0-9]))?)(/0*[1-9][0-9]*)?(,([*?]|(0*[1-5]?[0-9])(-(0*[1-5]?[0-9]))?)(/0*[1-9][0-9]*)?)* +([*?]|(0*(1?[0-9]|2[0-3]))(-(0*(1?[0-9]|2[0-3])))?)(/0*[1-9][0-9]*)?(,([*?]|(0*(1?[0-9]|2[0-3]))(-(0*(1?[0-9]|2[0-3])))?)(/0*[1-9][0-9]*)?)* +([*?]|(0*([1-9]|[12][0-9]|3[01]))(-(0*([1-9]|[12][0-9]|3[01])))?)(/0*[1-9][0-9]*)?(,([*?]|(0*([1-9]|[12][0-9]|3[01]))(-(0*([1-9]|[12][0-9]|3[01])))?)(/0*[1-9][0-9]*)?)* +([*?]|(0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-(0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/0*[1-9][0-9]*)?(,([*?]|(0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-(0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/0*[1-9][0-9]*)?)* +([*?]|(0*[0-6]|(?i:sun|mon|tue|wed|thu|fri|sat))(-(0*[0-6]|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/0*[1-9][0-9]*)?(,([*?]|(0*[0-6]|(?i:sun|mon|tue|wed|thu|fri|sat))(-(0*[0-6]|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/0*[1-9][0-9]*)?)*) *$')
                  timeZone:
                    description: The time zone of `start`, such as Europe/Berlin. The default is UTC.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of a time zone, such as Europe/Berlin
                      rule: self == '' || self != 'Local' && !self.contains(':') && timestamp(0).getHours(self) >= 0
                required:
                - duration
                - start
                type: object
              spreadGroup:
                description: Reservations of one group in a namespace go on different nodes. Fixed once placed.
                maxLength: 63
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                type: string
              storeClass:
                description: The class of store that it must be on. Fixed once placed.
                maxLength: 63
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                type: string
              tolerations:
                description: Taints that its node may have, as in a pod.
                items:
                  description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: Effect indicates the taint effect to match. Empty means match all taint effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: Key is the taint key that the toleration applies to. Empty means match all taint keys. If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                      type: string
                    operator:
                      description: Operator represents a key's relationship to the value. Valid operators are Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default, it is not set, which means tolerate the taint forever (do not evict). Zero and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: Value is the taint value the toleration matches to. If the operator is Exists, the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                type: array
            required:
            - resources
            type: object
          status:
            default:
              observedGeneration: -1
            description: What is held, and who uses it.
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
              consumers:
                description: The pods that run in it. It can lag by 2 s.
                items:
                  type: string
                type: array
              guardedSince:
                description: Since when the guard keeps other pods out of this room. Absent while no holder can cover the room.
                format: date-time
                type: string
              held:
                additionalProperties:
                  type: string
                description: What is held now.
                type: object
              idleSince:
                description: Since when no pod uses it or waits for it.
                format: date-time
                type: string
              loans:
                description: What it has lent.
                items:
                  description: It is kept here and not on the borrower, whose user could remove it.
                  properties:
                    pod:
                      description: The borrower, as NAMESPACE/NAME.
                      type: string
                    recalledAt:
                      description: When the room was asked back.
                      format: date-time
                      type: string
                    resources:
                      additionalProperties:
                        type: string
                      description: The part of its requests that it borrows.
                      type: object
                    since:
                      description: When the loan was made.
                      format: date-time
                      type: string
                    uid:
                      description: Its UID.
                      type: string
                  required:
                  - pod
                  - resources
                  - since
                  - uid
                  type: object
                type: array
              nextWindow:
                description: The window of its schedule that is open, or else the next one.
                properties:
                  end:
                    description: When it closes.
                    format: date-time
                    type: string
                  start:
                    description: When it opens.
                    format: date-time
                    type: string
                required:
                - end
                - start
                type: object
              node:
                description: The node where the room is held.
                type: string
              nodeAllocatable:
                additionalProperties:
                  type: string
                description: What the node could allocate at that time. A node that shrinks turns no pod into an intruder.
                type: object
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
              store:
                description: The store that it stays with, and follows to any node.
                type: string
              used:
                additionalProperties:
                  type: string
                description: What its pods request and its volumes take. It can lag by 2 s.
                type: object
              vacatedAt:
                description: When a pod last left it, if it lends.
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: berth
  name: backuptargets.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: BackupTarget
    plural: backuptargets
    singular: backuptarget
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.listedAt
      name: Listed
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A repository of restic's off the cluster. Deleting it erases nothing.
        properties:
          spec:
            description: Where the repository is, and who may use it.
            properties:
              formerClusters:
                description: The IDs of clusters that are gone, as in status.otherClusters. Their backups then expire like this one's own.
                items:
                  type: string
                maxItems: 100
                type: array
              keepFor:
                default: 30d
                description: How long backups stay once their volumes, their schedule or their namespace are gone.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration in d, h, m and s, such as 90m, 1h30m or 3d (at most 99999d), or Forever or Never
                  rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
              maxRate:
                default: 100Mi
                description: The most that one backup sends each second, or 0 for no limit.
                x-kubernetes-preserve-unknown-fields: true
              namespaceSelector:
                description: The namespaces that may use it. Without it, all.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              pruneEvery:
                default: 1d
                description: How often the repository is checked and expired backups are erased, while there are any. Never erases nothing.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration in d, h, m and s, such as 90m, 1h30m or 3d (at most 99999d), or Forever or Never
                  rule: self != '' && self.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
                - message: must be more than zero
                  rule: '!self.matches(''^[0dhms]+$'')'
              repository:
                description: As restic takes it, such as s3:https://s3.example.com/backups. One is made if none is there at first.
                maxLength: 1024
                type: string
                x-kubernetes-validations:
                - message: 'must begin with s3:, gs:, azure:, b2:, swift:, rest:, sftp: or rclone:, such as s3:https://s3.example.com/backups'
                  rule: self.matches(r'^(s3|gs|azure|b2|swift|rest|sftp|rclone):\S+$')
              secretName:
                description: A Secret in Berth's namespace with restic's variables, such as RESTIC_PASSWORD. Its keys are also files in /secret.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
            required:
            - repository
            - secretName
            type: object
          status:
            default:
              observedGeneration: -1
            description: What was last found there.
            properties:
              absentNamespaces:
                description: The namespaces that have backups, and that this cluster lacks.
                items:
                  properties:
                    name:
                      description: Its name.
                      type: string
                    since:
                      description: When a listing first missed it.
                      format: date-time
                      type: string
                  required:
                  - name
                  - since
                  type: object
                type: array
              backups:
                default: 0
                description: How many backups that found.
                format: int64
                type: integer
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
              listedAt:
                description: When the last listing that worked began.
                format: date-time
                type: string
              listing:
                description: The last try to list the repository.
                properties:
                  beganAt:
                    description: When its Job was made.
                    format: date-time
                    type: string
                  endedAt:
                    description: When it ended.
                    format: date-time
                    type: string
                  failure:
                    description: Why it failed, if so.
                    type: string
                  generation:
                    description: The generation of the spec that it was for.
                    format: int64
                    type: integer
                required:
                - beganAt
                - endedAt
                - generation
                type: object
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
              otherClusters:
                description: The IDs of the other clusters that have backups there.
                items:
                  type: string
                type: array
              pruning:
                description: The last try to check and prune it.
                properties:
                  beganAt:
                    description: When its Job was made.
                    format: date-time
                    type: string
                  endedAt:
                    description: When it ended.
                    format: date-time
                    type: string
                  failure:
                    description: Why it failed, if so.
                    type: string
                  generation:
                    description: The generation of the spec that it was for.
                    format: int64
                    type: integer
                required:
                - beganAt
                - endedAt
                - generation
                type: object
              repository:
                description: Where a repository was last found. If it goes from there, none is made in its place.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: berth
  name: releasedvolumes.berth.dev
spec:
  group: berth.dev
  names:
    kind: ReleasedVolume
    plural: releasedvolumes
    singular: releasedvolume
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.owner
      name: Owner
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.size
      name: Size
      type: string
    - jsonPath: .status.eraseAt
      name: Erase-At
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Shows a namespace one piece of its data that has no owner, named by its volumeID. Berth makes it; deleting it erases nothing.
        properties:
          spec:
            description: What the namespace's users ask for.
            properties:
              request:
                description: Set by `berth purge`.
                properties:
                  action:
                    description: Purge, which erases the data.
                    enum:
                    - Purge
                    type: string
                  release:
                    description: The `status.release` that the request is about. It has no effect once that has changed.
                    type: string
                  until:
                    description: It has no effect after this time.
                    format: date-time
                    type: string
                required:
                - action
                - release
                - until
                type: object
            type: object
          status:
            description: How the data stands.
            properties:
              eraseAt:
                description: When it will be erased. Absent if no delay is running.
                format: date-time
                type: string
              owner:
                description: The name of the volume, claim or Snapshot that had it.
                type: string
              phase:
                description: As in its StoredVolume. Live while its owner is being deleted.
                enum:
                - Incoming
                - Live
                - Released
                - Orphaned
                - Erasing
                - Lost
                type: string
              purgeRefused:
                description: Why the namespace's users cannot purge it, if so.
                type: string
              release:
                description: Changes whenever the data gets or loses an owner.
                type: string
              size:
                description: The room promised to it.
                type: string
              storedVolumes:
                description: Its StoredVolume, and that of any data that has its name now, for the commands.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              unavailable:
                description: Why its disk cannot be reached, if so.
                type: string
            required:
            - owner
            - phase
            - release
            - size
            - storedVolumes
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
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
---
# The Jobs that list and prune a repository give each backup in it a Backup. They mount no volume.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-catalog
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
rules:
  - apiGroups: [berth.dev]
    resources: [backups]
    verbs: [get, list, create, delete]
  - apiGroups: [berth.dev]
    resources: [backups/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-controller
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
rules:
  - apiGroups: [berth.dev]
    resources: [reservations, snapshots, backups, moves, storedvolumes, releasedvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [berth.dev]
    resources: [backuptargets]
    verbs: [get, list, watch, patch]
  - apiGroups: [berth.dev]
    resources: [restores]
    verbs: [get, list, watch, create, patch]
  # A Restore makes a deleted volume again.
  - apiGroups: [berth.dev]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [berth.dev]
    resources: [stores]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [berth.dev]
    resources: [reservations/status, persistentvolumes/status, snapshots/status, moves/status, restores/status, backups/status, backuptargets/status]
    verbs: [patch]
  # It does the work of the sidecar csi-snapshotter, where the cluster has these kinds.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotcontents]
    verbs: [get, list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents, volumesnapshotcontents/status]
    verbs: [patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [get, list, watch, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents/status]
    verbs: [patch]
  # It pins pods and lifts their gates, and deletes a pinned pod that must move. The admission policy berth-reader says
  # which it may make outside its own namespace.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  # A StatefulSet does not notice by itself that a claim has been made again.
  - apiGroups: [apps]
    resources: [statefulsets/status]
    verbs: [patch]
  # A pod's nominated node, and a claim's size after growth.
  - apiGroups: [""]
    resources: [pods/status, persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Intruders, borrowers, the pods that an owner's own priority would have preempted, and those whose volumes get other data.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  # It labels the node that has a store.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, volumeattributesclasses]
    verbs: [get, list, watch]
  # A move reads the pod template of a workload that is scaled down.
  - apiGroups: [apps]
    resources: [statefulsets, deployments]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [berth-webhook]
    verbs: [get, list, watch, patch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
# The admission policy berth-agent narrows these writes, and the Role's, to the agent's own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: berth
rules:
  - apiGroups: [berth.dev]
    resources: [stores]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [berth.dev]
    resources: [storedvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # A standby's agent reads the kubelet's Lease of a node whose agent is silent.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  # The kubelet does not tell a driver a pod's fsGroupChangePolicy.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-view
  labels:
    app.kubernetes.io/name: berth
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # Stores and StoredVolumes have no namespace, so only a cluster-wide binding shows them.
  - apiGroups: [berth.dev]
    resources: [reservations, persistentvolumes, snapshots, backups, moves, restores, releasedvolumes, stores, storedvolumes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-edit
  labels:
    app.kubernetes.io/name: berth
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [berth.dev]
    resources: [reservations, persistentvolumes, snapshots, backups, moves, restores]
    verbs: [create, update, patch, delete, deletecollection]
  # To ask for a purge.
  - apiGroups: [berth.dev]
    resources: [releasedvolumes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-metrics-reader
  labels:
    app.kubernetes.io/name: berth
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
# With this and the Role, `berth why` can show a tenant the classes, and the largest size that fits.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-classes
  labels:
    app.kubernetes.io/name: berth
rules:
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-catalog
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-catalog}
subjects:
  - {kind: ServiceAccount, name: berth-catalog, namespace: "berth-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-controller
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: "berth-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-agent}
subjects:
  - {kind: ServiceAccount, name: berth-agent, namespace: "berth-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-classes
  labels:
    app.kubernetes.io/name: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-classes}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# A Job reports in an annotation of its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-backup
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, patch]
---
# Behind each is a Job, while a command reads a backup's files. It answers only to that command's token.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-files
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:berth-files-0:","https:berth-files-1:","https:berth-files-2:","https:berth-files-3:"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controller
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
rules:
  # Those that run restic.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [berth-webhook]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [get, list, watch, create, patch, delete]
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-leader, berth-installation]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-agent
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: berth
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-classes
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
rules:
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-backup
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-backup}
subjects:
  - {kind: ServiceAccount, name: berth-backup, namespace: "berth-system"}
  - {kind: ServiceAccount, name: berth-catalog, namespace: "berth-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-files
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-files}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controller
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: "berth-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-agent
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-agent}
subjects:
  - {kind: ServiceAccount, name: berth-agent, namespace: "berth-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-classes
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-classes}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-files-0
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
spec:
  clusterIP: None
  selector: {berth.dev/job: berth-files-0}
  ports:
    - {port: 8443, targetPort: 8443, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-files-1
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
spec:
  clusterIP: None
  selector: {berth.dev/job: berth-files-1}
  ports:
    - {port: 8443, targetPort: 8443, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-files-2
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
spec:
  clusterIP: None
  selector: {berth.dev/job: berth-files-2}
  ports:
    - {port: 8443, targetPort: 8443, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-files-3
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: berth
spec:
  clusterIP: None
  selector: {berth.dev/job: berth-files-3}
  ports:
    - {port: 8443, targetPort: 8443, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-webhook
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
spec:
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
  ports:
    # By name, so that old and new replicas are both reached while the port changes.
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth-agent
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: berth
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    # Mounts outlive the agent, so several can restart at once.
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: berth
    spec:
      serviceAccountName: berth-agent
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      priorityClassName: "system-node-critical"
      terminationGracePeriodSeconds: 10
      # The process that resumes paused pods must outlive the container, which none does in a namespace of its own.
      hostPID: true
      containers:
        - name: agent
          image: "berth.dev/berth:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [agent]
          env:
            - name: BERTH_SETTINGS
              value: "{\"allowExec\":false,\"architectures\":[],\"authenticateMetrics\":true,\"backups\":{\"atOnce\":20,\"image\":\"restic/restic:0.18.1\",\"nodeSelector\":{},\"perNode\":2,\"podAnnotations\":{},\"podLabels\":{},\"resources\":{},\"tolerations\":[]},\"capacityTracking\":true,\"certificateLifetime\":\"365d\",\"controllerMetricsPort\":8080,\"evictIntruders\":true,\"fallbackAfter\":\"3m\",\"hardLimits\":true,\"holderAnnotations\":{},\"holderLabels\":{},\"holderUser\":65532,\"image\":\"berth.dev/berth:0.2.0\",\"imagePullPolicy\":\"IfNotPresent\",\"imagePullSecrets\":[],\"kubeletDir\":\"/var/lib/kubelet\",\"maxKeepFor\":\"Forever\",\"namespace\":\"berth-system\",\"orphansKeepFor\":\"7d\",\"priority\":100000000,\"protectNodes\":true,\"releaseAfterIdle\":\"10m\",\"reservationsEnabled\":true,\"standDownAfter\":\"30s\",\"stores\":[{\"path\":\"/var/lib/berth\",\"requireMount\":false}],\"tenantsMayPurge\":true,\"trustNamespaceNames\":false,\"usageInterval\":\"1m\",\"waitForAgents\":\"5m\",\"webhookPort\":8443}"
            - name: BERTH_LOG
              value: info
            - name: BERTH_LOG_JSON
              value: "false"
            - name: POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: status.podIP}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 6
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
            - {name: transfers, containerPort: 8444, protocol: TCP}
          securityContext:
            privileged: true
            runAsGroup: 0
            runAsUser: 0
          volumeMounts:
            # The whole host and not each store, so that a disk mounted later is seen and a missing one stops nothing.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            # A container's own /dev would not show loop devices made after it started.
            - {name: dev, mountPath: /dev}
            - {name: kubelet, mountPath: "/var/lib/kubelet", mountPropagation: Bidirectional}
            - {name: run, mountPath: /run/berth}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: kubelet
          hostPath: {path: "/var/lib/kubelet", type: Directory}
        - name: run
          emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-controller
  namespace: "berth-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: berth
    spec:
      serviceAccountName: berth-controller
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: controller
                  app.kubernetes.io/name: berth
              topologyKey: kubernetes.io/hostname
            weight: 100
      priorityClassName: "system-cluster-critical"
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: "berth.dev/berth:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [controller]
          env:
            - name: BERTH_SETTINGS
              value: "{\"allowExec\":false,\"architectures\":[],\"authenticateMetrics\":true,\"backups\":{\"atOnce\":20,\"image\":\"restic/restic:0.18.1\",\"nodeSelector\":{},\"perNode\":2,\"podAnnotations\":{},\"podLabels\":{},\"resources\":{},\"tolerations\":[]},\"capacityTracking\":true,\"certificateLifetime\":\"365d\",\"controllerMetricsPort\":8080,\"evictIntruders\":true,\"fallbackAfter\":\"3m\",\"hardLimits\":true,\"holderAnnotations\":{},\"holderLabels\":{},\"holderUser\":65532,\"image\":\"berth.dev/berth:0.2.0\",\"imagePullPolicy\":\"IfNotPresent\",\"imagePullSecrets\":[],\"kubeletDir\":\"/var/lib/kubelet\",\"maxKeepFor\":\"Forever\",\"namespace\":\"berth-system\",\"orphansKeepFor\":\"7d\",\"priority\":100000000,\"protectNodes\":true,\"releaseAfterIdle\":\"10m\",\"reservationsEnabled\":true,\"standDownAfter\":\"30s\",\"stores\":[{\"path\":\"/var/lib/berth\",\"requireMount\":false}],\"tenantsMayPurge\":true,\"trustNamespaceNames\":false,\"usageInterval\":\"1m\",\"waitForAgents\":\"5m\",\"webhookPort\":8443}"
            - name: BERTH_LOG
              value: info
            - name: BERTH_LOG_JSON
              value: "false"
            - name: POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: status.podIP}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 6
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
            - {name: webhook, containerPort: 8443, protocol: TCP}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth-webhook
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  # A selector cannot say "or", so each label has its own webhook.
  - name: reservation.berth.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service: {name: berth-webhook, namespace: "berth-system", path: /mutate, port: 443}
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","berth-system"]
    sideEffects: None
    objectSelector:
      matchExpressions:
        - {key: berth.dev/reservation, operator: Exists}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  - name: tier.berth.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service: {name: berth-webhook, namespace: "berth-system", path: /mutate, port: 443}
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","berth-system"]
    sideEffects: None
    objectSelector:
      matchExpressions:
        - {key: berth.dev/tier, operator: Exists}
        - {key: berth.dev/reservation, operator: DoesNotExist}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  # A copy of a pinned pod that has lost its label still has the pin.
  - name: unpin.berth.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service: {name: berth-webhook, namespace: "berth-system", path: /mutate, port: 443}
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","berth-system"]
    sideEffects: None
    objectSelector:
      matchExpressions:
        - {key: berth.dev/tier, operator: DoesNotExist}
        - {key: berth.dev/reservation, operator: DoesNotExist}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: was-pinned
        expression: "'berth.dev/pinned-at' in object.metadata.?annotations.orValue({})"
  # Some container runtimes start a pod on a view only if it asks for that read-only.
  - name: view.berth.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service: {name: berth-webhook, namespace: "berth-system", path: /view, port: 443}
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","berth-system"]
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: asks-to-write-to-a-claim
        expression: >-
          object.spec.?volumes.orValue([]).exists(volume,
          has(volume.persistentVolumeClaim) && !volume.persistentVolumeClaim.?readOnly.orValue(false))
  # The API server would drop some forms of a source, and the claim would start empty. No admission policy sees
  # what was dropped, so these claims are refused while Berth is down, in every namespace.
  - name: source.berth.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service: {name: berth-webhook, namespace: "berth-system", path: /claim, port: 443}
    failurePolicy: Fail
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumeclaims], scope: Namespaced}
    matchConditions:
      # An apiGroup that was left out is null here.
      - name: starts-from-berth
        expression: >-
          [dyn(object.spec.?dataSource.orValue({})), dyn(object.spec.?dataSourceRef.orValue({}))].exists(source,
          has(source.apiGroup) && type(source.apiGroup) == string && source.apiGroup != '' ?
          source.apiGroup.startsWith('berth.dev') : has(source.kind) && source.kind == 'Snapshot')
      - name: not-in-the-form-that-stays
        expression: >-
          object.spec.?dataSourceRef.?apiGroup.orValue('') != 'berth.dev' ||
          object.spec.dataSourceRef.kind != 'Snapshot' || 'namespace' in object.spec.dataSourceRef
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: berth-webhook
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  # It has no path here. The controller writes a secret one, so that only the API server can make it count a binding.
  - name: guard.berth.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service: {name: berth-webhook, namespace: "berth-system", port: 443}
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","berth-system"]
    # The guard counts each binding that it allows.
    sideEffects: NoneOnDryRun
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize], scope: Namespaced}
  # A scheduler marks a pod before it preempts it, and gives up if that is refused. No other update is sent here.
  - name: preemption.berth.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service: {name: berth-webhook, namespace: "berth-system", path: /preemption, port: 443}
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","berth-system"]
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status], scope: Namespaced}
    matchConditions:
      - name: newly-marked
        expression: >-
          !request.userInfo.username.startsWith('system:node:') &&
          [oldObject, object].map(pod, pod.?status.?conditions.orValue([]).exists(it,
          it.?reason.orValue('') == 'PreemptionByScheduler' && it.status == 'True')) == [false, true]
  # It only warns, of labels and annotations that look like Berth's and are not.
  - name: spelling.berth.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service: {name: berth-webhook, namespace: "berth-system", path: /spelling, port: 443}
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","berth-system"]
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, persistentvolumeclaims], scope: Namespaced}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs], scope: Namespaced}
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [reservations, persistentvolumes], scope: Namespaced}
    matchConditions:
      - name: somebody-would-read-it
        expression: >-
          !['system:node:', 'system:kube-', 'system:serviceaccount:kube-system:', 'system:serviceaccount:berth-system:']
          .exists(prefix, request.userInfo.username.startsWith(prefix))
      - name: looks-like-berths
        expression: >-
          ([object, object.?spec.?template.orValue({}), object.?spec.?jobTemplate.?spec.?template.orValue({})] +
          object.?spec.?volumeClaimTemplates.orValue([])).exists(part,
          [part.?metadata.?labels.orValue({}), part.?metadata.?annotations.orValue({})].exists(keys,
          keys.exists(key, key.startsWith('berth'))))
  # A managed upgrade destroys a node's disks when its drain ends, so this holds while Berth is down too.
  - name: drain-lock.berth.dev
    admissionReviewVersions: [v1]
    timeoutSeconds: 3
    clientConfig:
      service: {name: berth-webhook, namespace: "berth-system", path: /drain-lock, port: 443}
    failurePolicy: Fail
    sideEffects: None
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "berth-system"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: Namespaced}
    matchConditions:
      - name: a-drain-lock
        expression: request.name.matches('^drain-lock-[0-9a-f]{16}$')
---
# Generated from src/api by `make generate`.
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.berth.dev
  labels:
    app.kubernetes.io/name: berth
spec:
  attachRequired: false
  podInfoOnMount: true
  storageCapacity: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-status
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  # A status names data and holds room, so a wildcard in a namespace's Role must not reach it.
  matchConstraints:
    resourceRules:
      - apiGroups: [berth.dev]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [reservations/status, persistentvolumes/status, snapshots/status, moves/status, restores/status, backups/status]
        scope: Namespaced
  matchConditions:
    - name: not-a-listing
      expression: request.userInfo.username != 'system:serviceaccount:berth-system:berth-catalog'
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:berth-system:berth-controller'
  validations:
    - expression: authorizer.group('berth.dev').resource('stores').check('update').allowed()
      message: "status: only Berth's controller, or someone who may update stores.berth.dev, may write it"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-import
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  # An import reads any directory of a node, and backupNamespace any namespace's backups.
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE], resources: [restores], scope: Namespaced}
  matchConditions:
    - name: from-outside-its-namespace
      expression: dyn(object).?spec.?from.?directory.hasValue() || dyn(object).?spec.?from.?backupNamespace.hasValue()
  variables:
    - name: isAdmin
      expression: authorizer.group('berth.dev').resource('storedvolumes').check('create').allowed()
  validations:
    - expression: variables.isAdmin || !has(dyn(object).spec.from.backupNamespace)
      message: >-
        spec.from.backupNamespace: only someone who may create storedvolumes.berth.dev may restore a backup of another
        namespace, an earlier one or another cluster
      reason: Forbidden
    - expression: variables.isAdmin || !has(dyn(object).spec.from.directory)
      message: "spec.from.directory: only someone who may create storedvolumes.berth.dev may import a directory"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-agent
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [stores, storedvolumes], scope: Cluster}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [leases], scope: Namespaced}
  matchConditions:
    - name: an-agent
      expression: request.userInfo.username == 'system:serviceaccount:berth-system:berth-agent'
  variables:
    # The API server puts this in the token of a pod, and the pod cannot choose it.
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: kind
      expression: request.resource.resource
    - name: versions
      expression: "[dyn(object), dyn(oldObject)].filter(it, it != null)"
    - name: importFrom
      expression: "object == null ? '' : string(dyn(object).?spec.?importFrom.orValue(''))"
  validations:
    - expression: variables.node != ''
      message: an agent may write only with the token of a pod, which names its node
      reason: Forbidden
    - expression: variables.kind != 'leases' || variables.versions.all(it, it.metadata.name == 'berth-agent.' + variables.node)
      messageExpression: >-
        'metadata.name: this agent may write only the Lease berth-agent.' + variables.node
      reason: Forbidden
    - expression: variables.kind == 'leases' || variables.versions.all(it, it.?status.?node.orValue('') == variables.node)
      messageExpression: >-
        'status.node: this agent may write only the objects of node ' + variables.node
      reason: Forbidden
    - expression: variables.kind != 'stores' || request.operation != 'UPDATE' || dyn(object).?spec == dyn(oldObject).?spec
      message: "spec: an agent may not change the spec of a Store"
      reason: Forbidden
    - expression: >-
        variables.kind != 'storedvolumes' || request.operation != 'CREATE' ||
        dyn(object).?status.?phase.orValue('') in ['Orphaned', 'Released', 'Incoming']
      message: "status.phase: an agent may create a StoredVolume only as Orphaned, Released or Incoming"
      reason: Forbidden
    - expression: >-
        variables.importFrom == '' ||
        oldObject != null && dyn(oldObject).?spec.?importFrom.orValue('') == variables.importFrom
      message: "spec.importFrom: an agent may clear it, but not set it"
      reason: Forbidden
    # Another node's agent sends the data that this names.
    - expression: >-
        object == null || !dyn(object).?spec.?copyFrom.hasValue() ||
        oldObject != null && dyn(oldObject).?spec.?copyFrom == dyn(object).?spec.?copyFrom
      message: "spec.copyFrom: an agent may clear it, but not set it"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-reader
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  # The right to make any pod anywhere would be the right to read every Secret.
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["berth-system"]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == 'system:serviceaccount:berth-system:berth-controller'
  validations:
    - expression: >-
        object.spec.?volumes.orValue([]).all(it, it.?persistentVolumeClaim.?readOnly.orValue(false)) &&
        !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) &&
        !object.spec.?hostNetwork.orValue(false) && !has(object.spec.initContainers) &&
        !object.spec.?automountServiceAccountToken.orValue(true) &&
        object.spec.containers.all(it, !has(it.envFrom) && it.?env.orValue([]).all(variable, !has(variable.valueFrom)) &&
        !it.?securityContext.?allowPrivilegeEscalation.orValue(true) && !it.?securityContext.?capabilities.?add.hasValue())
      message: outside its namespace, Berth may make only a pod with no privileges that reads claims
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-scale-up
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  # These holders are only there for autoscalers to see. One that was bound could take room that is held for another.
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "berth-system"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding], scope: Namespaced}
  validations:
    - expression: "!request.name.matches('^need-[0-9a-f]{16}$')"
      message: this pod only asks autoscalers for a node, and goes when its Reservation is placed
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-volume
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumes], scope: Namespaced}
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || dyn(object).?spec != dyn(oldObject).?spec
  variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: was
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({})"
    - name: status
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?status.orValue({})"
    - name: placed
      expression: has(variables.status.volumeID)
    - name: isView
      expression: has(variables.spec.viewOf)
    - name: sizeStays
      expression: variables.isView || oldObject != null && variables.spec.?size == variables.was.?size
    - name: keepFor
      expression: string(variables.spec.?keepFor.orValue('3d'))
    - name: keptFor
      expression: string(variables.was.?keepFor.orValue('0'))
    - name: size
      expression: >-
        has(variables.spec.size) ? (type(variables.spec.size) == string || type(variables.spec.size) == int || type(variables.spec.size) == double ? string(variables.spec.size) : '') : ''
    - name: readable
      expression: >-
        (size(variables.size) <= 32 && variables.size.matches('^[+-]?[.]?[0-9][0-9.]*([A-Za-z]{0,2}|[eE][+-]?[0-9]{1,2})$') && isQuantity(variables.size))
    - name: measure
      expression: "!variables.sizeStays && variables.readable"
    - name: throughput
      expression: >-
        (type(variables.spec.ioLimits.throughput) == string || type(variables.spec.ioLimits.throughput) == int || type(variables.spec.ioLimits.throughput) == double ? string(variables.spec.ioLimits.throughput) : '').trim()
    - name: rate
      expression: variables.throughput.find('^[^B/]*')
    - name: schedules
      expression: >-
        has(variables.spec.snapshots) && variables.spec.?snapshots.?schedule != variables.was.?snapshots.?schedule ?
        [string(variables.spec.snapshots.schedule)] : []
  validations:
    # The API server has filled in the fields that have defaults. A stored view may have `backend: Directory` too.
    - expression: >-
        !variables.isView || variables.spec.all(field,
        field == 'viewOf' || variables.spec[field] in dyn([dyn(''), dyn({}), dyn([])]) ||
        {'shared': dyn(false), 'backend': dyn('Directory'), 'keepFor': dyn('3d'), 'onRecreate': dyn('Restore')}[?field] == optional.of(variables.spec[field]))
      message: "spec.viewOf: a view has no data of its own, so it takes no other field"
    - expression: size(variables.spec.?readableFrom.orValue([])) == 0 || variables.spec.?shared.orValue(false)
      message: "spec.readableFrom: only a volume with `shared: true` can be read from other namespaces"
    # The default cannot be told from a wish, so the controller lowers that. Restored data keeps the delay that it had.
    - expression: >-
        variables.keepFor == '3d' || oldObject == null && variables.spec.?restoreFrom.orValue('') != '' ||
        (variables.keepFor.matches('^(?i:forever|never)$') ? 1000000000000 : ([0] + variables.keepFor.findAll('[0-9]+[dhms]').map(part, int(part.substring(0, size(part) - 1)) * {'d': 86400, 'h': 3600, 'm': 60, 's': 1}[part.substring(size(part) - 1)])).sum()) <=
        [('Forever'.matches('^(?i:forever|never)$') ? 1000000000000 : ([0] + 'Forever'.findAll('[0-9]+[dhms]').map(part, int(part.substring(0, size(part) - 1)) * {'d': 86400, 'h': 3600, 'm': 60, 's': 1}[part.substring(size(part) - 1)])).sum()), (variables.keptFor.matches('^(?i:forever|never)$') ? 1000000000000 : ([0] + variables.keptFor.findAll('[0-9]+[dhms]').map(part, int(part.substring(0, size(part) - 1)) * {'d': 86400, 'h': 3600, 'm': 60, 's': 1}[part.substring(size(part) - 1)])).sum())].max()
      message: "spec.keepFor: this cluster keeps deleted data for at most Forever"
    - expression: variables.sizeStays || variables.readable
      message: "spec.size: must be a quantity such as 500Mi, 5Gi or 1.5T"
    - expression: >-
        !variables.measure ||
        !quantity(variables.size).isLessThan(quantity('1M')) && !quantity(variables.size).isGreaterThan(quantity('1Pi'))
      messageExpression: >-
        'spec.size: must be from 1M to 1Pi, not ' + variables.size
    - expression: >-
        !variables.measure || variables.spec.?backend.orValue('') != 'Image' ||
        !quantity(variables.size).isLessThan(quantity('16Mi'))
      message: "spec.size: an Image volume needs at least 16Mi"
    # Compared with the size on disk, so that growth that does not fit can be withdrawn.
    - expression: >-
        !variables.measure || !has(variables.status.size) || variables.status.?backend.orValue('') == 'Quota' ||
        !quantity(variables.size).isLessThan(quantity(string(variables.status.size)))
      messageExpression: >-
        'spec.size: cannot shrink below the ' + string(variables.status.size) +
        ' that it has; make a smaller volume and copy the data to it. Only the backend Quota can shrink'
    - expression: >-
        variables.status.?backend.orValue('') != 'Quota' || variables.spec.?backend == variables.was.?backend ||
        variables.spec.?backend.orValue('Quota') == 'Quota'
      message: "spec.backend: its data is a Quota, and cannot change back; put `backend: Quota` in its manifest, or no backend"
    - expression: >-
        !variables.spec.?ioLimits.?throughput.hasValue() || variables.spec.?ioLimits.?throughput == variables.was.?ioLimits.?throughput ||
        variables.throughput.matches('^[^B/]*B?(/s)?$') && (size(variables.rate) <= 32 && variables.rate.matches('^[+-]?[.]?[0-9][0-9.]*([A-Za-z]{0,2}|[eE][+-]?[0-9]{1,2})$') && isQuantity(variables.rate)) &&
        !quantity(variables.rate).isLessThan(quantity('1Mi')) && !quantity(variables.rate).isGreaterThan(quantity('1Pi'))
      message: "spec.ioLimits.throughput: must be a quantity from 1Mi to 1Pi, such as 125Mi"
    - expression: >-
        variables.schedules.all(text, text.matches(r'^[\s\v\x85\pZ]*(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|([*?]|[+]?0*([1-5]?[0-9])(-[+]?0*([1-5]?[0-9]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*([1-5]?[0-9])(-[+]?0*([1-5]?[0-9]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|[+]?0*(1?[0-9]|2[0-3])(-[+]?0*(1?[0-9]|2[0-3]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*(1?[0-9]|2[0-3])(-[+]?0*(1?[0-9]|2[0-3]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|[+]?0*([1-9]|[12][0-9]|3[01])(-[+]?0*([1-9]|[12][0-9]|3[01]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*([1-9]|[12][0-9]|3[01])(-[+]?0*([1-9]|[12][0-9]|3[01]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat))(-([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat))(-([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/[+]?0*[1-9][0-9]*)?)*)[\s\v\x85\pZ]*$'))
      message: >-
        spec.snapshots.schedule: must be five fields as for a CronJob, such as "0 2 * * *", or a word such as @daily
    - expression: >-
        variables.schedules.all(text, text.lowerAscii().findAll('[+0-9a-z]+-[+0-9a-z]+').map(span, span.split('-').map(word,
        word.matches('^[+0-9]') ? int(word) : {"apr":4,"aug":8,"dec":12,"feb":2,"fri":5,"jan":1,"jul":7,"jun":6,"mar":3,"may":5,"mon":1,"nov":11,"oct":10,"sat":6,"sep":9,"sun":0,"thu":4,"tue":2,"wed":3}[word])).all(ends, ends[0] <= ends[1]))
      message: "spec.snapshots.schedule: a range must not end before it starts; write 22-23,0-2 for 22-2"
    # A schedule that also names days of the week runs on those.
    - expression: >-
        variables.schedules.all(text, !text.lowerAscii().matches('^ *[^ ]+ +[^ ]+ +(0*3[01]([-/][-/0-9]+)?(,0*3[01]([-/][-/0-9]+)?)* +(0*2|feb)(,(0*2|feb))*|0*31([-/][-/0-9]+)?(,0*31([-/][-/0-9]+)?)* +(0*([2469]|11)|feb|apr|jun|sep|nov)(,(0*([2469]|11)|feb|apr|jun|sep|nov))*) +[*?] *$'))
      message: "spec.snapshots.schedule: it would never run, because none of its months has that day"
    - expression: >-
        !variables.placed || variables.spec.?reservation.orValue('') == variables.was.?reservation.orValue('') ||
        has(variables.was.restoreFrom) && !has(variables.was.reservation)
      message: "spec.reservation: cannot change once it is placed; make another volume and copy the data to it"
    - expression: >-
        !variables.placed || variables.spec.?nodeSelector.orValue({}) == variables.was.?nodeSelector.orValue({}) ||
        has(variables.was.restoreFrom) && !has(variables.was.nodeSelector)
      message: "spec.nodeSelector: cannot change once it is placed; make another volume and copy the data to it"
    - expression: >-
        !variables.placed || variables.spec.?storeClass.orValue('') == variables.was.?storeClass.orValue('') ||
        has(variables.was.restoreFrom) && !has(variables.was.storeClass)
      message: "spec.storeClass: cannot change once it is placed; make another volume and copy the data to it"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-claim
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumeclaims], scope: Namespaced}
  matchConditions:
    - name: its-delay-changes
      expression: >-
        object.metadata.?annotations[?'berth.dev/keep-for'].orValue('') != '' && (oldObject == null ||
        object.metadata.?annotations[?'berth.dev/keep-for'] != oldObject.metadata.?annotations[?'berth.dev/keep-for'])
  variables:
    - name: keepFor
      expression: object.metadata.annotations['berth.dev/keep-for']
    - name: readable
      expression: variables.keepFor.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
  validations:
    - expression: "!('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({}))"
      message: "annotation berth.dev/keep-for: this claim is a Berth PersistentVolume's; set spec.keepFor on that"
    - expression: variables.readable
      message: "annotation berth.dev/keep-for: must be a duration in d, h, m and s, such as 90m or 3d, or Forever"
    - expression: >-
        !variables.readable || oldObject == null && 'berth.dev/restore-from' in object.metadata.annotations ||
        (variables.keepFor.matches('^(?i:forever|never)$') ? 1000000000000 : ([0] + variables.keepFor.findAll('[0-9]+[dhms]').map(part, int(part.substring(0, size(part) - 1)) * {'d': 86400, 'h': 3600, 'm': 60, 's': 1}[part.substring(size(part) - 1)])).sum()) <= ('Forever'.matches('^(?i:forever|never)$') ? 1000000000000 : ([0] + 'Forever'.findAll('[0-9]+[dhms]').map(part, int(part.substring(0, size(part) - 1)) * {'d': 86400, 'h': 3600, 'm': 60, 's': 1}[part.substring(size(part) - 1)])).sum())
      message: "annotation berth.dev/keep-for: this cluster keeps deleted data for at most Forever"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-reservation
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [reservations], scope: Namespaced}
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || dyn(object).?spec != dyn(oldObject).?spec
  variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: was
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({})"
    - name: placed
      expression: oldObject != null && dyn(oldObject).?status.?node.hasValue()
    # The amounts that this request adds or changes, as text.
    - name: amounts
      expression: >-
        variables.spec.?resources.orValue({}).transformMap(name, amount,
        variables.was.?resources[?name] != optional.of(amount),
        (type(amount) == string || type(amount) == int || type(amount) == double ? string(amount) : ''))
    - name: unknown
      expression: >-
        variables.amounts.filter(name, !(name in ['cpu', 'memory', 'storage', 'ephemeral-storage']) &&
        !name.matches('^hugepages-[1-9][0-9]{0,5}[KMG]i$') &&
        !(name.contains('/') && !format.qualifiedName().validate(name).hasValue()))
    - name: unreadable
      expression: >-
        variables.amounts.filter(name, !(size(variables.amounts[name]) <= 32 && variables.amounts[name].matches('^[+-]?[.]?[0-9][0-9.]*([A-Za-z]{0,2}|[eE][+-]?[0-9]{1,2})$') && isQuantity(variables.amounts[name])))
    - name: readable
      expression: variables.amounts.filter(name, !(name in variables.unreadable))
    - name: outOfRange
      expression: >-
        variables.readable.filter(name, !quantity(variables.amounts[name]).isGreaterThan(quantity('0')) ||
        quantity(variables.amounts[name]).isGreaterThan(quantity('1Pi')))
    - name: fractional
      expression: >-
        variables.readable.filter(name, name.contains('/') && !(name in variables.outOfRange) &&
        [quantity(variables.amounts[name]).asApproximateFloat()].exists(count, count != double(int(count))))
    - name: schedules
      expression: >-
        has(variables.spec.schedule) && variables.spec.?schedule.?start != variables.was.?schedule.?start ?
        [string(variables.spec.schedule.start)] : []
  validations:
    - expression: oldObject != null || size(object.metadata.name) <= 63
      message: "metadata.name: must be at most 63 characters, to fit in the label berth.dev/reservation"
    - expression: size(variables.unknown) == 0
      messageExpression: >-
        'spec.resources.' + variables.unknown[0] +
        ': unknown resource; use cpu, memory, storage, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME'
    - expression: size(variables.unreadable) == 0
      messageExpression: >-
        'spec.resources.' + variables.unreadable[0] + ': must be a quantity such as 500m, 2 or 10Gi'
    - expression: size(variables.outOfRange) == 0
      messageExpression: >-
        'spec.resources.' + variables.outOfRange[0] + ': must be more than zero and at most 1Pi'
    - expression: size(variables.fractional) == 0
      messageExpression: >-
        'spec.resources.' + variables.fractional[0] + ': an extended resource must be a whole number'
    - expression: >-
        variables.schedules.all(text, text.matches(r'^[\s\v\x85\pZ]*(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|([*?]|[+]?0*([1-5]?[0-9])(-[+]?0*([1-5]?[0-9]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*([1-5]?[0-9])(-[+]?0*([1-5]?[0-9]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|[+]?0*(1?[0-9]|2[0-3])(-[+]?0*(1?[0-9]|2[0-3]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*(1?[0-9]|2[0-3])(-[+]?0*(1?[0-9]|2[0-3]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|[+]?0*([1-9]|[12][0-9]|3[01])(-[+]?0*([1-9]|[12][0-9]|3[01]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*([1-9]|[12][0-9]|3[01])(-[+]?0*([1-9]|[12][0-9]|3[01]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat))(-([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat))(-([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/[+]?0*[1-9][0-9]*)?)*)[\s\v\x85\pZ]*$'))
      message: >-
        spec.schedule.start: must be five fields as for a CronJob, such as "0 2 * * *", or a word such as @daily
    - expression: >-
        variables.schedules.all(text, text.lowerAscii().findAll('[+0-9a-z]+-[+0-9a-z]+').map(span, span.split('-').map(word,
        word.matches('^[+0-9]') ? int(word) : {"apr":4,"aug":8,"dec":12,"feb":2,"fri":5,"jan":1,"jul":7,"jun":6,"mar":3,"may":5,"mon":1,"nov":11,"oct":10,"sat":6,"sep":9,"sun":0,"thu":4,"tue":2,"wed":3}[word])).all(ends, ends[0] <= ends[1]))
      message: "spec.schedule.start: a range must not end before it starts; write 22-23,0-2 for 22-2"
    # A schedule that also names days of the week runs on those.
    - expression: >-
        variables.schedules.all(text, !text.lowerAscii().matches('^ *[^ ]+ +[^ ]+ +(0*3[01]([-/][-/0-9]+)?(,0*3[01]([-/][-/0-9]+)?)* +(0*2|feb)(,(0*2|feb))*|0*31([-/][-/0-9]+)?(,0*31([-/][-/0-9]+)?)* +(0*([2469]|11)|feb|apr|jun|sep|nov)(,(0*([2469]|11)|feb|apr|jun|sep|nov))*) +[*?] *$'))
      message: "spec.schedule.start: it would never run, because none of its months has that day"
    - expression: >-
        !variables.placed || variables.spec.?nodeSelector.orValue({}) == variables.was.?nodeSelector.orValue({}) ||
        has(variables.was.restoreFrom) && !has(variables.was.nodeSelector)
      message: "spec.nodeSelector: cannot change once it is placed; delete the Reservation and apply it again"
    - expression: >-
        !variables.placed || variables.spec.?nodeAffinity.orValue({}) == variables.was.?nodeAffinity.orValue({}) ||
        has(variables.was.restoreFrom) && !has(variables.was.nodeAffinity)
      message: "spec.nodeAffinity: cannot change once it is placed; delete the Reservation and apply it again"
    - expression: >-
        !variables.placed || variables.spec.?storeClass.orValue('') == variables.was.?storeClass.orValue('') ||
        has(variables.was.restoreFrom) && !has(variables.was.storeClass)
      message: "spec.storeClass: cannot change once it is placed; delete the Reservation and apply it again"
    - expression: >-
        !variables.placed || variables.spec.?spreadGroup.orValue('') == variables.was.?spreadGroup.orValue('') ||
        has(variables.was.restoreFrom) && !has(variables.was.spreadGroup)
      message: "spec.spreadGroup: cannot change once it is placed; delete the Reservation and apply it again"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-move
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [moves], scope: Namespaced}
  matchConditions:
    - name: its-rate-changes
      expression: >-
        dyn(object).?spec.?maxRate.hasValue() && dyn(object).spec.maxRate != '' &&
        (oldObject == null || dyn(object).?spec.?maxRate != dyn(oldObject).?spec.?maxRate)
  variables:
    - name: rate
      expression: >-
        (type(dyn(object).spec.maxRate) == string || type(dyn(object).spec.maxRate) == int || type(dyn(object).spec.maxRate) == double ? string(dyn(object).spec.maxRate) : '')
  validations:
    - expression: >-
        (size(variables.rate) <= 32 && variables.rate.matches('^[+-]?[.]?[0-9][0-9.]*([A-Za-z]{0,2}|[eE][+-]?[0-9]{1,2})$') && isQuantity(variables.rate)) &&
        !quantity(variables.rate).isLessThan(quantity('1Mi'))
      message: "spec.maxRate: must be a quantity of at least 1Mi, such as 100Mi"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-karpenter
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    resourceRules:
      - {apiGroups: [karpenter.sh], apiVersions: ["*"], operations: [DELETE], resources: [nodeclaims], scope: Cluster}
  validations:
    - expression: >-
        params.metadata.name != dyn(oldObject).?status.?nodeName.orValue('') ||
        !params.metadata.?annotations[?'berth.dev/marks'].orValue('').contains('store-') ||
                has(params.metadata.deletionTimestamp)
      messageExpression: >-
        'node ' + params.metadata.name + ' has data of Berth, which would go with it; run `berth drain ' +
        params.metadata.name + '` first, or delete the Node itself'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-claim-schedule
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumeclaims], scope: Namespaced}
  matchConditions:
    - name: has-a-setting
      expression: object.metadata.?annotations.orValue({}).exists(key, key in ["berth.dev/snapshot-schedule","berth.dev/snapshots-kept","berth.dev/snapshot-time-zone","berth.dev/standby-every","berth.dev/on-node-loss","berth.dev/node-loss-after"])
    # When it makes a claim again, it copies whatever annotations that had.
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:berth-system:berth-controller'
  variables:
    - name: now
      expression: "[dyn(object).metadata.annotations]"
    - name: before
      expression: "oldObject == null ? [] : [dyn(dyn(oldObject).metadata.?annotations.orValue({}))]"
    - name: schedules
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/snapshot-schedule'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/snapshot-schedule'].orValue('') == text))
    - name: counts
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/snapshots-kept'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/snapshots-kept'].orValue('') == text))
    - name: zones
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/snapshot-time-zone'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/snapshot-time-zone'].orValue('') == text))
    - name: intervals
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/standby-every'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/standby-every'].orValue('') == text))
    - name: choices
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/on-node-loss'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/on-node-loss'].orValue('') == text))
    - name: delays
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/node-loss-after'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/node-loss-after'].orValue('') == text))
  validations:
    - expression: size(variables.schedules) == 0 || !('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({}))
      message: "annotation berth.dev/snapshot-schedule: this claim is a Berth PersistentVolume's; set spec.snapshots on that"
    - expression: size(variables.counts) == 0 || !('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({}))
      message: "annotation berth.dev/snapshots-kept: this claim is a Berth PersistentVolume's; set spec.snapshots on that"
    - expression: size(variables.zones) == 0 || !('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({}))
      message: "annotation berth.dev/snapshot-time-zone: this claim is a Berth PersistentVolume's; set spec.snapshots on that"
    - expression: size(variables.intervals) == 0 || !('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({}))
      message: "annotation berth.dev/standby-every: this claim is a Berth PersistentVolume's; set spec.standby on that"
    - expression: size(variables.choices) == 0 || !('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({}))
      message: "annotation berth.dev/on-node-loss: this claim is a Berth PersistentVolume's; set spec.onNodeLoss on that"
    - expression: size(variables.delays) == 0 || !('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({}))
      message: "annotation berth.dev/node-loss-after: this claim is a Berth PersistentVolume's; set spec.nodeLossAfter on that"
    - expression: >-
        variables.schedules.all(text, text.lowerAscii() == 'never' || text.matches(r'^[\s\v\x85\pZ]*(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|([*?]|[+]?0*([1-5]?[0-9])(-[+]?0*([1-5]?[0-9]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*([1-5]?[0-9])(-[+]?0*([1-5]?[0-9]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|[+]?0*(1?[0-9]|2[0-3])(-[+]?0*(1?[0-9]|2[0-3]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*(1?[0-9]|2[0-3])(-[+]?0*(1?[0-9]|2[0-3]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|[+]?0*([1-9]|[12][0-9]|3[01])(-[+]?0*([1-9]|[12][0-9]|3[01]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*([1-9]|[12][0-9]|3[01])(-[+]?0*([1-9]|[12][0-9]|3[01]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat))(-([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat))(-([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/[+]?0*[1-9][0-9]*)?)*)[\s\v\x85\pZ]*$'))
      message: >-
        annotation berth.dev/snapshot-schedule: must be five fields as for a CronJob, such as "0 2 * * *", or a word such as @daily, or Never
    - expression: >-
        variables.schedules.all(text, text.lowerAscii().findAll('[+0-9a-z]+-[+0-9a-z]+').map(span, span.split('-').map(word,
        word.matches('^[+0-9]') ? int(word) : {"apr":4,"aug":8,"dec":12,"feb":2,"fri":5,"jan":1,"jul":7,"jun":6,"mar":3,"may":5,"mon":1,"nov":11,"oct":10,"sat":6,"sep":9,"sun":0,"thu":4,"tue":2,"wed":3}[word])).all(ends, ends[0] <= ends[1]))
      message: "annotation berth.dev/snapshot-schedule: a range must not end before it starts; write 22-23,0-2 for 22-2"
    # A schedule that also names days of the week runs on those.
    - expression: >-
        variables.schedules.all(text, !text.lowerAscii().matches('^ *[^ ]+ +[^ ]+ +(0*3[01]([-/][-/0-9]+)?(,0*3[01]([-/][-/0-9]+)?)* +(0*2|feb)(,(0*2|feb))*|0*31([-/][-/0-9]+)?(,0*31([-/][-/0-9]+)?)* +(0*([2469]|11)|feb|apr|jun|sep|nov)(,(0*([2469]|11)|feb|apr|jun|sep|nov))*) +[*?] *$'))
      message: "annotation berth.dev/snapshot-schedule: it would never run, because none of its months has that day"
    - expression: variables.counts.all(text, text.matches('^[+]?0*([1-9][0-9]{0,2}|1000)$'))
      message: "annotation berth.dev/snapshots-kept: must be a whole number from 1 to 1000"
    # An unknown zone is an error, for which the API server prints the expression and not the message.
    - expression: |-
        // annotation berth.dev/snapshot-time-zone: must be the name of a time zone, such as Europe/Berlin
        variables.zones.all(zone, zone != 'Local' && !zone.contains(':') && timestamp(0).getHours(zone) >= 0)
      message: "annotation berth.dev/snapshot-time-zone: must be the name of a time zone, such as Europe/Berlin"
    - expression: variables.intervals.all(text, text.matches('^(?i:never)$') || text == '1d' || text.matches('^[0-9]{1,2}d([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && int(text.split('d')[0]) > 0 && int(text.split('d')[0]) < 1 || text.matches('^([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && duration(text) >= duration('1s') && duration(text) <= duration('24h'))
      message: "annotation berth.dev/standby-every: must be a duration from 1s to 1d, such as 10s, or Never"
    - expression: variables.choices.all(text, text.matches('^([Ww]ait|[Ss]tandby|[Bb]ackup|[Ee]mpty)$'))
      message: "annotation berth.dev/on-node-loss: must be Wait, Standby, Backup or Empty"
    - expression: variables.delays.all(text, text == '30d' || text.matches('^[0-9]{1,2}d([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && int(text.split('d')[0]) > 0 && int(text.split('d')[0]) < 30 || text.matches('^([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && duration(text) >= duration('15s') && duration(text) <= duration('720h'))
      message: "annotation berth.dev/node-loss-after: must be a duration from 15s to 30d, such as 30s or 10m"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-claim-backups
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumeclaims], scope: Namespaced}
  matchConditions:
    - name: names-a-target
      expression: "'berth.dev/backup-to' in object.metadata.?annotations.orValue({})"
  validations:
    - expression: >-
        !('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({})) ||
        oldObject != null && 'berth.dev/backup-to' in oldObject.metadata.?annotations.orValue({})
      message: "annotation berth.dev/backup-to: this claim is a Berth PersistentVolume's; set spec.backups on that"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-template-schedule
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  # Otherwise the StatefulSet would be accepted, and its claims refused where nobody looks.
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [statefulsets], scope: Namespaced}
  matchConditions:
    - name: has-a-setting
      expression: >-
        dyn(object).spec.?volumeClaimTemplates.orValue([]).exists(claim,
        claim.?metadata.?annotations.orValue({}).exists(key, key in ["berth.dev/snapshot-schedule","berth.dev/snapshots-kept","berth.dev/snapshot-time-zone","berth.dev/standby-every","berth.dev/on-node-loss","berth.dev/node-loss-after"]))
  variables:
    - name: now
      expression: dyn(object).spec.volumeClaimTemplates.map(claim, dyn(claim.?metadata.?annotations.orValue({})))
    - name: before
      expression: >-
        oldObject == null ? [] :
        dyn(oldObject).spec.?volumeClaimTemplates.orValue([]).map(claim, dyn(claim.?metadata.?annotations.orValue({})))
    - name: schedules
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/snapshot-schedule'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/snapshot-schedule'].orValue('') == text))
    - name: counts
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/snapshots-kept'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/snapshots-kept'].orValue('') == text))
    - name: zones
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/snapshot-time-zone'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/snapshot-time-zone'].orValue('') == text))
    - name: intervals
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/standby-every'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/standby-every'].orValue('') == text))
    - name: choices
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/on-node-loss'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/on-node-loss'].orValue('') == text))
    - name: delays
      expression: >-
        variables.now.map(settings, string(settings[?'berth.dev/node-loss-after'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'berth.dev/node-loss-after'].orValue('') == text))
  validations:
    - expression: >-
        variables.schedules.all(text, text.lowerAscii() == 'never' || text.matches(r'^[\s\v\x85\pZ]*(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|([*?]|[+]?0*([1-5]?[0-9])(-[+]?0*([1-5]?[0-9]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*([1-5]?[0-9])(-[+]?0*([1-5]?[0-9]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|[+]?0*(1?[0-9]|2[0-3])(-[+]?0*(1?[0-9]|2[0-3]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*(1?[0-9]|2[0-3])(-[+]?0*(1?[0-9]|2[0-3]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|[+]?0*([1-9]|[12][0-9]|3[01])(-[+]?0*([1-9]|[12][0-9]|3[01]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*([1-9]|[12][0-9]|3[01])(-[+]?0*([1-9]|[12][0-9]|3[01]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat))(-([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat))(-([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/[+]?0*[1-9][0-9]*)?)*)[\s\v\x85\pZ]*$'))
      message: >-
        spec.volumeClaimTemplates: annotation berth.dev/snapshot-schedule: must be five fields as for a CronJob, such as "0 2 * * *", or a word such as @daily, or Never
    - expression: >-
        variables.schedules.all(text, text.lowerAscii().findAll('[+0-9a-z]+-[+0-9a-z]+').map(span, span.split('-').map(word,
        word.matches('^[+0-9]') ? int(word) : {"apr":4,"aug":8,"dec":12,"feb":2,"fri":5,"jan":1,"jul":7,"jun":6,"mar":3,"may":5,"mon":1,"nov":11,"oct":10,"sat":6,"sep":9,"sun":0,"thu":4,"tue":2,"wed":3}[word])).all(ends, ends[0] <= ends[1]))
      message: "spec.volumeClaimTemplates: annotation berth.dev/snapshot-schedule: a range must not end before it starts; write 22-23,0-2 for 22-2"
    # A schedule that also names days of the week runs on those.
    - expression: >-
        variables.schedules.all(text, !text.lowerAscii().matches('^ *[^ ]+ +[^ ]+ +(0*3[01]([-/][-/0-9]+)?(,0*3[01]([-/][-/0-9]+)?)* +(0*2|feb)(,(0*2|feb))*|0*31([-/][-/0-9]+)?(,0*31([-/][-/0-9]+)?)* +(0*([2469]|11)|feb|apr|jun|sep|nov)(,(0*([2469]|11)|feb|apr|jun|sep|nov))*) +[*?] *$'))
      message: "spec.volumeClaimTemplates: annotation berth.dev/snapshot-schedule: it would never run, because none of its months has that day"
    - expression: variables.counts.all(text, text.matches('^[+]?0*([1-9][0-9]{0,2}|1000)$'))
      message: "spec.volumeClaimTemplates: annotation berth.dev/snapshots-kept: must be a whole number from 1 to 1000"
    # An unknown zone is an error, for which the API server prints the expression and not the message.
    - expression: |-
        // spec.volumeClaimTemplates: annotation berth.dev/snapshot-time-zone: must be the name of a time zone, such as Europe/Berlin
        variables.zones.all(zone, zone != 'Local' && !zone.contains(':') && timestamp(0).getHours(zone) >= 0)
      message: "spec.volumeClaimTemplates: annotation berth.dev/snapshot-time-zone: must be the name of a time zone, such as Europe/Berlin"
    - expression: variables.intervals.all(text, text.matches('^(?i:never)$') || text == '1d' || text.matches('^[0-9]{1,2}d([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && int(text.split('d')[0]) > 0 && int(text.split('d')[0]) < 1 || text.matches('^([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && duration(text) >= duration('1s') && duration(text) <= duration('24h'))
      message: "spec.volumeClaimTemplates: annotation berth.dev/standby-every: must be a duration from 1s to 1d, such as 10s, or Never"
    - expression: variables.choices.all(text, text.matches('^([Ww]ait|[Ss]tandby|[Bb]ackup|[Ee]mpty)$'))
      message: "spec.volumeClaimTemplates: annotation berth.dev/on-node-loss: must be Wait, Standby, Backup or Empty"
    - expression: variables.delays.all(text, text == '30d' || text.matches('^[0-9]{1,2}d([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && int(text.split('d')[0]) > 0 && int(text.split('d')[0]) < 30 || text.matches('^([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && duration(text) >= duration('15s') && duration(text) <= duration('720h'))
      message: "spec.volumeClaimTemplates: annotation berth.dev/node-loss-after: must be a duration from 15s to 30d, such as 30s or 10m"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-class-schedule
  labels:
    app.kubernetes.io/name: berth
spec:
  failurePolicy: Fail
  # The parameters of a class cannot change later.
  matchConstraints:
    resourceRules:
      - {apiGroups: [storage.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [storageclasses], scope: Cluster}
  matchConditions:
    - name: of-berth
      expression: object.provisioner == 'csi.berth.dev' && has(object.parameters)
  variables:
    - name: now
      expression: "[dyn(object).parameters]"
    - name: before
      expression: "[dyn({})]"
    - name: schedules
      expression: >-
        variables.now.map(settings, string(settings[?'snapshotSchedule'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'snapshotSchedule'].orValue('') == text))
    - name: counts
      expression: >-
        variables.now.map(settings, string(settings[?'snapshotsKept'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'snapshotsKept'].orValue('') == text))
    - name: zones
      expression: >-
        variables.now.map(settings, string(settings[?'snapshotTimeZone'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'snapshotTimeZone'].orValue('') == text))
    - name: intervals
      expression: >-
        variables.now.map(settings, string(settings[?'standbyEvery'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'standbyEvery'].orValue('') == text))
    - name: choices
      expression: >-
        variables.now.map(settings, string(settings[?'onNodeLoss'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'onNodeLoss'].orValue('') == text))
    - name: delays
      expression: >-
        variables.now.map(settings, string(settings[?'nodeLossAfter'].orValue(''))).filter(text,
        text != '' && !variables.before.exists(settings, settings[?'nodeLossAfter'].orValue('') == text))
  validations:
    - expression: >-
        variables.schedules.all(text, text.matches(r'^[\s\v\x85\pZ]*(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|([*?]|[+]?0*([1-5]?[0-9])(-[+]?0*([1-5]?[0-9]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*([1-5]?[0-9])(-[+]?0*([1-5]?[0-9]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|[+]?0*(1?[0-9]|2[0-3])(-[+]?0*(1?[0-9]|2[0-3]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*(1?[0-9]|2[0-3])(-[+]?0*(1?[0-9]|2[0-3]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|[+]?0*([1-9]|[12][0-9]|3[01])(-[+]?0*([1-9]|[12][0-9]|3[01]))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|[+]?0*([1-9]|[12][0-9]|3[01])(-[+]?0*([1-9]|[12][0-9]|3[01]))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(-([+]?0*([1-9]|1[0-2])|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)))?)(/[+]?0*[1-9][0-9]*)?)*[\s\v\x85\pZ]+([*?]|([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat))(-([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/[+]?0*[1-9][0-9]*)?(,([*?]|([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat))(-([+]?0*([0-6])|(?i:sun|mon|tue|wed|thu|fri|sat)))?)(/[+]?0*[1-9][0-9]*)?)*)[\s\v\x85\pZ]*$'))
      message: >-
        parameter snapshotSchedule: must be five fields as for a CronJob, such as "0 2 * * *", or a word such as @daily
    - expression: >-
        variables.schedules.all(text, text.lowerAscii().findAll('[+0-9a-z]+-[+0-9a-z]+').map(span, span.split('-').map(word,
        word.matches('^[+0-9]') ? int(word) : {"apr":4,"aug":8,"dec":12,"feb":2,"fri":5,"jan":1,"jul":7,"jun":6,"mar":3,"may":5,"mon":1,"nov":11,"oct":10,"sat":6,"sep":9,"sun":0,"thu":4,"tue":2,"wed":3}[word])).all(ends, ends[0] <= ends[1]))
      message: "parameter snapshotSchedule: a range must not end before it starts; write 22-23,0-2 for 22-2"
    # A schedule that also names days of the week runs on those.
    - expression: >-
        variables.schedules.all(text, !text.lowerAscii().matches('^ *[^ ]+ +[^ ]+ +(0*3[01]([-/][-/0-9]+)?(,0*3[01]([-/][-/0-9]+)?)* +(0*2|feb)(,(0*2|feb))*|0*31([-/][-/0-9]+)?(,0*31([-/][-/0-9]+)?)* +(0*([2469]|11)|feb|apr|jun|sep|nov)(,(0*([2469]|11)|feb|apr|jun|sep|nov))*) +[*?] *$'))
      message: "parameter snapshotSchedule: it would never run, because none of its months has that day"
    - expression: variables.counts.all(text, text.matches('^[+]?0*([1-9][0-9]{0,2}|1000)$'))
      message: "parameter snapshotsKept: must be a whole number from 1 to 1000"
    # An unknown zone is an error, for which the API server prints the expression and not the message.
    - expression: |-
        // parameter snapshotTimeZone: must be the name of a time zone, such as Europe/Berlin
        variables.zones.all(zone, zone != 'Local' && !zone.contains(':') && timestamp(0).getHours(zone) >= 0)
      message: "parameter snapshotTimeZone: must be the name of a time zone, such as Europe/Berlin"
    - expression: variables.intervals.all(text, text.matches('^(?i:never)$') || text == '1d' || text.matches('^[0-9]{1,2}d([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && int(text.split('d')[0]) > 0 && int(text.split('d')[0]) < 1 || text.matches('^([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && duration(text) >= duration('1s') && duration(text) <= duration('24h'))
      message: "parameter standbyEvery: must be a duration from 1s to 1d, such as 10s, or Never"
    - expression: variables.choices.all(text, text.matches('^([Ww]ait|[Ss]tandby|[Bb]ackup|[Ee]mpty)$'))
      message: "parameter onNodeLoss: must be Wait, Standby, Backup or Empty"
    - expression: variables.delays.all(text, text == '30d' || text.matches('^[0-9]{1,2}d([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && int(text.split('d')[0]) > 0 && int(text.split('d')[0]) < 30 || text.matches('^([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$') && duration(text) >= duration('15s') && duration(text) <= duration('720h'))
      message: "parameter nodeLossAfter: must be a duration from 15s to 30d, such as 30s or 10m"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-status
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-status
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-import
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-import
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-agent
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-agent
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-reader
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-reader
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-scale-up
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-scale-up
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-volume
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-volume
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-claim
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-claim
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-reservation
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-reservation
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-move
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-move
  validationActions: [Deny]
---
# Karpenter reads no mark of a node's when it scales a static NodePool down, or when the node expires.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-karpenter
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-karpenter
  validationActions: [Deny]
  paramRef:
    selector:
      matchExpressions:
        - {key: karpenter.sh/nodepool, operator: Exists}
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-claim-schedule
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-claim-schedule
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-claim-backups
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-claim-backups
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-template-schedule
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-template-schedule
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-class-schedule
  labels:
    app.kubernetes.io/name: berth
spec:
  policyName: berth-class-schedule
  validationActions: [Deny]
