# Laid over preset:live-fleet.
extensions:
  coordinator:
    auth: {token: "${env:NATS_TOKEN}"}
  file_storage:
    directory: ${env:STORAGE_DIR:-/var/lib/tailbatch}

processors:
  tailbatch:
    storage: file_storage
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
      - {name: baseline, type: probabilistic, probabilistic: {sampling_percentage: 5}}

service:
  extensions: [coordinator, file_storage]
