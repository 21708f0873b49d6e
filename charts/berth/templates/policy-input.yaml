{{- /*
Each rule looks only at what a request changes, so an object that got in before the policy can still be labelled, lose
its finalizers and be deleted. Objects are read through dyn(), because the type checker does not see untyped fields.
*/ -}}
{{- $cap := (include "berth.settings" . | fromJson).maxKeepFor }}
{{- $capSeconds := include "berth.cel.seconds" (squote $cap) | replace "\n" " " -}}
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
    - name: isView
      expression: has(variables.spec.viewOf)
    - name: sizeStays
      expression: variables.isView || oldObject != null && variables.spec.?size == variables.was.?size
    - name: keepFor
      expression: string(variables.spec.?keepFor.orValue('3d'))
    - name: keptFor
      expression: string(variables.was.?keepFor.orValue('0'))
    - name: size
      expression: >-
        has(variables.spec.size) ? {{ include "berth.cel.text" "variables.spec.size" }} : ''
    - name: readable
      expression: >-
        {{ include "berth.cel.isQuantity" "variables.size" }}
    - name: measure
      expression: "!variables.sizeStays && variables.readable"
    - name: throughput
      expression: >-
        {{ include "berth.cel.text" "variables.spec.ioLimits.throughput" }}.trim()
    - name: rate
      expression: variables.throughput.find('^[^B/]*')
    - name: schedules
      expression: >-
        has(variables.spec.snapshots) && variables.spec.?snapshots.?schedule != variables.was.?snapshots.?schedule ?
        [string(variables.spec.snapshots.schedule)] : []
  validations:
    # The API server has filled in the fields that have defaults. A stored view may have `backend: Directory` too.
    - expression: >-
        !variables.isView || variables.spec.all(field,
        field == 'viewOf' || variables.spec[field] in dyn([dyn(''), dyn({}), dyn([])]) ||
        {'shared': dyn(false), 'backend': dyn('Directory'), 'keepFor': dyn('3d'), 'onRecreate': dyn('Restore')}[?field] == optional.of(variables.spec[field]))
      message: "spec.viewOf: a view has no data of its own, so it takes no other field"
    - expression: size(variables.spec.?readableFrom.orValue([])) == 0 || variables.spec.?shared.orValue(false)
      message: "spec.readableFrom: only a volume with `shared: true` can be read from other namespaces"
    # The default cannot be told from a wish, so the controller lowers that. Restored data keeps the delay that it had.
    - expression: >-
        variables.keepFor == '3d' || oldObject == null && variables.spec.?restoreFrom.orValue('') != '' ||
        {{ include "berth.cel.seconds" "variables.keepFor" | replace "\n" " " }} <=
        [{{ $capSeconds }}, {{ include "berth.cel.seconds" "variables.keptFor" | replace "\n" " " }}].max()
      message: "spec.keepFor: this cluster keeps deleted data for at most {{ $cap }}"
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
        variables.spec.?backend.orValue('Quota') == 'Quota'
      message: "spec.backend: its data is a Quota, and cannot change back; put `backend: Quota` in its manifest, or no backend"
    - expression: >-
        !variables.spec.?ioLimits.?throughput.hasValue() || variables.spec.?ioLimits.?throughput == variables.was.?ioLimits.?throughput ||
        variables.throughput.matches('^[^B/]*B?(/s)?$') && {{ include "berth.cel.isQuantity" "variables.rate" }} &&
        !quantity(variables.rate).isLessThan(quantity('1Mi')) && !quantity(variables.rate).isGreaterThan(quantity('1Pi'))
      message: "spec.ioLimits.throughput: must be a quantity from 1Mi to 1Pi, such as 125Mi"
    {{- include "berth.cel.schedules" (list "spec.snapshots.schedule" "") | nindent 4 }}
    {{- $advice := "make another volume and copy the data to it" }}
    {{- include "berth.cel.fixed" (list "reservation" "''" $advice) | nindent 4 }}
    {{- include "berth.cel.fixed" (list "nodeSelector" "{}" $advice) | nindent 4 }}
    {{- include "berth.cel.fixed" (list "storeClass" "''" $advice) | nindent 4 }}
---
{{ include "berth.policy" "berth-claim" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumeclaims], scope: Namespaced}
  matchConditions:
    - name: its-delay-changes
      expression: >-
        object.metadata.?annotations[?'berth.dev/keep-for'].orValue('') != '' && (oldObject == null ||
        object.metadata.?annotations[?'berth.dev/keep-for'] != oldObject.metadata.?annotations[?'berth.dev/keep-for'])
  variables:
    - name: keepFor
      expression: object.metadata.annotations['berth.dev/keep-for']
    - name: readable
      expression: variables.keepFor.matches('^(([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|0|(?i:forever|never))$')
  validations:
    - expression: "!('berth.dev/owner' in object.spec.?selector.?matchLabels.orValue({}))"
      message: "annotation berth.dev/keep-for: this claim is a Berth PersistentVolume's; set spec.keepFor on that"
    - expression: variables.readable
      message: "annotation berth.dev/keep-for: must be a duration in d, h, m and s, such as 90m or 3d, or Forever"
    - expression: >-
        !variables.readable || oldObject == null && 'berth.dev/restore-from' in object.metadata.annotations ||
        {{ include "berth.cel.seconds" "variables.keepFor" | replace "\n" " " }} <= {{ $capSeconds }}
      message: "annotation berth.dev/keep-for: this cluster keeps deleted data for at most {{ $cap }}"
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
    - name: schedules
      expression: >-
        has(variables.spec.schedule) && variables.spec.?schedule.?start != variables.was.?schedule.?start ?
        [string(variables.spec.schedule.start)] : []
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
    {{- include "berth.cel.schedules" (list "spec.schedule.start" "") | nindent 4 }}
    {{- $advice = "delete the Reservation and apply it again" }}
    {{- include "berth.cel.fixed" (list "nodeSelector" "{}" $advice) | nindent 4 }}
    {{- include "berth.cel.fixed" (list "nodeAffinity" "{}" $advice) | nindent 4 }}
    {{- include "berth.cel.fixed" (list "storeClass" "''" $advice) | nindent 4 }}
    {{- include "berth.cel.fixed" (list "spreadGroup" "''" $advice) | nindent 4 }}
---
{{ include "berth.policy" "berth-move" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [moves], scope: Namespaced}
  matchConditions:
    - name: its-rate-changes
      expression: >-
        dyn(object).?spec.?maxRate.hasValue() && dyn(object).spec.maxRate != '' &&
        (oldObject == null || dyn(object).?spec.?maxRate != dyn(oldObject).?spec.?maxRate)
  variables:
    - name: rate
      expression: >-
        {{ include "berth.cel.text" "dyn(object).spec.maxRate" }}
  validations:
    - expression: >-
        {{ include "berth.cel.isQuantity" "variables.rate" }} &&
        !quantity(variables.rate).isLessThan(quantity('1Mi'))
      message: "spec.maxRate: must be a quantity of at least 1Mi, such as 100Mi"
