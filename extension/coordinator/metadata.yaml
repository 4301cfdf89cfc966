display_name: Coordinator Extension
type: coordinator

status:
  disable_codecov_badge: true
  class: extension
  stability:
    alpha: [extension]

tests:
  config:
    node: test
