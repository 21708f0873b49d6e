{{- /* Schedules of snapshots, standbys and onNodeLoss on Kubernetes' own kinds. As in policy-input.yaml, only what a request changes is checked. */ -}}
{{- $annotations := list "berth.dev/snapshot-schedule" "berth.dev/snapshots-kept" "berth.dev/snapshot-time-zone" }}
{{- $annotations = concat $annotations (list "berth.dev/standby-every" "berth.dev/on-node-loss" "berth.dev/node-loss-after") }}
{{- $parameters := list "snapshotSchedule" "snapshotsKept" "snapshotTimeZone" "standbyEvery" "onNodeLoss" "nodeLossAfter" -}}
{{ include "berth.policy" "berth-claim-schedule" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumeclaims], scope: Namespaced}
  matchConditions:
    - name: has-a-setting
      expression: object.metadata.?annotations.orValue({}).exists(key, key in {{ toJson $annotations }})
    # When it makes a claim again, it copies whatever annotations that had.
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:berth-controller'
  variables:
    - name: now
      expression: "[dyn(object).metadata.annotations]"
    - name: before
      expression: "oldObject == null ? [] : [dyn(dyn(oldObject).metadata.?annotations.orValue({}))]"
    {{- include "berth.cel.settings" $annotations | trim | nindent 4 }}
  validations:
    {{- range $at, $name := list "schedules" "counts" "zones" "intervals" "choices" "delays" }}
    {{- $field := index (list "snapshots" "snapshots" "snapshots" "standby" "onNodeLoss" "nodeLossAfter") $at }}
    - expression: size(variables.{{ $name }}) == 0 || !('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({}))
      message: "annotation {{ index $annotations $at }}: this claim is a Berth PersistentVolume's; set spec.{{ $field }} on that"
    {{- end }}
    {{- include "berth.cel.settingRules" (list "annotation" $annotations "Never") | nindent 4 }}
---
{{ include "berth.policy" "berth-claim-backups" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumeclaims], scope: Namespaced}
  matchConditions:
    - name: names-a-target
      expression: "'berth.dev/backup-to' in object.metadata.?annotations.orValue({})"
  validations:
    - expression: >-
        !('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({})) ||
        oldObject != null && 'berth.dev/backup-to' in oldObject.metadata.?annotations.orValue({})
      message: "annotation berth.dev/backup-to: this claim is a Berth PersistentVolume's; set spec.backups on that"
---
{{ include "berth.policy" "berth-template-schedule" }}
  # Otherwise the StatefulSet would be accepted, and its claims refused where nobody looks.
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [statefulsets], scope: Namespaced}
  matchConditions:
    - name: has-a-setting
      expression: >-
        dyn(object).spec.?volumeClaimTemplates.orValue([]).exists(claim,
        claim.?metadata.?annotations.orValue({}).exists(key, key in {{ toJson $annotations }}))
  variables:
    - name: now
      expression: dyn(object).spec.volumeClaimTemplates.map(claim, dyn(claim.?metadata.?annotations.orValue({})))
    - name: before
      expression: >-
        oldObject == null ? [] :
        dyn(oldObject).spec.?volumeClaimTemplates.orValue([]).map(claim, dyn(claim.?metadata.?annotations.orValue({})))
    {{- include "berth.cel.settings" $annotations | trim | nindent 4 }}
  validations:
    {{- include "berth.cel.settingRules" (list "spec.volumeClaimTemplates: annotation" $annotations "Never") | nindent 4 }}
---
{{ include "berth.policy" "berth-class-schedule" }}
  # The parameters of a class cannot change later.
  matchConstraints:
    resourceRules:
      - {apiGroups: [storage.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [storageclasses], scope: Cluster}
  matchConditions:
    - name: of-berth
      expression: object.provisioner == 'csi.berth.dev' && has(object.parameters)
  variables:
    - name: now
      expression: "[dyn(object).parameters]"
    - name: before
      expression: "[dyn({})]"
    {{- include "berth.cel.settings" $parameters | trim | nindent 4 }}
  validations:
    {{- include "berth.cel.settingRules" (list "parameter" $parameters "") | nindent 4 }}
