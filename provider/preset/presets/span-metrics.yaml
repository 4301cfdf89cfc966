# Lay this over preset:gateway, for metrics of every span, before sampling. Each request is then decoded.
connectors:
  span_metrics:
    metrics_flush_interval: ${preset:duration:SPAN_METRICS_INTERVAL:-15s}
    # One set of series for each service, however many instances it has.
    resource_metrics_key_attributes: [service.namespace, service.name]
    # Past this, a service's further span names are counted as one.
    aggregation_cardinality_limit: 2000

processors:
  # The connector labels a service's series with the resource of the first instance that it saw.
  transform/span_metrics:
    error_mode: propagate
    metric_statements:
      - keep_keys(resource.attributes, ["service.namespace", "service.name"])

exporters:
  prometheus:
    endpoint: ${preset:word:SPAN_METRICS_ENDPOINT:-127.0.0.1:8889}
    without_scope_info: true

service:
  pipelines:
    traces/span_metrics:
      receivers: [otlp_raw]
      exporters: [span_metrics]
    metrics/span_metrics:
      receivers: [span_metrics]
      processors: [transform/span_metrics]
      exporters: [prometheus]
