{{/* Takes the root and a URL path, which may be empty. There is no caBundle: the controller writes it. */}}
{{- define "berth.webhook.client" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
timeoutSeconds: {{ int (include "berth.values" $root | fromJson).webhook.timeoutSeconds }}
clientConfig:
  service: {name: berth-webhook, namespace: {{ quote $root.Release.Namespace }}, {{ with last . }}path: {{ . }}, {{ end }}port: 443}
{{- end }}

{{/* The same, for a webhook that sees other people's objects. Berth being down must stop none of those. */}}
{{- define "berth.webhook" -}}
{{- $root := first . -}}
{{ include "berth.webhook.client" . }}
failurePolicy: Ignore
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ list "kube-system" $root.Release.Namespace | uniq | toJson }}
{{- end }}

{{- $v := include "berth.values" . | fromJson }}
{{- /* Without it AKS adds to each namespaceSelector, and Helm 4 then fails to upgrade. Nothing else reads it. */}}
{{- $aks := dict "admissions.enforcer/disabled" "true" }}
{{- $more := dict "annotations" (include "berth.overlay" (list $aks $v.webhook.annotations) | fromJson) -}}

apiVersion: v1
kind: Service
metadata:
  name: berth-webhook
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "controller") | nindent 2 }}
spec:
  selector:
    {{- include "berth.labels" "controller" | nindent 4 }}
  ports:
    # By name, so that old and new replicas are both reached while the port changes.
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
---
# The controller fills it. Made here so that the controller needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: berth-webhook
  namespace: {{ .Release.Namespace | quote }}
  {{- include "berth.metadata" (list $ "controller") | nindent 2 }}
type: Opaque
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth-webhook
  {{- include "berth.metadata" (list $ "controller" $more) | nindent 2 }}
webhooks:
  {{- if $v.reservations.enabled }}
  # A selector cannot say "or", so each label has its own webhook.
  - name: reservation.berth.dev
    {{- include "berth.webhook" (list . "/mutate") | nindent 4 }}
    sideEffects: None
    objectSelector:
      matchExpressions:
        - {key: berth.dev/reservation, operator: Exists}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  - name: tier.berth.dev
    {{- include "berth.webhook" (list . "/mutate") | nindent 4 }}
    sideEffects: None
    objectSelector:
      matchExpressions:
        - {key: berth.dev/tier, operator: Exists}
        - {key: berth.dev/reservation, operator: DoesNotExist}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  # A copy of a pinned pod that has lost its label still has the pin.
  - name: unpin.berth.dev
    {{- include "berth.webhook" (list . "/mutate") | nindent 4 }}
    sideEffects: None
    objectSelector:
      matchExpressions:
        - {key: berth.dev/tier, operator: DoesNotExist}
        - {key: berth.dev/reservation, operator: DoesNotExist}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: was-pinned
        expression: "'berth.dev/pinned-at' in object.metadata.?annotations.orValue({})"
  # Some container runtimes start a pod on a view only if it asks for that read-only.
  - name: view.berth.dev
    {{- include "berth.webhook" (list . "/view") | nindent 4 }}
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: asks-to-write-to-a-claim
        expression: >-
          object.spec.?volumes.orValue([]).exists(volume,
          has(volume.persistentVolumeClaim) && !volume.persistentVolumeClaim.?readOnly.orValue(false))
  {{- end }}
  # The API server would drop some forms of a source, and the claim would start empty. No admission policy sees
  # what was dropped, so these claims are refused while Berth is down, in every namespace.
  - name: source.berth.dev
    {{- include "berth.webhook.client" (list . "/claim") | nindent 4 }}
    failurePolicy: Fail
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumeclaims], scope: Namespaced}
    matchConditions:
      # An apiGroup that was left out is null here.
      - name: starts-from-berth
        expression: >-
          [dyn(object.spec.?dataSource.orValue({})), dyn(object.spec.?dataSourceRef.orValue({}))].exists(source,
          has(source.apiGroup) && type(source.apiGroup) == string && source.apiGroup != '' ?
          source.apiGroup.startsWith('berth.dev') : has(source.kind) && source.kind == 'Snapshot')
      - name: not-in-the-form-that-stays
        expression: >-
          object.spec.?dataSourceRef.?apiGroup.orValue('') != 'berth.dev' ||
          object.spec.dataSourceRef.kind != 'Snapshot' || 'namespace' in object.spec.dataSourceRef
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: berth-webhook
  {{- include "berth.metadata" (list $ "controller" $more) | nindent 2 }}
webhooks:
  {{- if $v.reservations.enabled }}
  # It has no path here. The controller writes a secret one, so that only the API server can make it count a binding.
  - name: guard.berth.dev
    {{- include "berth.webhook" (list . "") | nindent 4 }}
    # The guard counts each binding that it allows.
    sideEffects: NoneOnDryRun
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize], scope: Namespaced}
  # A scheduler marks a pod before it preempts it, and gives up if that is refused. No other update is sent here.
  - name: preemption.berth.dev
    {{- include "berth.webhook" (list . "/preemption") | nindent 4 }}
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status], scope: Namespaced}
    matchConditions:
      - name: newly-marked
        expression: >-
          !request.userInfo.username.startsWith('system:node:') &&
          [oldObject, object].map(pod, pod.?status.?conditions.orValue([]).exists(it,
          it.?reason.orValue('') == 'PreemptionByScheduler' && it.status == 'True')) == [false, true]
  {{- end }}
  # It only warns, of labels and annotations that look like Berth's and are not.
  - name: spelling.berth.dev
    {{- include "berth.webhook" (list . "/spelling") | nindent 4 }}
    sideEffects: None
    rules:
      {{- if $v.reservations.enabled }}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, persistentvolumeclaims], scope: Namespaced}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs], scope: Namespaced}
      {{- else }}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumeclaims], scope: Namespaced}
      {{- end }}
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [reservations, persistentvolumes], scope: Namespaced}
    matchConditions:
      - name: somebody-would-read-it
        expression: >-
          !['system:node:', 'system:kube-', 'system:serviceaccount:kube-system:', 'system:serviceaccount:{{ .Release.Namespace }}:']
          .exists(prefix, request.userInfo.username.startsWith(prefix))
      - name: looks-like-berths
        expression: >-
          ([object, object.?spec.?template.orValue({}), object.?spec.?jobTemplate.?spec.?template.orValue({})] +
          object.?spec.?volumeClaimTemplates.orValue([])).exists(part,
          [part.?metadata.?labels.orValue({}), part.?metadata.?annotations.orValue({})].exists(keys,
          keys.exists(key, key.startsWith('berth'))))
  # A managed upgrade destroys a node's disks when its drain ends, so this holds while Berth is down too.
  - name: drain-lock.berth.dev
    {{- include "berth.webhook.client" (list . "/drain-lock") | nindent 4 }}
    failurePolicy: Fail
    sideEffects: None
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: Namespaced}
    matchConditions:
      - name: a-drain-lock
        expression: request.name.matches('^drain-lock-[0-9a-f]{16}$')
