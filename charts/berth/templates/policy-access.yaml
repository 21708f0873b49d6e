{{ include "berth.policy" "berth-status" }}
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
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:berth-catalog'
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:berth-controller'
  validations:
    - expression: authorizer.group('berth.dev').resource('stores').check('update').allowed()
      message: "status: only Berth's controller, or someone who may update stores.berth.dev, may write it"
      reason: Forbidden
---
{{ include "berth.policy" "berth-import" }}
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
{{ include "berth.policy" "berth-agent" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [stores, storedvolumes], scope: Cluster}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [leases], scope: Namespaced}
  matchConditions:
    - name: an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:berth-agent'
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
{{ include "berth.policy" "berth-reader" }}
  # The right to make any pod anywhere would be the right to read every Secret.
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:berth-controller'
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
{{ include "berth.policy" "berth-scale-up" }}
  # These holders are only there for autoscalers to see. One that was bound could take room that is held for another.
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding], scope: Namespaced}
  validations:
    - expression: "!request.name.matches('^need-[0-9a-f]{16}$')"
      message: this pod only asks autoscalers for a node, and goes when its Reservation is placed
      reason: Forbidden
