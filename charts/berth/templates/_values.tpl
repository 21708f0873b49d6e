{{/*
Helm drops a key that is set to null, default and all, and a template cannot read values.yaml. So the defaults are
here too; tests/chart/render.rs checks that the two agree.
*/}}
{{- define "berth.defaults" -}}
image: {repository: berth.dev/berth, pullPolicy: IfNotPresent}
stores: [{path: /var/lib/berth}]
kubeletDir: /var/lib/kubelet
priorityClassQuota: true
usageInterval: 1m
volumes: {allowExec: false, hardLimits: true, maxKeepFor: Forever, tenantsMayPurge: true, tenantsSeeClasses: true}
capacityTracking: true
autoscalers: {protectNodes: true}
orphans: {keepFor: 7d}
restore: {trustNamespaceNames: false, waitForAgents: 5m}
backups: {image: "restic/restic:0.18.1", perNode: 2, atOnce: 20}
reservations:
  enabled: true
  priority: 100000000
  releaseAfterIdle: 10m
  fallbackAfter: 3m
  evictIntruders: true
  standDownAfter: 30s
webhook: {port: 8443, timeoutSeconds: 3, certificateLifetime: 365d}
controller:
  replicas: 2
  resources: {requests: {cpu: 10m, memory: 64Mi}}
  priorityClassName: system-cluster-critical
  metricsPort: 8080
agent:
  resources: {requests: {cpu: 10m, memory: 32Mi}}
  tolerations: [{operator: Exists}]
  priorityClassName: system-node-critical
holders: {}
log: {level: info, json: false}
metrics: {authenticate: true}
{{- end }}

{{/* The values as JSON, with defaults for nulls. `merge` would not do: it also overwrites false, 0 and []. */}}
{{- define "berth.values" -}}
{{- $values := .Values | toJson | fromJson }}
{{- range $name, $default := include "berth.defaults" . | fromYaml }}
  {{- $given := index $values $name }}
  {{- if kindIs "invalid" $given }}
    {{- $_ := set $values $name $default }}
  {{- else if kindIs "map" $default }}
    {{- range $key, $value := $default }}
      {{- if kindIs "invalid" (index $given $key) }}{{ $_ := set $given $key $value }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if not (kindIs "bool" $values.openshift) }}
  {{- $_ := set $values "openshift" (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
{{- end }}
{{- toJson $values }}
{{- end }}

{{/* Takes maps, any of them null. Gives one as JSON, in which a later key replaces an earlier one unless it is null. */}}
{{- define "berth.overlay" -}}
{{- $all := dict }}
{{- range . }}
  {{- range $key, $value := . }}
    {{- if not (kindIs "invalid" $value) }}{{ $_ := set $all $key $value }}{{ end }}
  {{- end }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{/* Takes the values and `controller`, `agent`, `holders` or `backups`. Gives the user's labels and annotations for those pods. */}}
{{- define "berth.podExtras" -}}
{{- $v := first . }}
{{- $name := last . }}
{{- $own := index $v $name }}
{{- $fields := dict "commonLabels" $v.commonLabels "commonAnnotations" $v.commonAnnotations }}
{{- range $field := list "podLabels" "podAnnotations" }}
  {{- $_ := set $fields (printf "%s.%s" $name $field) (index $own $field) }}
{{- end }}
{{- range $field, $given := $fields }}
  {{- range $key, $_ := $given }}
    {{- if regexMatch `^(app\.kubernetes\.io/(name|component)$|berth\.dev/)` $key }}
      {{- fail (printf "%s: Berth finds its own objects by %s, so choose another key" $field $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- dict
  "labels" (include "berth.overlay" (list $v.commonLabels $own.podLabels) | fromJson)
  "annotations" (include "berth.overlay" (list $v.commonAnnotations $own.podAnnotations) | fromJson)
  | toJson }}
{{- end }}

{{/* Takes a field's name and a path. Gives the path in its shortest form. */}}
{{- define "berth.path" -}}
{{- $path := index . 1 }}
{{- if or (not (isAbs $path)) (eq (clean $path) "/") (has ".." (splitList "/" $path)) }}
  {{- fail (printf "%s: %q must be an absolute path other than /, with no .. in it" (first .) $path) }}
{{- end }}
{{- clean $path }}
{{- end }}

{{/* Takes a field's name, a duration, and any of "positive" and "finite". The schema has checked a string's form. */}}
{{- define "berth.duration" -}}
{{- $field := first . }}
{{- $value := index . 1 }}
{{- if and $value (not (kindIs "string" $value)) }}
  {{- fail (printf "%s: %d needs a unit: d, h, m or s" $field (int64 $value)) }}
{{- end }}
{{- $text := toString $value }}
{{- if and (has "positive" .) (regexMatch "^[0dhms]+$" $text) }}
  {{- fail (printf "%s: must be more than zero" $field) }}
{{- end }}
{{- if and (has "finite" .) (has (lower $text) (list "forever" "never")) }}
  {{- fail (printf "%s: must have an end, so it cannot be %s" $field $text) }}
{{- end }}
{{- $text }}
{{- end }}

{{/* Takes the values. Gives the stores as a JSON array, in the form of src/settings.rs. */}}
{{- define "berth.stores" -}}
{{- $stores := list }}
{{- range $at, $given := .stores }}
  {{- $path := include "berth.path" (list (printf "stores[%d].path" $at) .path) }}
  {{- $store := dict "path" $path "requireMount" (ne $path "/var/lib/berth") }}
  {{- if kindIs "bool" .requireMount }}{{ $_ := set $store "requireMount" .requireMount }}{{ end }}
  {{- range $key := list "class" "capacity" "nodeSelector" }}
    {{- with index $given $key }}{{ $_ := set $store $key . }}{{ end }}
  {{- end }}
  {{- if not (kindIs "invalid" .keepFree) }}
    {{- $_ := set $store "keepFreePercent" (toString .keepFree | trimSuffix "%" | atoi) }}
  {{- end }}
  {{- if regexMatch "^[0.]+[A-Za-z]*$" (toString .capacity) }}
    {{- fail (printf "stores[%d].capacity: must be more than zero; leave it out for no cap" $at) }}
  {{- end }}
  {{- if has (toString .class) (list "image" "immediate") }}
    {{- fail (printf "stores[%d].class: the StorageClass berth-%s is taken, so choose another name" $at .class) }}
  {{- end }}
  {{- range $earlier, $other := $stores }}
    {{- /* Selectors that disagree on a label never meet on one node. */}}
    {{- $apart := false }}
    {{- range $key, $value := $other.nodeSelector }}
      {{- if ne $value (dig "nodeSelector" $key $value $store) }}{{ $apart = true }}{{ end }}
    {{- end }}
    {{- $one := printf "%s/" $path }}
    {{- $two := printf "%s/" $other.path }}
    {{- if and (not $apart) (or (hasPrefix $one $two) (hasPrefix $two $one)) }}
      {{- fail (printf "stores[%d].path: %s overlaps %s of stores[%d], and one node could have both" $at $path $other.path $earlier) }}
    {{- end }}
  {{- end }}
  {{- $stores = append $stores $store }}
{{- end }}
{{- toJson $stores }}
{{- end }}

{{/* The JSON that src/settings.rs reads. */}}
{{- define "berth.settings" -}}
{{- $v := include "berth.values" . | fromJson }}
{{- $holders := include "berth.podExtras" (list $v "holders") | fromJson }}
{{- $jobs := include "berth.podExtras" (list $v "backups") | fromJson }}
{{- $resources := dict }}
{{- range $kind, $given := $v.backups.resources }}
  {{- $amounts := dict }}
  {{- range $name, $amount := $given }}
    {{- if not (kindIs "invalid" $amount) }}{{ $_ := set $amounts $name (toJson $amount | trimAll "\"") }}{{ end }}
  {{- end }}
  {{- $_ := set $resources $kind $amounts }}
{{- end }}
{{- $backups := dict
  "image" $v.backups.image
  "perNode" (int $v.backups.perNode)
  "atOnce" (int $v.backups.atOnce)
  "resources" $resources
  "nodeSelector" ($v.backups.nodeSelector | default dict)
  "tolerations" ($v.backups.tolerations | default list)
  "podLabels" $jobs.labels
  "podAnnotations" $jobs.annotations }}
{{- dict
  "namespace" .Release.Namespace
  "image" (include "berth.image" .)
  "imagePullPolicy" $v.image.pullPolicy
  "imagePullSecrets" (include "berth.pullSecrets" $v | fromJsonArray)
  "stores" (include "berth.stores" $v | fromJsonArray)
  "kubeletDir" (include "berth.path" (list "kubeletDir" $v.kubeletDir))
  "usageInterval" (include "berth.duration" (list "usageInterval" $v.usageInterval "positive" "finite"))
  "orphansKeepFor" (include "berth.duration" (list "orphans.keepFor" $v.orphans.keepFor))
  "trustNamespaceNames" $v.restore.trustNamespaceNames
  "waitForAgents" (include "berth.duration" (list "restore.waitForAgents" $v.restore.waitForAgents))
  "priority" (int64 $v.reservations.priority)
  "releaseAfterIdle" (include "berth.duration" (list "reservations.releaseAfterIdle" $v.reservations.releaseAfterIdle "positive"))
  "fallbackAfter" (include "berth.duration" (list "reservations.fallbackAfter" $v.reservations.fallbackAfter "positive"))
  "evictIntruders" $v.reservations.evictIntruders
  "standDownAfter" (include "berth.duration" (list "reservations.standDownAfter" $v.reservations.standDownAfter "positive"))
  "certificateLifetime" (include "berth.duration" (list "webhook.certificateLifetime" $v.webhook.certificateLifetime "positive" "finite"))
  "webhookPort" (int $v.webhook.port)
  "controllerMetricsPort" (int $v.controller.metricsPort)
  "reservationsEnabled" $v.reservations.enabled
  "protectNodes" $v.autoscalers.protectNodes
  "capacityTracking" $v.capacityTracking
  "holderUser" ($v.holders.runAsUser | default (ternary nil 65532 $v.openshift))
  "holderLabels" $holders.labels
  "holderAnnotations" $holders.annotations
  "architectures" ($v.image.architectures | default list)
  "maxKeepFor" (include "berth.duration" (list "volumes.maxKeepFor" $v.volumes.maxKeepFor))
  "tenantsMayPurge" $v.volumes.tenantsMayPurge
  "allowExec" $v.volumes.allowExec
  "hardLimits" $v.volumes.hardLimits
  "authenticateMetrics" $v.metrics.authenticate
  "backups" $backups
  | toJson }}
{{- end }}

{{- define "berth.image" -}}
{{- $image := (include "berth.values" . | fromJson).image }}
{{- printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) }}
{{- end }}

{{/* Takes the values. Charts differ on whether these are names or references, so both are read. */}}
{{- define "berth.pullSecrets" -}}
{{- $secrets := list }}
{{- range .image.pullSecrets }}{{ $secrets = append $secrets (ternary (dict "name" .) . (kindIs "string" .)) }}{{ end }}
{{- toJson $secrets }}
{{- end }}
