# Data stays for keepFor after its volume is deleted. Apply the volume again within that time, and the data is back.
#   kubectl delete pod/scribbler bpv/scratch
#   kubectl get storedvolumes --watch
apiVersion: berth.dev/v1
kind: PersistentVolume
metadata:
  name: scratch
spec:
  size: 64Mi
  keepFor: 15s
---
apiVersion: v1
kind: Pod
metadata:
  name: scribbler
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, 'date >>/data/scribbles; cat /data/scribbles']
      resources:
        requests: {cpu: 10m, memory: 16Mi}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: scratch}
