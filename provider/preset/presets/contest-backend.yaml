# The backend of the contest. It embeds NATS, and sends the report to the scorer.
extensions:
  coordinator:
    node: backend
    server:
      endpoint: 127.0.0.1:${env:NATS_PORT:-8003}
    log: {max_age: 720h} # a filter needs the whole log, however late it starts
    job: {id: contest, streams: 2}
  contest:
    endpoint: 127.0.0.1:${env:SERVER_PORT:-8002}

receivers:
  otlp_raw:
    protocols:
      http:
        endpoint: 127.0.0.1:${env:OTLP_PORT:-8004}

exporters:
  checksum:
    endpoint: http://localhost:{port}/api/finished

service:
  extensions: [coordinator, contest]
  pipelines:
    traces:
      receivers: [otlp_raw]
      exporters: [checksum]
  telemetry:
    logs: {level: warn, disable_stacktrace: true, disable_caller: true, disable_zap_resource: true}
    metrics: {level: none}
