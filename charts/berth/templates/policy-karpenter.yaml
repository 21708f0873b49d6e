{{- if (include "berth.settings" . | fromJson).protectNodes }}
# Karpenter reads no mark of a node's when it scales a static NodePool down, or when the node expires.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-karpenter
  labels:
    {{- include "berth.labels" "" | nindent 4 }}
spec:
  policyName: berth-karpenter
  validationActions: [Deny]
  paramRef:
    selector:
      matchExpressions:
        - {key: karpenter.sh/nodepool, operator: Exists}
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-karpenter
  labels:
    {{- include "berth.labels" "" | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    resourceRules:
      - {apiGroups: [karpenter.sh], apiVersions: ["*"], operations: [DELETE], resources: [nodeclaims], scope: Cluster}
  validations:
    - expression: >-
        params.metadata.name != dyn(oldObject).?status.?nodeName.orValue('') ||
        !params.metadata.?annotations[?'berth.dev/marks'].orValue('').contains('store-') ||
                has(params.metadata.deletionTimestamp)
      messageExpression: >-
        'node ' + params.metadata.name + ' has data of Berth, which would go with it; run `berth drain ' +
        params.metadata.name + '` first, or delete the Node itself'
      reason: Forbidden
{{- end }}
