{{/* The rules that a process needs to ask the API server who reads its metrics, and whether they may. */}}
{{- define "berth.reviews" -}}
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end }}

{{- $v := include "berth.values" . | fromJson -}}

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-controller
  {{- include "berth.metadata" (list $ "controller") | nindent 2 }}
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
  {{- include "berth.reviews" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controller
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "controller") | nindent 2 }}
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
# The admission policy berth-agent narrows these writes, and the Role's, to the agent's own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-agent
  {{- include "berth.metadata" (list $ "agent") | nindent 2 }}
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
  {{- include "berth.reviews" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-agent
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "agent") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch]
{{- range $component := list "controller" "agent" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ $component) | nindent 2 }}
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: berth-{{ $component }}
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  {{- include "berth.metadata" (list $ $component) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: berth-{{ $component }}}
subjects:
  - {kind: ServiceAccount, name: berth-{{ $component }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-view
  labels:
    {{- include "berth.labels" "" | nindent 4 }}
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
    {{- include "berth.labels" "" | nindent 4 }}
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
  {{- include "berth.metadata" (list $ "") | nindent 2 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- if $v.volumes.tenantsSeeClasses }}
---
# With this and the Role, `berth why` can show a tenant the classes, and the largest size that fits.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-classes
  {{- include "berth.metadata" (list $ "") | nindent 2 }}
rules:
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-classes
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "") | nindent 2 }}
rules:
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list]
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: berth-classes
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  {{- include "berth.metadata" (list $ "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: berth-classes}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
{{- end }}
