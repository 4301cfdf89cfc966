# Lay this over preset:gateway, for metrics of every span, kept or not, and a service graph.
processors:
  tailbatch:
    span_metrics:
      # Past this, a service's further series are counted as one.
      aggregation_cardinality_limit: 2000
    service_graph: {}

receivers:
  tailbatch_metrics:
    metrics_flush_interval: ${preset:duration:SPAN_METRICS_INTERVAL:-15s}

exporters:
  prometheus:
    endpoint: ${preset:word:SPAN_METRICS_ENDPOINT:-127.0.0.1:8889}
    without_scope_info: true
    # The plain text format has no place for exemplars.
    enable_open_metrics: true

service:
  pipelines:
    metrics/span_metrics:
      receivers: [tailbatch_metrics]
      exporters: [prometheus]
