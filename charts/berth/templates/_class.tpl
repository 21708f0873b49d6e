{{/* Takes the root, a name, a class of the values, and annotations. Gives a StorageClass. */}}
{{- define "berth.class" }}
{{- $class := index . 2 }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ index . 1 | quote }}
  {{- include "berth.metadata" (list (first .) "" (dict "annotations" (last .))) | nindent 2 }}
provisioner: csi.berth.dev
allowVolumeExpansion: true
reclaimPolicy: {{ $class.reclaimPolicy }}
volumeBindingMode: {{ $class.volumeBindingMode }}
{{- range $key := list "parameters" "mountOptions" "allowedTopologies" }}
{{- with index $class $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a class, of the values or of the cluster. Gives the fields that Kubernetes lets nobody change, as JSON. */}}
{{- define "berth.class.fixed" -}}
{{- list (.parameters | default dict) .reclaimPolicy .volumeBindingMode | toJson }}
{{- end }}

{{/*
Takes the root, a name and a class. Gives hooks that delete the cluster's class of that name, which touches no volume.
Helm deletes what has a hook's name before it creates the hook, and deletes the hook when all have succeeded. The upgrade
itself then creates the class as it would any missing object, so nothing of a hook stays on it.
A trial under another name goes first, so that a class that the API server refuses does not cost the old one.
*/}}
{{- define "berth.class.replacement" }}
{{- $root := first . }}
{{- $name := index . 1 }}
{{- $class := last . }}
{{- range $weight, $hookName := list (printf "berth-trial-%s" (sha256sum $name | trunc 12)) $name }}
{{- $hook := dict
  "helm.sh/hook" "pre-upgrade,pre-rollback"
  "helm.sh/hook-weight" (toString $weight)
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- include "berth.class" (list $root $hookName $class $hook) }}
{{- end }}
{{- end }}
