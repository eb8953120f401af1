apiVersion: apps/v1
kind: Deployment
metadata:
  name: simlab
spec:
  replicas: 1
  strategy: {type: Recreate}  # one server owns the queue
  selector:
    matchLabels: {app: simlab}
  template:
    metadata:
      labels: {app: simlab}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000}
      containers:
        - name: service
          image: simlab:0.2.0
          args: [serve, --root, /data/service, --host, 0.0.0.0, --port, "8000",
                 --profile, /etc/simlab/profile.toml, --max-memory, "6"]
          env:
            - {name: SIMLAB_TOKEN, valueFrom: {secretKeyRef: {name: simlab-token, key: token}}}
          ports: [{containerPort: 8000}]
          readinessProbe:
            httpGet: {path: /healthz, port: 8000}
          livenessProbe:
            httpGet: {path: /healthz, port: 8000}
            initialDelaySeconds: 30
            timeoutSeconds: 10
          resources:
            limits: {cpu: "2", memory: 8Gi}
          volumeMounts:
            - {name: key, mountPath: /keys, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: profile, mountPath: /etc/simlab}
      volumes:
        - {name: key, secret: {secretName: simlab-key, defaultMode: 0444}}
        - {name: data, persistentVolumeClaim: {claimName: simlab-data}}
        - {name: profile, configMap: {name: simlab-profile}}
---
# Plain HTTP, inside the cluster only. Reach it with `kubectl port-forward`, or an Ingress with TLS.
apiVersion: v1
kind: Service
metadata:
  name: simlab
spec:
  selector: {app: simlab}
  ports: [{port: 8000}]
