# One node that samples alone. A second --config replaces any of this, the policies above all.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_ENDPOINT:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP_ENDPOINT:-127.0.0.1:4318}

processors:
  tailbatch:
    decision_wait: ${env:DECISION_WAIT:-30s}
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}

exporters:
  # The exporter waits and retries for as long as it takes. Meanwhile kept spans stay in tailbatch, which never drops them.
  otlp_http:
    endpoint: ${env:BACKEND_URL}
    sending_queue: {wait_for_result: true, block_on_overflow: true, num_consumers: 64}
    retry_on_failure: {max_elapsed_time: 0s, initial_interval: 200ms, max_interval: 2s}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [tailbatch]
      exporters: [otlp_http]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:METRICS_HOST:-127.0.0.1}
                port: ${env:METRICS_PORT:-8888}
                # As the collector has them by default, and as the dashboard and alerts expect.
                without_scope_info: true
                without_type_suffix: true
                without_units: true
