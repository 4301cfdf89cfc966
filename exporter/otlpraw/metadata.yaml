display_name: OTLP Raw Exporter
type: otlp_raw

status:
  disable_codecov_badge: true
  class: exporter
  stability:
    alpha: [traces, metrics, logs]

tests:
  config:
    endpoint: http://127.0.0.1:1
    retry_on_failure: {enabled: false}
  expect_consumer_error: true
