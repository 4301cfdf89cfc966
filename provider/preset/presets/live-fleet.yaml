# A member of a fleet. A second --config replaces any of this, the policies above all.
extensions:
  coordinator:
    node: ${env:NODE_NAME:-}
    urls: ${env:NATS_URLS:-nats://127.0.0.1:4222}

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_ENDPOINT:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP_ENDPOINT:-127.0.0.1:4318}

processors:
  tailbatch:
    coordinator: coordinator
    decision_wait: ${env:DECISION_WAIT:-30s}
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}

exporters:
  otlp_raw:
    endpoint: ${env:BACKEND_URL}

service:
  extensions: [coordinator]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [tailbatch]
      exporters: [otlp_raw]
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
