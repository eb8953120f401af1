# Apply this or cpu.yaml: each replaces the other. A worker has one GPU, which its threads share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: simlab-workers
spec:
  replicas: 2
  strategy: {type: Recreate}  # a job refuses workers of two versions or kinds
  selector:
    matchLabels: {app: simlab-worker}
  template:
    metadata:
      labels: {app: simlab-worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: simlab:0.2.0-cuda
          args: [worker, "tls://simlab-scheduler:8786", --tls-cert, /keys/cluster.pem, --gpu]
          resources:
            limits: {cpu: "8", memory: 16Gi, nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: key, mountPath: /keys, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - {name: key, secret: {secretName: simlab-key, defaultMode: 0444}}
        - {name: data, persistentVolumeClaim: {claimName: simlab-data}}
