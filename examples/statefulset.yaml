# An ordinary StatefulSet. One label holds each replica's place across restarts, and one class gives it a local volume.
#   kubectl delete pod counter-0
#   kubectl logs counter-0
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: counter
spec:
  replicas: 2
  serviceName: counter
  selector:
    matchLabels: {app: counter}
  template:
    metadata:
      labels:
        app: counter
        berth.dev/tier: reserved
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, 'date >>/data/starts; echo "start $(wc -l </data/starts)"; while true; do sleep 3600; done']
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: berth
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 64Mi}
