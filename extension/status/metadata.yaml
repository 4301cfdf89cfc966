display_name: Tailbatch Status Extension
type: tailbatch_status

status:
  disable_codecov_badge: true
  class: extension
  stability:
    alpha: [extension]

tests:
  config:
    endpoint: 127.0.0.1:0
