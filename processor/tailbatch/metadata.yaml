display_name: Tailbatch Processor
type: tailbatch

status:
  disable_codecov_badge: true
  class: processor
  stability:
    alpha: [traces]

tests:
  skip_context_propagation: true # spans leave later, from the window
  config:
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}

attributes:
  direction:
    description: Whether this node wrote or read them.
    type: string
    enum: [sent, received]
  fault:
    description: What went wrong.
    type: string
    enum: [unreadable, missed, no_memory]
  outcome:
    description: What became of the spans. Lost spans were kept, but the pipeline would not take them.
    type: string
    enum: [received, refused, kept, dropped, lost]
  policies:
    description: Whether the peers have this node's policies.
    type: string
    enum: [same, other]
  processor:
    description: The id of the processor.
    type: string
  reason:
    description: Why the spans did not get the full wait.
    type: string
    enum: [unconfirmed, early, oversized]

telemetry:
  metrics:
    processor_tailbatch_capped_traces:
      enabled: true
      stability: alpha
      description: Traces that this node would have nominated or kept, but for max_kept_spans_per_second.
      unit: "{trace}"
      attributes: [processor]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_damaged_records:
      enabled: true
      stability: alpha
      description: Stored records that could not be read back. Their spans are lost.
      unit: "{record}"
      attributes: [processor]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_exchange_bytes:
      enabled: true
      stability: alpha
      description: Bytes of messages on the exchange.
      unit: "By"
      attributes: [processor, direction]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_exchange_faults:
      enabled: true
      stability: alpha
      description: Messages that could not be read or were discarded unread, and records that there was no memory for.
      unit: "{fault}"
      attributes: [processor, fault]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_hurried_spans:
      enabled: true
      stability: alpha
      description: Spans that left the window without the full wait, so that their traces may be missing or partial.
      unit: "{span}"
      attributes: [processor, reason]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_late_spans:
      enabled: true
      stability: alpha
      description: Spans that arrived after their trace's verdict.
      unit: "{span}"
      attributes: [processor]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_partial_traces:
      enabled: true
      stability: alpha
      description: Kept traces of which this node had already dropped spans.
      unit: "{trace}"
      attributes: [processor]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_peers:
      enabled: true
      stability: alpha
      description: Other nodes that the window waits for.
      unit: "{node}"
      attributes: [processor, policies]
      gauge: {value_type: int, async: true}
    processor_tailbatch_spans:
      enabled: true
      stability: alpha
      description: Spans by outcome. Each received span is in the window, kept or dropped.
      unit: "{span}"
      attributes: [processor, outcome]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_window_bytes:
      enabled: true
      stability: alpha
      description: Memory counted against max_memory_mib.
      unit: "By"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_window_spans:
      enabled: true
      stability: alpha
      description: Spans in the window.
      unit: "{span}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_window_traces:
      enabled: true
      stability: alpha
      description: Traces in the window, or remembered.
      unit: "{trace}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
