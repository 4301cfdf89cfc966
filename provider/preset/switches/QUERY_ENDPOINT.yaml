extensions:
  tailbatch_status:
    query:
      endpoint: ${preset:word:QUERY_ENDPOINT}
