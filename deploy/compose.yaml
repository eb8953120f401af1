# The service, a scheduler and workers:
#   export SIMLAB_TOKEN=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up --build --detach
name: simlab

x-simlab: &simlab
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  depends_on:
    key: {condition: service_completed_successfully}

services:
  # Generates the cluster's TLS key, unless it exists.
  key:
    build: {context: .., dockerfile: deploy/Dockerfile}
    entrypoint: [sh, -c]
    command:
      - >-
        test -s /keys/cluster.pem ||
        openssl req -x509 -newkey rsa:3072 -nodes -days 3650 -subj /CN=simlab
        -keyout /keys/cluster.pem -out /keys/cluster.pem
    volumes: [keys:/keys]

  scheduler:
    <<: *simlab
    command: [scheduler, --host, scheduler, --port, "8786", --tls-cert, /keys/cluster.pem]
    volumes: [keys:/keys:ro]

  worker:
    <<: *simlab
    command: [worker, "tls://scheduler:8786", --tls-cert, /keys/cluster.pem]
    volumes: [keys:/keys:ro, data:/data:ro]
    deploy:
      replicas: ${SIMLAB_WORKERS:-2}
      resources:
        limits: {cpus: "${SIMLAB_WORKER_CPUS:-1}", memory: 4G}

  service:
    <<: *simlab
    command: [serve, --root, /data, --host, 0.0.0.0, --port, "8000", --profile, /etc/simlab/profile.toml]
    environment:
      SIMLAB_TOKEN: ${SIMLAB_TOKEN:?set SIMLAB_TOKEN}
    ports: ["127.0.0.1:8000:8000"]
    volumes: [keys:/keys:ro, data:/data]
    configs:
      - {source: profile, target: /etc/simlab/profile.toml}
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

configs:
  profile:
    content: |
      address = "tls://scheduler:8786"
      tls_cert = "/keys/cluster.pem"

volumes:
  # The queue, the inputs, the results and their checkpoints.
  data:
  keys:
