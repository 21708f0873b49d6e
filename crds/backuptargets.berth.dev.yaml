# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
