{{- $v := include "berth.values" . | fromJson }}
{{- $plain := dict "name" "berth" }}
{{- if $v.defaultStorageClass }}
  {{- $_ := set $plain "annotations" (dict "storageclass.kubernetes.io/is-default-class" "true") }}
{{- end }}
{{- $classes := dict "berth" $plain "berth-image" (dict "parameters" (dict "backend" "Image")) }}
{{- $_ := set $classes "berth-immediate" (dict "volumeBindingMode" "Immediate") }}
{{- range $at, $store := $v.stores }}
  {{- if and .backend (not .class) }}
    {{- fail (printf "stores[%d].backend: it is the backend of the StorageClass berth-CLASS, so the store needs a class" $at) }}
  {{- end }}
  {{- if .class }}
    {{- $name := printf "berth-%s" .class }}
    {{- $parameters := dig $name "parameters" (dict "storeClass" .class) $classes }}
    {{- with .backend }}
      {{- if ne (title .) (dig "backend" (title .) $parameters) }}
        {{- fail (printf "stores[%d].backend: another store of the class %s has the backend %s" $at $store.class $parameters.backend) }}
      {{- end }}
      {{- $_ := set $parameters "backend" (title .) }}
    {{- end }}
    {{- $_ := set $classes $name (dict "parameters" $parameters) }}
  {{- end }}
{{- end }}
{{- range $at, $class := $v.storageClasses }}
  {{- if hasKey $classes .name }}
    {{- fail (printf "storageClasses[%d].name: the chart already makes a StorageClass %s" $at .name) }}
  {{- end }}
  {{- $parameters := dict }}
  {{- range $key, $value := .parameters }}
    {{- if and (eq $key "keepFor") (not (kindIs "invalid" $value)) }}
      {{- $value = include "berth.duration" (list (printf "storageClasses[%d].parameters.keepFor" $at) $value) }}
    {{- end }}
    {{- if or (kindIs "bool" $value) (kindIs "float64" $value) }}{{ $value = toString $value }}{{ end }}
    {{- with $value }}{{ $_ := set $parameters $key . }}{{ end }}
  {{- end }}
  {{- $_ := set $classes .name (set $class "parameters" $parameters) }}
{{- end }}
{{- /* Values that gave a class one of these names keep it. */}}
{{- if not (hasKey $classes "berth-quota") }}
  {{- $_ := set $classes "berth-quota" (dict "parameters" (dict "backend" "Quota")) }}
{{- end }}
{{- if not (hasKey $classes "berth-standby") }}
  {{- $_ := set $classes "berth-standby" (dict "parameters" (dict "onNodeLoss" "Standby" "standbyEvery" "10s")) }}
{{- end -}}

apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.berth.dev
  {{- include "berth.metadata" (list $ "") | nindent 2 }}
spec:
  attachRequired: false
  podInfoOnMount: true
  storageCapacity: {{ $v.capacityTracking }}
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
{{- range $name, $class := $classes }}
{{- $_ := set $class "reclaimPolicy" ($class.reclaimPolicy | default "Delete") }}
{{- $_ = set $class "volumeBindingMode" ($class.volumeBindingMode | default "WaitForFirstConsumer") }}
{{- /* Argo CD has no `lookup`. A forced apply replaces a class if a patch is refused, but only from the client's side. */}}
{{- $argo := dict "argocd.argoproj.io/sync-options" "Force=true,ServerSideApply=false" }}
{{- /* `berth why` finds the room of a class in this namespace. */}}
{{- $own := set $argo "berth.dev/namespace" $.Release.Namespace }}
{{- include "berth.class" (list $ $name $class (include "berth.overlay" (list $own $class.annotations) | fromJson)) }}
{{- $live := lookup "storage.k8s.io/v1" "StorageClass" "" $name }}
{{- if and $live (ne (include "berth.class.fixed" $live) (include "berth.class.fixed" $class)) }}
{{- include "berth.class.replacement" (list $ $name $class) }}
{{- end }}
{{- end }}
{{- range $at, $store := $v.stores }}
{{- range $name, $class := $classes }}
{{- $wanted := dig "parameters" "storeClass" "" $class }}
{{- $needsQuota := eq (dig "parameters" "backend" "" $class | title) "Quota" }}
{{- $isServed := and (has $wanted (list "" $store.class)) (or (not $needsQuota) (eq (title (default "" $store.backend)) "Quota")) }}
{{- if and $store.newNodeRoom $v.capacityTracking $isServed (ne (toString $class.volumeBindingMode) "Immediate") }}
---
# Only the nodes that Cluster Autoscaler imagines have this label.
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata:
  name: {{ printf "new-node-%s" (list $store.path $store.nodeSelector $name | toJson | sha256sum | trunc 12) }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "") | nindent 2 }}
storageClassName: {{ quote $name }}
capacity: {{ toJson $store.newNodeRoom }}
nodeTopology:
  matchLabels:
    {{- merge (dict "cluster-autoscaler.kubernetes.io/template-node" "true") ($store.nodeSelector | default dict) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
{{- $hasSnapshots := .Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1/VolumeSnapshotClass" }}
{{- if ternary $v.volumeSnapshotClass $hasSnapshots (kindIs "bool" $v.volumeSnapshotClass) }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: berth
  {{- /* Each driver has a default of its own. */}}
  {{- $default := dict "snapshot.storage.kubernetes.io/is-default-class" "true" }}
  {{- include "berth.metadata" (list $ "" (dict "annotations" $default)) | nindent 2 }}
driver: csi.berth.dev
deletionPolicy: Delete
{{- end }}

{{- $hasGroups := .Capabilities.APIVersions.Has "groupsnapshot.storage.k8s.io/v1beta2/VolumeGroupSnapshotClass" }}
{{- if ternary $v.volumeGroupSnapshotClass $hasGroups (kindIs "bool" $v.volumeGroupSnapshotClass) }}
---
apiVersion: groupsnapshot.storage.k8s.io/v1beta2
kind: VolumeGroupSnapshotClass
metadata:
  name: berth
  {{- $default := dict "groupsnapshot.storage.kubernetes.io/is-default-class" "true" }}
  {{- include "berth.metadata" (list $ "" (dict "annotations" $default)) | nindent 2 }}
driver: csi.berth.dev
deletionPolicy: Delete
{{- end }}
