# Inputs, results, the service's queue and every checkpoint. Workers read inputs from it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: simlab-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
# Gives the volume to user 1000, which fsGroup does not do for most ReadWriteMany storage.
# Where the server denies root this (NFS's root_squash), set the owner there and delete this Job.
apiVersion: batch/v1
kind: Job
metadata:
  name: simlab-data-owner
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: {runAsUser: 0}
      containers:
        - name: chown
          image: simlab:0.2.0
          command: [chown, "1000:1000", /data]
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: simlab-data}}
