# Two pods write one volume, inside a Reservation that holds their CPU, memory and disk on one node.
#   kubectl exec writer-a -- tail /data/log
apiVersion: berth.dev/v1
kind: Reservation
metadata:
  name: team
spec:
  resources: {cpu: 100m, memory: 64Mi, storage: 128Mi}
---
apiVersion: berth.dev/v1
kind: PersistentVolume
metadata:
  name: notes
spec:
  size: 64Mi
  shared: true
  reservation: team
---
apiVersion: v1
kind: Pod
metadata:
  name: writer-a
  labels:
    berth.dev/reservation: team
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, 'while true; do echo "$(date +%T) writer-a" >>/data/log; sleep 2; done']
      resources:
        requests: {cpu: 10m, memory: 16Mi}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: notes}
---
apiVersion: v1
kind: Pod
metadata:
  name: writer-b
  labels:
    berth.dev/reservation: team
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, 'while true; do echo "$(date +%T) writer-b" >>/data/log; sleep 2; done']
      resources:
        requests: {cpu: 10m, memory: 16Mi}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: notes}
