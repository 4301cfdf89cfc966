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

attributes:
  outcome:
    description: Whether the second request was sent, and whether it then finished first.
    type: string
    enum: [sent, won]
  receiver:
    description: The id of the receiver.
    type: string
  stage:
    description: Read waits for the source, scan indexes the lines, and deliver waits for the pipeline.
    type: string
    enum: [read, scan, deliver]

telemetry:
  metrics:
    receiver_tracefile_hedges:
      enabled: true
      stability: alpha
      description: Range reads that were issued again because the first was slow.
      unit: "{request}"
      attributes: [receiver, outcome]
      sum: {value_type: int, monotonic: true, async: true}
    receiver_tracefile_stage_time:
      enabled: true
      stability: alpha
      description: Time spent in a stage, summed over the streams.
      unit: "s"
      attributes: [receiver, stage]
      sum: {value_type: double, monotonic: true, async: true}
