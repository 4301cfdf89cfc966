display_name: Tailbatch Processor
type: tailbatch

status:
  disable_codecov_badge: true
  class: processor
  stability:
    alpha: [traces]

tests:
  config:
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
