{{- $v := include "berth.values" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" "controller" | nindent 4 }}
spec:
  replicas: {{ int $v.controller.replicas }}
  selector:
    matchLabels:
      {{- include "berth.labels" "controller" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "berth.labels" "controller" | nindent 8 }}
    spec:
      {{- include "berth.pod" (list . "controller") | nindent 6 }}
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          # Only preferred, so that a cluster of one node runs every replica.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "berth.labels" "controller" | nindent 20 }}
      containers:
        - {{ include "berth.container" (list . "controller") | indent 10 | trim }}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
            - {name: webhook, containerPort: 8443, protocol: TCP}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" "controller" | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.labels" "controller" | nindent 6 }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-reserved
  labels:
    {{- include "berth.labels" "" | nindent 4 }}
value: {{ int64 $v.reservations.priority }}
preemptionPolicy: Never
description: Berth gives this to holders and to pods that use a Reservation. They go first, and evict nobody.
