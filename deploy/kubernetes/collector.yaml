# Laid over preset:live-fleet.
extensions:
  coordinator:
    auth: {token: "${env:NATS_TOKEN}"}
    log: {replicas: 3}
  file_storage:
    directory: ${env:STORAGE_DIR:-/var/lib/tailbatch}
  # It stays healthy without NATS, as it should: a node goes on taking spans.
  health_check:
    endpoint: 0.0.0.0:13133

processors:
  tailbatch:
    storage: file_storage
    max_memory_mib: 512
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
      - {name: baseline, type: probabilistic, probabilistic: {sampling_percentage: 5}}

service:
  extensions: [coordinator, file_storage, health_check]
