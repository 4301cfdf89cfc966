# A filter of the contest. SERVER_PORT chooses the file.
extensions:
  coordinator:
    node: filter-${env:SERVER_PORT}
    urls: ["nats://127.0.0.1:${env:NATS_PORT:-8003}"]
    job: {id: contest, streams: 2}
  contest:
    endpoint: 127.0.0.1:${env:SERVER_PORT}

receivers:
  tracefile:
    emit: blocks
    attributes: bundle
    padding: keep # the contest's checksum covers the whole line

processors:
  tailbatch:
    coordinator: coordinator
    window: {lines: 20000, trust: true} # the contest promises that every trace fits
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}

exporters:
  # It tries for longer than job::peer_timeout, so that a dead backend is named as such.
  otlp_raw:
    endpoint: http://127.0.0.1:${env:OTLP_PORT:-8004}
    compression: none
    timeout: 15s
    retry_on_failure: {initial_interval: 50ms, max_interval: 1s, max_elapsed_time: 15s}

service:
  extensions: [coordinator, contest]
  pipelines:
    traces:
      receivers: [tracefile]
      processors: [tailbatch]
      exporters: [otlp_raw]
  telemetry:
    logs: {level: warn, disable_stacktrace: true, disable_caller: true, disable_zap_resource: true}
    metrics: {level: none}
