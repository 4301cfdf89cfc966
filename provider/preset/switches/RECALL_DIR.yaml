extensions:
  tailbatch_status:
    allow_changes: ${env:ALLOW_CHANGES:-true}

processors:
  tailbatch:
    recall:
      directory: ${preset:text:RECALL_DIR}
      keep_for: ${env:RECALL_KEEP_FOR:-15m}
      max_disk_mib: ${env:RECALL_MIB:-8192}
