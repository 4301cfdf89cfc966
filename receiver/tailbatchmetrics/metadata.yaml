display_name: Tailbatch Metrics Receiver
type: tailbatch_metrics

status:
  disable_codecov_badge: true
  class: receiver
  stability:
    alpha: [metrics]

tests:
  # It does not start without a tailbatch processor.
  skip_lifecycle: true
