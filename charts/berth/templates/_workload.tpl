{{/* Takes a component's name. No label depends on the release, because Berth is one to a cluster. */}}
{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
{{- with . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/*
Takes the root, a component's name, and perhaps a map of more `labels` and `annotations`. Gives those two fields of an
object's metadata. A selector takes berth.labels alone, since it cannot change.
*/}}
{{- define "berth.metadata" -}}
{{- $v := (first .).Values }}
{{- $more := index (append . dict) 2 }}
{{- $own := include "berth.labels" (index . 1) | fromYaml -}}
labels:
  {{- include "berth.overlay" (list $v.commonLabels $more.labels $own) | fromJson | toYaml | nindent 2 }}
{{- with include "berth.overlay" (list $v.commonAnnotations $more.annotations) | fromJson }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes the root and a component's name. Gives the metadata of its pods. */}}
{{- define "berth.podMetadata" -}}
{{- $v := include "berth.values" (first .) | fromJson }}
{{- include "berth.metadata" (append . (include "berth.podExtras" (list $v (last .)) | fromJson)) }}
{{- end }}

{{/* Takes the values and a component's name. Gives its pods' affinity as JSON. */}}
{{- define "berth.affinity" -}}
{{- $v := first . }}
{{- $default := dict }}
{{- if eq (last .) "controller" }}
  {{- /* Only preferred, so that a cluster of one node runs every replica. */}}
  {{- $replicas := dict "matchLabels" (include "berth.labels" "controller" | fromYaml) }}
  {{- $apart := dict "weight" 100 "podAffinityTerm" (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $replicas) }}
  {{- $_ := set $default "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $apart)) }}
{{- end }}
{{- $affinity := include "berth.overlay" (list $default (index $v (last .)).affinity) | fromJson }}
{{- with $v.image.architectures }}
  {{- $runs := dict "key" "kubernetes.io/arch" "operator" "In" "values" . }}
  {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $nodes := include "berth.overlay" (list $affinity.nodeAffinity) | fromJson }}
  {{- /* A node need match only one term, so each gets the requirement. */}}
  {{- $terms := dig $required "nodeSelectorTerms" list $nodes | default (list dict) }}
  {{- range $terms }}{{ $_ := set . "matchExpressions" (append (.matchExpressions | default list) $runs) }}{{ end }}
  {{- $_ := set $affinity "nodeAffinity" (set $nodes $required (dict "nodeSelectorTerms" $terms)) }}
{{- end }}
{{- toJson $affinity }}
{{- end }}

{{/* Takes the root and a component's name. Gives the fields of a pod that both components have. */}}
{{- define "berth.pod" -}}
{{- $v := include "berth.values" (first .) | fromJson }}
{{- $own := index $v (last .) -}}
serviceAccountName: berth-{{ last . }}
enableServiceLinks: false
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") ($own.nodeSelector | default dict) | toYaml | nindent 2 }}
{{- with $own.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with include "berth.affinity" (list $v (last .)) | fromJson }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $own.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with include "berth.pullSecrets" $v | fromJsonArray }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The same for its container. */}}
{{- define "berth.container" -}}
{{- $root := first . }}
{{- $v := include "berth.values" $root | fromJson -}}
name: {{ last . }}
image: {{ include "berth.image" $root | quote }}
imagePullPolicy: {{ $v.image.pullPolicy }}
args: [{{ last . }}]
env:
  - name: BERTH_SETTINGS
    value: {{ include "berth.settings" $root | quote }}
  - name: BERTH_LOG
    value: {{ $v.log.level }}
  - name: BERTH_LOG_JSON
    value: {{ $v.log.json | quote }}
  - name: POD_NAME
    valueFrom:
      fieldRef: {apiVersion: v1, fieldPath: metadata.name}
  - name: POD_IP
    valueFrom:
      fieldRef: {apiVersion: v1, fieldPath: status.podIP}
  - name: NODE_NAME
    valueFrom:
      fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
{{- $resources := dict }}
{{- range $kind, $given := (index $v (last .)).resources }}
  {{- $amounts := dict }}
  {{- range $name, $amount := $given }}
    {{- if not (kindIs "invalid" $amount) }}{{ $_ := set $amounts $name $amount }}{{ end }}
  {{- end }}
  {{- with $amounts }}{{ $_ := set $resources $kind . }}{{ end }}
{{- end }}
{{- with $resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- $scheme := ternary "HTTPS" "HTTP" $v.metrics.authenticate }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics, scheme: {{ $scheme }}}
  periodSeconds: 1
  failureThreshold: 6
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: metrics, scheme: {{ $scheme }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
