{{- $v := include "berth.values" . | fromJson }}
{{- /* The Jobs that run restic have no right to the Secrets that their pods are given. */}}
{{- range $name := list "backup" "catalog" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "backup") | nindent 2 }}
{{- end }}
---
# A Job reports in an annotation of its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-backup
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "backup") | nindent 2 }}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, patch]
  {{- if $v.openshift }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-backup
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "backup") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-backup}
subjects:
  - {kind: ServiceAccount, name: berth-backup, namespace: {{ .Release.Namespace | quote }}}
  - {kind: ServiceAccount, name: berth-catalog, namespace: {{ .Release.Namespace | quote }}}
---
# The Jobs that list and prune a repository give each backup in it a Backup. They mount no volume.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-catalog
  {{- include "berth.metadata" (list $ "backup") | nindent 2 }}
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
kind: ClusterRoleBinding
metadata:
  name: berth-catalog
  {{- include "berth.metadata" (list $ "backup") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-catalog}
subjects:
  - {kind: ServiceAccount, name: berth-catalog, namespace: {{ .Release.Namespace | quote }}}
{{- $proxies := list }}
{{- range $at := until 4 }}
{{- $proxies = append $proxies (printf "https:berth-files-%d:" $at) }}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-files-{{ $at }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "backup") | nindent 2 }}
spec:
  clusterIP: None
  selector: {berth.dev/job: berth-files-{{ $at }}}
  ports:
    - {port: 8443, targetPort: 8443, protocol: TCP}
{{- end }}
---
# Behind each is a Job, while a command reads a backup's files. It answers only to that command's token.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-files
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "backup") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: {{ toJson $proxies }}
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-files
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "backup") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-files}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
