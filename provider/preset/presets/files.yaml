# One process reads TRACE_FILES, and prints the report on standard output.
extensions:
  coordinator:
    job: {}

receivers:
  tracefile:
    emit: blocks
    attributes: raw_line

processors:
  tailbatch:
    coordinator: coordinator
    window:
      span_time: ${env:TRACE_SPAN_TIME:-0s}
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}

exporters:
  checksum:

service:
  extensions: [coordinator]
  pipelines:
    traces:
      receivers: [tracefile]
      processors: [tailbatch]
      exporters: [checksum]
  telemetry:
    logs: {level: warn, disable_stacktrace: true, disable_caller: true, disable_zap_resource: true}
    metrics: {level: none}
