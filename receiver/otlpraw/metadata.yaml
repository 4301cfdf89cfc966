display_name: Raw OTLP Receiver
type: otlp_raw

status:
  disable_codecov_badge: true
  class: receiver
  stability:
    alpha: [traces, metrics, logs]

tests:
  config:
    protocols:
      grpc: {endpoint: "127.0.0.1:0"}
      http: {endpoint: "127.0.0.1:0"}
