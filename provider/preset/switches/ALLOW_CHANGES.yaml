extensions:
  tailbatch_status:
    allow_changes: ${preset:bool:ALLOW_CHANGES}
