# Lay this over a live preset, to take OTLP without decoding it. The otlp receiver is then unused.
receivers:
  otlp_raw:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_ENDPOINT:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP_ENDPOINT:-127.0.0.1:4318}

service:
  pipelines:
    traces:
      receivers: [otlp_raw]
