exporters:
  otlp_raw:
    endpoint: ${preset:url:TRACES_URL}
    traces_endpoint: ${preset:url:TRACES_URL}
