groups:
  - name: berth
    rules:
      - alert: BerthStoreUnavailable
        expr: max by (store, node) (berth_store_available) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.store }} on {{ $labels.node }} is away, full or read-only. See `kubectl get stores -o wide`."
      - alert: BerthStoreNearlyFull
        expr: >-
          sum by (store, node) (berth_store_promised_bytes) / max by (store, node) (berth_store_usable_bytes) > 0.9
          or
          max by (store) (berth_store_free_bytes) / on (store) group_right max by (store, node) (berth_store_capacity_bytes) < 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.store }} on {{ $labels.node }} is nearly all promised or filled. See `kubectl berth status`."
      - alert: BerthVolumeFull
        expr: max by (volume_id, namespace, name) (berth_volume_full) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The volume {{ $labels.namespace }}/{{ $labels.name }} is full. Grow it, or remove files."
      - alert: BerthQuotaNotEnforced
        expr: max by (volume_id, namespace, name) (berth_volume_not_enforced) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The volume {{ $labels.namespace }}/{{ $labels.name }} can grow past its size. See `kubectl berth doctor`."
      - alert: BerthSnapshotNotTaken
        expr: sum by (reason) (berth_snapshots{reason=~"CopyFailed|NoRoom|QuotaExceeded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A Snapshot says {{ $labels.reason }}. See `kubectl berth snapshots -A -o wide`."
      - alert: BerthReservationShort
        expr: max by (namespace, name) (berth_reservation_short) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Other pods have the room of Reservation {{ $labels.namespace }}/{{ $labels.name }}."
      - alert: BerthOrphanAboutToBeErased
        expr: max by (volume_id, namespace, name) (berth_erase_timestamp_seconds{phase="Orphaned"}) - time() < 86400
        labels: {severity: warning}
        annotations:
          summary: "The data of {{ $labels.namespace }}/{{ $labels.name }} is erased within a day. `kubectl berth restore {{ $labels.volume_id }}` keeps it."
      - alert: BerthMoveStuck
        expr: max by (namespace, name) (berth_move_waiting) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Move {{ $labels.namespace }}/{{ $labels.name }} has failed, or has got no further for 15 minutes. `kubectl berth why move/{{ $labels.name }} -n {{ $labels.namespace }}` says why."
      - alert: BerthRestoreStuck
        expr: max by (namespace, name) (berth_restore_waiting) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Restore {{ $labels.namespace }}/{{ $labels.name }} has failed, or has waited for 15 minutes. `kubectl berth why restore/{{ $labels.name }} -n {{ $labels.namespace }}` says why."
      - alert: BerthStandbyMissing
        expr: max by (namespace, name) (berth_standby{reason="NoStandby"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has no standby that could take over. `kubectl berth why {{ $labels.name }} -n {{ $labels.namespace }}` says why."
      - alert: BerthStandbyBehind
        expr: max by (namespace, name) (berth_standby{reason="StandbyBehind"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The standby of {{ $labels.namespace }}/{{ $labels.name }} is not keeping up. `kubectl berth why {{ $labels.name }} -n {{ $labels.namespace }}` says why."
      - alert: BerthFailedOver
        expr: time() - max by (namespace, name) (berth_failover_timestamp_seconds) < 3600
        labels: {severity: warning}
        annotations:
          summary: "Restore {{ $labels.namespace }}/{{ $labels.name }} has taken volumes off their node within the last hour. Their last writes may have stayed there."
      - alert: BerthLeaseLapsed
        expr: max by (namespace, name) (berth_lease_lapsed) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The pods of {{ $labels.namespace }}/{{ $labels.name }} are frozen, because their node reaches neither the standby's nor the API server."
      - alert: BerthBackupFailing
        expr: max by (namespace, name) (berth_backup_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The last backup or rehearsal of {{ $labels.namespace }}/{{ $labels.name }} has failed, or is held up. `kubectl berth why {{ $labels.name }} -n {{ $labels.namespace }}` says why."
      - alert: BerthBackupOverdue
        expr: time() - min by (namespace, name) (berth_backup_due_timestamp_seconds) > 6 * 3600
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} lacks a backup that was due over six hours ago. See `kubectl berth backups -n {{ $labels.namespace }} -o wide`."
      - alert: BerthBackupTargetUnavailable
        expr: max by (target) (berth_backup_target_available) == 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "BackupTarget {{ $labels.target }} cannot be listed or pruned. See `kubectl describe backuptarget {{ $labels.target }}`."
      - alert: BerthGuardKeepsRefusing
        expr: sum(rate(berth_guard_decisions_total{result="refused"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The guard refuses bindings again and again, so some pod may be starving. The controller's log names it.
      - alert: BerthHasNoLeader
        expr: absent(berth_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, so no room is guarded. See `kubectl berth doctor`.
      - alert: BerthWatchUnsynced
        expr: max by (pod, kind) (berth_watch_unsynced) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pod }} cannot list {{ $labels.kind }}, so its work waits. See its log, and the API server."
      - alert: BerthReconcileFailing
        expr: sum by (pod, kind) (rate(berth_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} keeps failing to reconcile {{ $labels.kind }}. See its log."
