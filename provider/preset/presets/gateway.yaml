# A gateway that is set from the environment. The files in ../switches are laid over it, each if its variable is set.
# The pipelines metrics/gateway and logs/gateway come from ../signals.go.
extensions:
  health_check:
    endpoint: ${preset:word:HEALTH_ENDPOINT:-127.0.0.1:13133}
  tailbatch_status:
    endpoint: ${preset:word:STATUS_ENDPOINT:-127.0.0.1:8890}

receivers:
  otlp_raw:
    protocols:
      grpc:
        endpoint: ${preset:word:OTLP_GRPC_ENDPOINT:-127.0.0.1:4317}
        max_recv_msg_size_mib: ${preset:request-mib:MAX_REQUEST_MIB:-20}
        # Clients then connect again, with no request lost, so that a new node behind a balancer gets its share.
        keepalive: {server_parameters: {max_connection_age: "${preset:duration:GRPC_CONNECTION_AGE:-2m}"}}
      http:
        endpoint: ${preset:word:OTLP_HTTP_ENDPOINT:-127.0.0.1:4318}
        max_request_body_size: ${preset:request-bytes:MAX_REQUEST_MIB:-20}

processors:
  tailbatch:
    decision_wait: ${preset:duration:DECISION_WAIT:-30s}
    max_memory_mib: ${preset:memory:MEMORY_LIMIT_MIB:-}
    max_kept_spans_per_second: ${preset:count:MAX_KEPT_SPANS_PER_SECOND:-0}
    # The journal's quota is the sum of the two sizes. With no directory, it lies in the user's state directory.
    max_disk_mib: ${preset:count:STORAGE_MIB:-4096}
    recall:
      directory: ${preset:text:RECALL_DIR:-}
      keep_for: ${preset:duration:RECALL_KEEP_FOR:-15m}
      max_disk_mib: ${preset:count:RECALL_MIB:-8192}
    # These apply with SAMPLE_LOGS=true.
    logs:
      send_from: ${preset:word:LOGS_SEND_FROM:-WARN}
      error_keeps_trace: ${preset:bool:LOGS_ERROR_KEEPS_TRACE:-false}
    # A trace can be slow although no one node's spans of it are.
    summaries: all
    # There is no drop, so a failure is kept as soon as it is seen. Each kind of mark has a policy, so that the costs show it.
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
      - {name: http-5xx, type: failure, failure: {marks: [http_status]}}
      - {name: grpc-errors, type: failure, failure: {marks: [grpc_status]}}
      - {name: error-attribute, type: failure, failure: {marks: [error_attribute]}}
      - {name: error-type, type: failure, failure: {marks: [error_type]}}
      - {name: exceptions, type: failure, failure: {marks: [exception_event]}}
      - name: slow
        type: and
        and:
          and_sub_policy:
            - {type: latency, latency: {threshold_ms: "${preset:count:SLOW_MS:-1000}"}}
            - &not-a-health-check
              type: not
              not: {not_sub_policy: {type: health_check, health_check: {paths: "${preset:paths:HEALTH_PATHS:-}"}}}
      - name: baseline
        type: and
        and:
          and_sub_policy:
            - {type: probabilistic, probabilistic: {sampling_percentage: "${preset:number:BASELINE_PERCENT:-1}", record_odds: true}}
            - *not-a-health-check

exporters:
  otlp_raw:
    protocol: ${preset:word:BACKEND_PROTOCOL:-http}
    endpoint: ${preset:url:BACKEND_URL}
    headers: ${preset:headers:BACKEND_HEADERS:-}

service:
  extensions: [health_check, tailbatch_status]
  pipelines:
    traces:
      receivers: [otlp_raw]
      processors: [tailbatch]
      exporters: [otlp_raw]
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
