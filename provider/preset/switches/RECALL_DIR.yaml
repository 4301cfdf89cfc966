extensions:
  tailbatch_status:
    allow_changes: ${preset:bool:ALLOW_CHANGES:-true}

processors:
  tailbatch:
    recall:
      directory: ${preset:text:RECALL_DIR}
      keep_for: ${preset:duration:RECALL_KEEP_FOR:-15m}
      max_disk_mib: ${preset:count:RECALL_MIB:-8192}
