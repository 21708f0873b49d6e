# A volume is exclusive unless it says otherwise. One of these pods runs, and the other waits until that one is deleted.
#   kubectl get pod first second
apiVersion: berth.dev/v1
kind: PersistentVolume
metadata:
  name: solo
spec:
  size: 64Mi
---
apiVersion: v1
kind: Pod
metadata:
  name: first
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, 'echo first >>/data/owners; while true; do sleep 3600; done']
      resources:
        requests: {cpu: 10m, memory: 16Mi}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: solo}
---
apiVersion: v1
kind: Pod
metadata:
  name: second
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, 'echo second >>/data/owners; while true; do sleep 3600; done']
      resources:
        requests: {cpu: 10m, memory: 16Mi}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: solo}
