display_name: Checksum Exporter
type: checksum

status:
  disable_codecov_badge: true
  class: exporter
  stability:
    alpha: [traces]

tests:
  host: newJobHost(t)
  expect_consumer_error: true
