display_name: Tailbatch Processor
type: tailbatch

status:
  disable_codecov_badge: true
  class: processor
  stability:
    alpha: [traces, logs]

tests:
  skip_context_propagation: true # spans leave later, from the window
  config:
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}

attributes:
  cause:
    description: Why they were lost. The backend rejected them for good, or their record in the journal was damaged.
    type: string
    enum: [rejected, damaged]
  direction:
    description: Whether this node wrote or read them.
    type: string
    enum: [sent, received]
  fault:
    description: What went wrong.
    type: string
    enum: [unreadable, missed, no_memory]
  harm:
    description: Dropped spans that the disk was too slow for, or that could not be written, or that were found and could not be read; times that a file was damaged; traces about which the disk was not asked, since too much was waiting or it could not be opened.
    type: string
    enum: [slow_disk, unwritten, unread, damaged, unasked]
  lacking:
    description: The server's or consumer's span never came, or the client's or producer's never did, or there was no room to wait for it.
    type: string
    enum: [server, client, room]
  likely_cause:
    description: What usually lies behind that status. It is empty while there is no outage.
    type: string
  outcome:
    description: What became of the spans, or the log records. Each that is kept or recalled waits for the pipeline until it is exported or lost.
    type: string
    enum: [received, refused, kept, dropped, exported, lost, recalled]
  policies:
    description: Whether the peers have this node's policies.
    type: string
    enum: [same, other]
  policy:
    description: The name of a top-level policy. It is empty where none of this node's policies decided.
    type: string
  processor:
    description: The id of the processor.
    type: string
  reason:
    description: Why the spans did not get the full wait.
    type: string
    enum: [unconfirmed, early, oversized]
  refusal:
    description: Why the request was refused. A sender may retry after the first four.
    type: string
    enum: [full, busy, stopping, incomplete, too_large, malformed, unauthenticated, unsupported]
  span_service:
    description: The spans' service.name. Those past max_services are "(other)".
    type: string
  stage:
    description: A step on the way through. Ingest judges spans and adds them to the window, select copies kept spans out, export hands them on, and exchange writes and reads evidence. In a job, a stage also waits for the next.
    type: string
    enum: [ingest, select, export, exchange]
  status:
    description: The backend's last answer, such as 401, Unavailable, timeout, unreachable or web page. It is empty while there is no outage.
    type: string
  stream:
    description: Whether they are all that came in, or those that go on.
    type: string
    enum: [received, kept]
  verdict:
    description: What was decided. A pass is a nominated trace that no policy kept.
    type: string
    enum: [keep, pass, veto]

telemetry:
  metrics:
    processor_tailbatch_backend_outage:
      enabled: true
      stability: alpha
      description: How long the backend has taken none of the spans that wait for it, for the tenant that has waited longest.
      unit: "s"
      attributes: [processor, status, likely_cause]
      gauge: {value_type: double, async: true}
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
      description: Records or files of the journal that were corrupt, cut short or missing. Their spans are lost.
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
    processor_tailbatch_exchange_lag:
      enabled: true
      stability: alpha
      description: How far the slowest watermark that the window waits for is behind, this node's own included.
      unit: "s"
      attributes: [processor]
      gauge: {value_type: double, async: true}
    processor_tailbatch_exchange_up:
      enabled: true
      stability: alpha
      description: 1 while the coordinator is within reach, and 0 while it is not.
      unit: "{connection}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_exchange_version:
      enabled: true
      stability: alpha
      description: The version of the messages that this node writes.
      unit: "{version}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_held_log_records:
      enabled: true
      stability: alpha
      description: Log records that wait for a verdict, or for the pipeline.
      unit: "{record}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_held_spans:
      enabled: true
      stability: alpha
      description: Spans that this node answers for. They are on their way into the window, in it, or wait for the pipeline.
      unit: "{span}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_hurried_spans:
      enabled: true
      stability: alpha
      description: Spans that left the window without the full wait, so that their traces may be missing or partial.
      unit: "{span}"
      attributes: [processor, reason]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_journal_bytes:
      enabled: true
      stability: alpha
      description: The size of the journal's files. A node without a journal has none of the journal's metrics.
      unit: "By"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_journal_durable:
      enabled: true
      stability: alpha
      description: 1 while spans are written to the journal before they are acknowledged, and 0 while its disk fails.
      unit: "{journal}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_journal_limit:
      enabled: true
      stability: alpha
      description: The journal's quota, or half of the space that its disk would have without it, if that is less.
      unit: "By"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_journal_owed_bytes:
      enabled: true
      stability: alpha
      description: The part of the journal that is kept spans which have been waiting for the backend.
      unit: "By"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_journal_room:
      enabled: true
      stability: alpha
      description: How much more the journal can take of undecided and owed spans before senders are refused. Dropped spans give way, and so count as room.
      unit: "By"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_late_spans:
      enabled: true
      stability: alpha
      description: Spans that arrived after their trace's verdict.
      unit: "{span}"
      attributes: [processor]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_log_records:
      enabled: true
      stability: alpha
      description: Log records by outcome, in a logs pipeline. In every scrape, received + recalled = held_log_records + exported + dropped + lost, unless it is a dry run.
      unit: "{record}"
      attributes: [processor, outcome]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_lost_spans:
      enabled: true
      stability: alpha
      description: Kept spans that will never be exported.
      unit: "{span}"
      attributes: [processor, cause]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_metric_series:
      enabled: true
      stability: alpha
      description: Series of the span metrics and the service graph.
      unit: "{series}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_missing_peers:
      enabled: true
      stability: alpha
      description: How many peers short of min_peers this node is. One that has fallen silent is missing.
      unit: "{node}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_overflow_spans:
      enabled: true
      stability: alpha
      description: Spans and calls that were counted in an overflow series, since there was no room for their own.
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
    processor_tailbatch_policy_bytes:
      enabled: true
      stability: alpha
      description: Size of the spans kept, in uncompressed OTLP, by the first policy that kept their trace.
      unit: "By"
      attributes: [processor, policy]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_policy_only_bytes:
      enabled: true
      stability: alpha
      description: Size of the spans kept that no other policy is known to keep. It follows a window later.
      unit: "By"
      attributes: [processor, policy]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_policy_only_spans:
      enabled: true
      stability: alpha
      description: Spans kept that no other policy is known to keep. It follows a window later.
      unit: "{span}"
      attributes: [processor, policy]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_policy_spans:
      enabled: true
      stability: alpha
      description: Spans kept, by the first policy that kept their trace.
      unit: "{span}"
      attributes: [processor, policy]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_policy_time:
      enabled: true
      stability: alpha
      description: Time spent evaluating each policy, estimated from a sample of requests.
      unit: "s"
      attributes: [processor, policy]
      sum: {value_type: double, monotonic: true, async: true}
    processor_tailbatch_queue_bytes:
      enabled: true
      stability: alpha
      description: Bytes waiting for a stage.
      unit: "By"
      attributes: [processor, stage]
      gauge: {value_type: int, async: true}
    processor_tailbatch_recall_disk_bytes:
      enabled: true
      stability: alpha
      description: The same as journal_bytes, on a node with recall.
      unit: "By"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_recall_faults:
      enabled: true
      stability: alpha
      description: What has shortened recall's reach.
      unit: "1"
      attributes: [processor, harm]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_recall_memory_bytes:
      enabled: true
      stability: alpha
      description: The memory of the journal's filters and of its newest index, which is on top of max_memory_mib.
      unit: "By"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_recall_reach:
      enabled: true
      stability: alpha
      description: How far back every span that this node dropped can be recalled.
      unit: "min"
      attributes: [processor]
      gauge: {value_type: double, async: true}
    processor_tailbatch_recall_spans:
      enabled: true
      stability: alpha
      description: Dropped spans in the journal.
      unit: "{span}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_refusals:
      enabled: true
      stability: alpha
      description: Requests of traces that the processor refused, or that otlp_raw refused on their way to it.
      unit: "{request}"
      attributes: [processor, refusal]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_refused_requests:
      enabled: true
      stability: alpha
      description: Requests to otlp_raw that were refused before their spans could be counted, but for those that broke off or that a stop cut off.
      unit: "{request}"
      attributes: [processor]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_rules:
      enabled: true
      stability: alpha
      description: Rules that hold.
      unit: "{rule}"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_service_bytes:
      enabled: true
      stability: alpha
      description: Size of the spans received and kept, in uncompressed OTLP, by their service.
      unit: "By"
      attributes: [processor, span_service, stream]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_service_spans:
      enabled: true
      stability: alpha
      description: Spans received and kept, by their service.
      unit: "{span}"
      attributes: [processor, span_service, stream]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_spans:
      enabled: true
      stability: alpha
      description: Spans by outcome. In every scrape, received + recalled = held_spans + exported + dropped + lost. A dry run exports the dropped spans too, so leave those out.
      unit: "{span}"
      attributes: [processor, outcome]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_stage_time:
      enabled: true
      stability: alpha
      description: Time spent in a stage, summed over its goroutines.
      unit: "s"
      attributes: [processor, stage]
      sum: {value_type: double, monotonic: true, async: true}
    processor_tailbatch_unpaired_spans:
      enabled: true
      stability: alpha
      description: Spans that never met the other span of their call, in the service graph.
      unit: "{span}"
      attributes: [processor, lacking]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_unwritten_spans:
      enabled: true
      stability: alpha
      description: Spans that were acknowledged while only in memory, since the journal's disk had failed.
      unit: "{span}"
      attributes: [processor]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_verdicts:
      enabled: true
      stability: alpha
      description: Verdicts that this node was the first to write, so that their sum is the fleet's. A trace kept by its id alone, or never nominated, gets none.
      unit: "{verdict}"
      attributes: [processor, policy, verdict]
      sum: {value_type: int, monotonic: true, async: true}
    processor_tailbatch_window_bytes:
      enabled: true
      stability: alpha
      description: Memory counted against max_memory_mib.
      unit: "By"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_window_length:
      enabled: true
      stability: alpha
      description: The age of the oldest spans in the window.
      unit: "s"
      attributes: [processor]
      gauge: {value_type: double, async: true}
    processor_tailbatch_window_limit:
      enabled: true
      stability: alpha
      description: max_memory_mib, in bytes.
      unit: "By"
      attributes: [processor]
      gauge: {value_type: int, async: true}
    processor_tailbatch_window_spans:
      enabled: true
      stability: alpha
      description: Spans in the window that wait for a verdict.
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
