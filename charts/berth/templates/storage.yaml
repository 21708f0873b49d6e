{{- $v := include "berth.values" . | fromJson }}
{{- $plain := dict "name" "berth" }}
{{- if $v.defaultStorageClass }}
  {{- $_ := set $plain "annotations" (dict "storageclass.kubernetes.io/is-default-class" "true") }}
{{- end }}
{{- $classes := dict "berth" $plain "berth-image" (dict "parameters" (dict "backend" "Image")) }}
{{- $_ := set $classes "berth-immediate" (dict "volumeBindingMode" "Immediate") }}
{{- range $v.stores }}
  {{- with .class }}{{ $_ := set $classes (printf "berth-%s" .) (dict "parameters" (dict "storeClass" .)) }}{{ end }}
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
    {{- if kindIs "bool" $value }}{{ $value = toString $value }}{{ end }}
    {{- with $value }}{{ $_ := set $parameters $key . }}{{ end }}
  {{- end }}
  {{- $_ := set $classes .name (set $class "parameters" $parameters) }}
{{- end -}}

apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.berth.dev
  labels:
    {{- include "berth.labels" "" | nindent 4 }}
spec:
  attachRequired: false
  podInfoOnMount: true
  storageCapacity: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
{{- range $name, $class := $classes }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "berth.labels" "" | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
provisioner: csi.berth.dev
allowVolumeExpansion: true
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ .volumeBindingMode | default "WaitForFirstConsumer" }}
{{- range $key := list "parameters" "mountOptions" "allowedTopologies" }}
{{- with index $class $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
