# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
