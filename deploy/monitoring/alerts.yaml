# Prometheus rules. They expect the metrics' names as the collector serves them by default, with no unit or _total added.
groups:
  - name: tailbatch
    rules:
      - alert: TailbatchLosesKeptSpans
        expr: increase(otelcol_processor_tailbatch_spans{outcome="lost"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lost kept spans: the backend rejected them for good, or its journal was damaged. Its log has the cause."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchloseskeptspans
      - alert: TailbatchStorageDamaged
        # Damage may be found at start-up, so a new pod's series has it from its first sample.
        expr: >-
          increase(otelcol_processor_tailbatch_damaged_records[15m]) > 0
          or otelcol_processor_tailbatch_damaged_records > 0 unless otelcol_processor_tailbatch_damaged_records offset 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not read part of its journal back, and the spans in it are lost."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchstoragedamaged
      - alert: TailbatchNotDurable
        # A disk that fails on and off may be working at every scrape. The counter shows it all the same.
        expr: otelcol_processor_tailbatch_journal_durable == 0 or increase(otelcol_processor_tailbatch_unwritten_spans[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, failing or hanging, so a crash would lose spans that it has acknowledged. Its status page has the cause."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchnotdurable
      - alert: TailbatchRefusesSpans
        expr: rate(otelcol_processor_tailbatch_spans{outcome="refused"}[2m]) > 0 or ignoring (outcome) rate(otelcol_processor_tailbatch_refused_requests[2m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses spans. Its status page has the cause, and what to change."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchrefusesspans
      - alert: TailbatchBackendOutage
        expr: otelcol_processor_tailbatch_backend_outage > 30
        labels: {severity: critical}
        annotations:
          summary: "The backend of {{ $labels.instance }} has taken no span for {{ $value | humanizeDuration }}. Its status: {{ $labels.status }}. The likely cause: {{ $labels.likely_cause }}."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchbackendoutage
      - alert: TailbatchExporterBehind
        expr: otelcol_processor_tailbatch_queue_bytes{stage="export"} / 1024 / 1024 > 4
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} MiB of kept spans wait for the exporter of {{ $labels.instance }}. Once they fill its journal, or its memory if it has none, it refuses spans."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchexporterbehind
      - alert: TailbatchJournalFilling
        expr: otelcol_processor_tailbatch_journal_owed_bytes > otelcol_processor_tailbatch_journal_room
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Kept spans that wait for the backend take over half of the journal of {{ $labels.instance }}. Once they fill it, it refuses spans."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchjournalfilling
      - alert: TailbatchCutOff
        expr: otelcol_processor_tailbatch_exchange_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach NATS. After peer_timeout, traces will be partial."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchcutoff
      - alert: TailbatchPeersMissing
        expr: otelcol_processor_tailbatch_missing_peers > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value }} short of min_peers, so traces may be split. Compare the nodes' fleet, urls and processor id."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchpeersmissing
      - alert: TailbatchPeerLags
        expr: otelcol_processor_tailbatch_exchange_lag > 15
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} waits for a node that is {{ $value | humanizeDuration }} behind. The status page names it."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchpeerlags
      - alert: TailbatchWindowNearlyFull
        expr: otelcol_processor_tailbatch_window_bytes / otelcol_processor_tailbatch_window_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The window of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchwindownearlyfull
      - alert: TailbatchHurriesSpans
        expr: rate(otelcol_processor_tailbatch_hurried_spans[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Spans leave the window of {{ $labels.instance }} without the full wait ({{ $labels.reason }}), so traces may be partial."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchhurriesspans
      - alert: TailbatchPartialTraces
        expr: sum by (job) (rate(otelcol_processor_tailbatch_partial_traces[10m])) / sum by (job) (rate(otelcol_processor_tailbatch_verdicts{verdict="keep"}[10m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Evidence comes after spans were dropped, for {{ $value | humanizePercentage }} of kept traces. Raise decision_wait."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchpartialtraces
      - alert: TailbatchPoliciesDiffer
        expr: otelcol_processor_tailbatch_peers{policies="other"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has peers with other policies. A rollout may be stuck."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchpoliciesdiffer
      - alert: TailbatchExchangeFaults
        expr: rate(otelcol_processor_tailbatch_exchange_faults[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} skips evidence ({{ $labels.fault }})."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchexchangefaults
      - alert: TailbatchRecallShortened
        expr: increase(otelcol_processor_tailbatch_recall_faults[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some spans that {{ $labels.instance }} dropped cannot be recalled ({{ $labels.harm }}). Sampling goes on. Check the journal's disk, and the log."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchrecallshortened
      - alert: TailbatchRecallReachesLittle
        # Reach only grows after a start. It falls once the disk is full.
        expr: max_over_time(otelcol_processor_tailbatch_recall_reach[15m]) < 5 and resets(otelcol_processor_tailbatch_recall_reach[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Recall on {{ $labels.instance }} reaches back only {{ $value | humanize }} minutes. Raise RECALL_MIB (recall::max_disk_mib), or give its disk more free space."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchrecallreacheslittle
      - alert: TailbatchRuleLeftOn
        expr: max by (job) (otelcol_processor_tailbatch_rules) > 0
        for: 12h
        labels: {severity: info}
        annotations:
          summary: "Rules have been keeping extra traces for half a day. The status page lists them. Make a policy of one that is meant to stay."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchrulelefton
      - alert: TailbatchCapReached
        expr: rate(otelcol_processor_tailbatch_capped_traces[5m]) > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} lets matching traces go, for max_kept_spans_per_second."
          runbook_url: https://github.com/tailbatch/tailbatch/blob/main/docs/runbooks.md#tailbatchcapreached
