display_name: Trace File Receiver
type: tracefile

status:
  disable_codecov_badge: true
  class: receiver
  stability:
    alpha: [traces]

tests:
  config:
    sources: [testdata/shop.data]
