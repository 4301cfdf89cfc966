# Three nodes and one NATS server. From this folder:
#   NATS_TOKEN=some-secret BACKEND_URL=http://your-backend:4318 docker compose up --build
# Then send OTLP/HTTP to 127.0.0.1:4318, 4319 or 4320.
name: tailbatch

x-node: &node
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  command: [--config, "preset:gateway"]
  environment:
    NATS_URLS: nats://nats:4222
    NATS_TOKEN: ${NATS_TOKEN:?choose a secret for NATS}
    BACKEND_URL: ${BACKEND_URL:?set the OTLP/HTTP endpoint for kept traces}
    METRICS_HOST: 0.0.0.0
    # The journal. Each node has a volume of its own there.
    STORAGE_DIR: /var/lib/tailbatch
    BASELINE_PERCENT: 5
    GOMEMLIMIT: 583MiB
  mem_limit: 1g
  restart: unless-stopped
  # A stopping node waits up to decision_wait and 7 s for its peers, and 12 s more to finish.
  stop_grace_period: 50s

services:
  nats:
    image: nats:2.15
    command: [--jetstream, --auth, "${NATS_TOKEN}"]
    restart: unless-stopped
  a:
    <<: *node
    hostname: a
    ports: ["127.0.0.1:4318:4318"]
    volumes: ["a:/var/lib/tailbatch"]
  b:
    <<: *node
    hostname: b
    ports: ["127.0.0.1:4319:4318"]
    volumes: ["b:/var/lib/tailbatch"]
  c:
    <<: *node
    hostname: c
    ports: ["127.0.0.1:4320:4318"]
    volumes: ["c:/var/lib/tailbatch"]

volumes:
  a:
  b:
  c:
