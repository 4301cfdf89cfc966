# A gateway that is set from the environment. The files in ../switches are laid over it, each if its variable is set.
extensions:
  health_check:
    endpoint: ${preset:word:HEALTH_ENDPOINT:-127.0.0.1:13133}
  tailbatch_status:
    endpoint: ${preset:word:STATUS_ENDPOINT:-127.0.0.1:8890}
    allow_changes: ${preset:bool:ALLOW_CHANGES:-false}

receivers:
  otlp_raw:
    protocols:
      grpc:
        endpoint: ${preset:word:OTLP_GRPC_ENDPOINT:-127.0.0.1:4317}
      http:
        endpoint: ${preset:word:OTLP_HTTP_ENDPOINT:-127.0.0.1:4318}

processors:
  tailbatch:
    decision_wait: ${preset:duration:DECISION_WAIT:-30s}
    max_memory_mib: ${preset:memory:MEMORY_LIMIT_MIB:-}
    max_kept_spans_per_second: ${preset:count:MAX_KEPT_SPANS_PER_SECOND:-0}
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
      - {name: slow, type: latency, latency: {threshold_ms: "${preset:count:SLOW_MS:-1000}"}}
      - {name: baseline, type: probabilistic, probabilistic: {sampling_percentage: "${preset:number:BASELINE_PERCENT:-1}"}}
      # A drop needs all its legs, so each way to mark a health check has its own. The semantic conventions have had two for each protocol.
      - name: health-checks
        type: drop
        drop:
          drop_sub_policy:
            - type: string_attribute
              string_attribute: {key: url.path, values: "${preset:list:HEALTH_PATHS:-/health,/healthz,/livez,/ready,/readyz}"}
      - name: health-checks-old
        type: drop
        drop:
          drop_sub_policy:
            - type: string_attribute
              string_attribute: {key: http.target, enabled_regex_matching: true, values: "${preset:targets:HEALTH_PATHS:-/health,/healthz,/livez,/ready,/readyz}"}
      - name: grpc-health-checks
        type: drop
        drop:
          drop_sub_policy:
            - {type: string_attribute, string_attribute: {key: rpc.method, values: [grpc.health.v1.Health/Check]}}
      - name: grpc-health-checks-old
        type: drop
        drop:
          drop_sub_policy:
            - {type: string_attribute, string_attribute: {key: rpc.service, values: [grpc.health.v1.Health]}}

exporters:
  # The exporter waits and retries for as long as it takes. Meanwhile kept spans stay in tailbatch, which never drops them.
  otlp_http:
    endpoint: ${preset:backend:BACKEND_URL}
    headers: ${preset:headers:BACKEND_HEADERS:-}
    sending_queue: {wait_for_result: true, block_on_overflow: true, num_consumers: 64}
    retry_on_failure: {max_elapsed_time: 0s, initial_interval: 200ms, max_interval: 2s}

service:
  extensions: [health_check, tailbatch_status]
  pipelines:
    traces:
      receivers: [otlp_raw]
      processors: [tailbatch]
      exporters: [otlp_http]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${preset:word:METRICS_HOST:-127.0.0.1}
                port: ${preset:count:METRICS_PORT:-8888}
                # As the collector has them by default, and as the dashboard and alerts expect.
                without_scope_info: true
                without_type_suffix: true
                without_units: true
