{{- $metrics := (include "berth.values" . | fromJson).metrics }}
{{- if $metrics.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "" (dict "labels" $metrics.labels)) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.labels" "" | nindent 6 }}
  podMetricsEndpoints:
    # A metric's namespace is that of its volume or Reservation, and not Berth's.
    - port: metrics
      honorLabels: true
      {{- if $metrics.authenticate }}
      scheme: https
      # Each pod signs its own certificate.
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: berth-metrics, key: token}
      {{- end }}
{{- end }}
{{- if and $metrics.podMonitor $metrics.authenticate }}
---
# A PodMonitor cannot send Prometheus's own token, only one from a Secret of its namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-metrics
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: berth-metrics
  namespace: {{ .Release.Namespace | quote }}
  {{- $account := dict "kubernetes.io/service-account.name" "berth-metrics" }}
  {{- include "berth.metadata" (list $ "" (dict "annotations" $account)) | nindent 2 }}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-metrics
  {{- include "berth.metadata" (list $ "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: berth-metrics, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- if $metrics.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "" (dict "labels" $metrics.labels)) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-dashboard
  namespace: {{ .Release.Namespace | quote }}
  {{- $labels := merge (dict "grafana_dashboard" "1") ($metrics.labels | default dict) }}
  {{- include "berth.metadata" (list $ "" (dict "labels" $labels)) | nindent 2 }}
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
