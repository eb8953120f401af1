apiVersion: apps/v1
kind: Deployment
metadata:
  name: simlab-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: simlab-scheduler}
  template:
    metadata:
      labels: {app: simlab-scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000}
      containers:
        - name: scheduler
          image: simlab:0.2.0
          args: [scheduler, --host, $(POD_IP), --port, "8786", --tls-cert, /keys/cluster.pem]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports: [{containerPort: 8786}]
          resources:
            requests: {cpu: "1", memory: 1Gi}
          volumeMounts:
            - {name: key, mountPath: /keys, readOnly: true}
      volumes:
        - {name: key, secret: {secretName: simlab-key, defaultMode: 0444}}
---
apiVersion: v1
kind: Service
metadata:
  name: simlab-scheduler
spec:
  selector: {app: simlab-scheduler}
  ports: [{port: 8786}]
---
# How the service and the nightly job find the scheduler.
apiVersion: v1
kind: ConfigMap
metadata:
  name: simlab-profile
data:
  profile.toml: |
    address = "tls://simlab-scheduler:8786"
    tls_cert = "/keys/cluster.pem"
    wait = "15min"  # long enough for a new node to start
