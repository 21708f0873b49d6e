{{- /*
Each rule looks only at what a request changes, so an object that got in before the policy can still be labelled, lose
its finalizers and be deleted. Objects are read through dyn(), because the type checker does not see untyped fields.
*/ -}}
{{ include "berth.policy" "berth-volume" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumes], scope: Namespaced}
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || dyn(object).?spec != dyn(oldObject).?spec
  variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: was
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({})"
    - name: status
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?status.orValue({})"
    - name: placed
      expression: has(variables.status.volumeID)
    - name: sizeStays
      expression: oldObject != null && variables.spec.?size == variables.was.?size
    - name: size
      expression: >-
        has(variables.spec.size) ? {{ include "berth.cel.text" "variables.spec.size" }} : ''
    - name: readable
      expression: >-
        {{ include "berth.cel.isQuantity" "variables.size" }}
    - name: measure
      expression: "!variables.sizeStays && variables.readable"
  validations:
    - expression: variables.sizeStays || variables.readable
      message: "spec.size: must be a quantity such as 500Mi, 5Gi or 1.5T"
    - expression: >-
        !variables.measure ||
        !quantity(variables.size).isLessThan(quantity('1M')) && !quantity(variables.size).isGreaterThan(quantity('1Pi'))
      messageExpression: >-
        'spec.size: must be from 1M to 1Pi, not ' + variables.size
    - expression: >-
        !variables.measure || variables.spec.?backend.orValue('') != 'Image' ||
        !quantity(variables.size).isLessThan(quantity('16Mi'))
      message: "spec.size: an Image volume needs at least 16Mi"
    # Compared with the size on disk, so that growth that does not fit can be withdrawn.
    - expression: >-
        !variables.measure || !has(variables.status.size) || variables.status.?backend.orValue('') == 'Quota' ||
        !quantity(variables.size).isLessThan(quantity(string(variables.status.size)))
      messageExpression: >-
        'spec.size: cannot shrink below the ' + string(variables.status.size) +
        ' that it has; make a smaller volume and copy the data to it. Only the backend Quota can shrink'
    - expression: >-
        variables.status.?backend.orValue('') != 'Quota' || variables.spec.?backend == variables.was.?backend ||
        variables.spec.?backend.orValue('') == 'Quota'
      message: "spec.backend: its data is a Quota, and cannot change back; put `backend: Quota` in its manifest"
    {{- $advice := "make another volume and copy the data to it" }}
    {{- include "berth.cel.fixed" (list "reservation" "''" $advice) | nindent 4 }}
    {{- include "berth.cel.fixed" (list "nodeSelector" "{}" $advice) | nindent 4 }}
    {{- include "berth.cel.fixed" (list "storeClass" "''" $advice) | nindent 4 }}
---
{{ include "berth.policy" "berth-reservation" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [reservations], scope: Namespaced}
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || dyn(object).?spec != dyn(oldObject).?spec
  variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: was
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({})"
    - name: placed
      expression: oldObject != null && dyn(oldObject).?status.?node.hasValue()
    # The amounts that this request adds or changes, as text.
    - name: amounts
      expression: >-
        variables.spec.?resources.orValue({}).transformMap(name, amount,
        variables.was.?resources[?name] != optional.of(amount),
        {{ include "berth.cel.text" "amount" }})
    - name: unknown
      expression: >-
        variables.amounts.filter(name, !(name in ['cpu', 'memory', 'storage', 'ephemeral-storage']) &&
        !name.matches('^hugepages-[1-9][0-9]{0,5}[KMG]i$') &&
        !(name.contains('/') && !format.qualifiedName().validate(name).hasValue()))
    - name: unreadable
      expression: >-
        variables.amounts.filter(name, !{{ include "berth.cel.isQuantity" "variables.amounts[name]" }})
    - name: readable
      expression: variables.amounts.filter(name, !(name in variables.unreadable))
    - name: outOfRange
      expression: >-
        variables.readable.filter(name, !quantity(variables.amounts[name]).isGreaterThan(quantity('0')) ||
        quantity(variables.amounts[name]).isGreaterThan(quantity('1Pi')))
    - name: fractional
      expression: >-
        variables.readable.filter(name, name.contains('/') && !(name in variables.outOfRange) &&
        [quantity(variables.amounts[name]).asApproximateFloat()].exists(count, count != double(int(count))))
  validations:
    - expression: oldObject != null || size(object.metadata.name) <= 63
      message: "metadata.name: must be at most 63 characters, to fit in the label berth.dev/reservation"
    - expression: size(variables.unknown) == 0
      messageExpression: >-
        'spec.resources.' + variables.unknown[0] +
        ': unknown resource; use cpu, memory, storage, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME'
    - expression: size(variables.unreadable) == 0
      messageExpression: >-
        'spec.resources.' + variables.unreadable[0] + ': must be a quantity such as 500m, 2 or 10Gi'
    - expression: size(variables.outOfRange) == 0
      messageExpression: >-
        'spec.resources.' + variables.outOfRange[0] + ': must be more than zero and at most 1Pi'
    - expression: size(variables.fractional) == 0
      messageExpression: >-
        'spec.resources.' + variables.fractional[0] + ': an extended resource must be a whole number'
    {{- $advice = "delete the Reservation and apply it again" }}
    {{- include "berth.cel.fixed" (list "nodeSelector" "{}" $advice) | nindent 4 }}
    {{- include "berth.cel.fixed" (list "nodeAffinity" "{}" $advice) | nindent 4 }}
    {{- include "berth.cel.fixed" (list "storeClass" "''" $advice) | nindent 4 }}
    {{- include "berth.cel.fixed" (list "spreadGroup" "''" $advice) | nindent 4 }}
