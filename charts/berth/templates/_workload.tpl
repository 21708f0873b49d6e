{{/* Takes a component's name. No label depends on the release, because Berth is one to a cluster. */}}
{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
{{- with . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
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
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
