# Jaeger v2 for the tutorial: in memory, on loopback, and clear of the gateway's ports.
receivers:
  otlp: {protocols: {http: {endpoint: "127.0.0.1:14318"}}}
exporters:
  jaeger_storage_exporter: {trace_storage: main}
extensions:
  jaeger_storage: {backends: {main: {memory: {max_traces: 10000}}}}
  jaeger_query: {storage: {traces: main}, http: {endpoint: "127.0.0.1:16686"}, grpc: {endpoint: "127.0.0.1:16685"}}
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry:
    metrics: {level: none}
