# Fills the claim `data`, which must be empty and unused, from its latest backup.
apiVersion: batch/v1
kind: Job
metadata: {name: restore}
spec:
  backoffLimit: 0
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
              [ -z "$(ls -A /data)" ] || { echo "data is not empty, so nothing is restored"; exit 1; }
              restic restore latest --host data --target /data --verify
              sync -f /data
          envFrom: [{secretRef: {name: restic}}]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: data}}
