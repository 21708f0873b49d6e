# Backs the claim `data` up to S3 every night, while its pods run. docs/back-up.md explains it.
apiVersion: batch/v1
kind: CronJob
metadata: {name: backup}
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      # The copy goes with its pod, and a finished Job would keep that.
      ttlSecondsAfterFinished: 10
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: restic
              image: restic/restic:0.18.0
              imagePullPolicy: IfNotPresent
              command: [sh, -ec]
              args:
                - |
                  restic cat config >/dev/null 2>&1 || restic init
                  cd /copy
                  restic backup --host data .
                  restic forget --host data --keep-daily 7 --keep-weekly 4 --prune
              envFrom: [{secretRef: {name: restic}}]
              volumeMounts: [{name: copy, mountPath: /copy, readOnly: true}]
          volumes:
            # A copy of `data` at one instant, on its node. Being ephemeral, it is erased with no delay.
            - name: copy
              ephemeral:
                volumeClaimTemplate:
                  spec:
                    storageClassName: berth
                    accessModes: [ReadWriteOnce]
                    resources: {requests: {storage: 100Mi}}   # at least the size of `data`
                    dataSource: {kind: PersistentVolumeClaim, name: data}
