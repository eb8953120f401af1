# Apply this or gpu.yaml: each replaces the other. A worker takes its threads from the CPU limit.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: simlab-workers
spec:
  replicas: 4
  strategy: {type: Recreate}  # a job refuses workers of two versions or kinds
  selector:
    matchLabels: {app: simlab-worker}
  template:
    metadata:
      labels: {app: simlab-worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000}
      containers:
        - name: worker
          image: simlab:0.2.0
          args: [worker, "tls://simlab-scheduler:8786", --tls-cert, /keys/cluster.pem]
          resources:
            limits: {cpu: "4", memory: 6Gi}
          volumeMounts:
            - {name: key, mountPath: /keys, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - {name: key, secret: {secretName: simlab-key, defaultMode: 0444}}
        - {name: data, persistentVolumeClaim: {claimName: simlab-data}}
