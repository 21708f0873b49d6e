# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
