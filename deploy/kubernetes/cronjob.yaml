# Each night, import the new REG files and bring one growing sweep in S3 up to date.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: simlab-nightly
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 6  # each new pod resumes from the checkpoints
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000}
          containers:
            - name: driver
              image: simlab:0.2.0
              args: [run, /etc/job/nightly.toml, --profile, /etc/simlab/profile.toml]
              env:
                - {name: SIMLAB_CHECKPOINTS, value: /data/checkpoints}
              envFrom:
                - secretRef: {name: simlab-s3}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: key, mountPath: /keys, readOnly: true}
                - {name: data, mountPath: /data}
                - {name: profile, mountPath: /etc/simlab}
                - {name: job, mountPath: /etc/job}
          volumes:
            - {name: key, secret: {secretName: simlab-key, defaultMode: 0444}}
            - {name: data, persistentVolumeClaim: {claimName: simlab-data}}
            - {name: profile, configMap: {name: simlab-profile}}
            - {name: job, configMap: {name: simlab-nightly}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: simlab-nightly
data:
  nightly.toml: |
    kind = "sweep"
    files = "/data/incoming"
    archive = "/data/regs.zarr"
    epoch = 300
    scales = ["1s", "1min"]
    out = "s3://my-bucket/sweep.zarr"
