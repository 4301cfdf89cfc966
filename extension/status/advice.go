package status

import "github.com/tailbatch/tailbatch/internal/status"

// advice is what the page says of one kind of problem. In what, COUNT stands for the count followed by noun.
type advice struct {
	kind            status.ProblemKind
	level           level
	what, noun      string
	means, remedies string
}

// knownAdvice has the worst problem first. Only a peer on 3ed6df7 reports ExporterLost, ExporterRetries and RecallFails.
var knownAdvice = []advice{
	{
		status.SpansLost, bad, "the backend rejected COUNT for good", "kept span",
		"They are lost, so their traces are missing or partial.",
		"Fix what the backend objects to in those spans, such as their size or their age.",
	},
	{
		status.ExporterLost, bad, "the exporter took COUNT that the backend then rejected", "kept span",
		"They are lost, and which they were is not known, so a trace that is explained as kept may be missing or partial.",
		"Fix what the backend objects to, such as its credentials or its limits.",
	},
	{
		status.StorageDamaged, bad, "COUNT of the journal could not be read", "part",
		"The spans there are lost: kept traces may be partial, and so may recalled ones. The rest of the journal is in use.",
		"Check the journal's disk, and that nothing else deletes or changes its files.",
	},
	{
		status.Stalled, bad, "the sampler has stalled", "",
		"No trace is decided or exported there, and senders will be refused.",
		"Check the disk under the journal, and whether the process gets any CPU.",
	},
	{
		status.NotDurable, bad, "not durable, since the journal cannot be written", "",
		"Sampling goes on in memory. A crash would lose the spans that come now, and those that are dropped cannot be recalled.",
		"Free space on the journal's disk, or mend it: the node goes back to it by itself. To use another, set STORAGE_DIR (recall::directory in a config of your own).",
	},
	{
		status.ExportFails, bad, "the exporter fails, with COUNT waiting", "kept span",
		"Kept traces are late, but not lost. They wait in the journal, or in memory without one. Once that is full, senders are refused.",
		"Mend the cause below, and they go by themselves. Without a journal, reload the node to change its exporter, and do not stop it.",
	},
	{
		status.ExporterRetries, bad, "the exporter has had to retry, behind its queue or a batch processor", "",
		"Kept traces wait there, where the sampler cannot see them, and are lost if the exporter gives up.",
		"Check the backend. Give the queue wait_for_result and remove batch, so that they wait in the sampler.",
	},
	{
		status.CutOff, bad, "cut off from the coordinator", "",
		"Spans are held until peer_timeout. After that each node decides alone, and traces may be partial.",
		"Check NATS, the network to it, and the coordinator's urls and credentials.",
	},
	{
		status.Refused, bad, "COUNT had to be refused for now", "request",
		"Senders are told to retry. Spans are lost if they give up.",
		"Fix any other problem here first. If the journal is full, raise max_disk_mib (the gateway's STORAGE_MIB). Otherwise raise max_memory_mib (MEMORY_LIMIT_MIB), lower decision_wait or add nodes.",
	},
	{
		status.Busy, bad, "COUNT found no room among those being read", "request",
		"Senders are told to retry. Spans are lost if they give up. The window need not be full.",
		"Look for senders that are slow, or whose batches are large. Otherwise raise max_memory_mib (the gateway's MEMORY_LIMIT_MIB) or add nodes.",
	},
	{
		status.TooLarge, bad, "COUNT could never fit", "oversized request",
		"The sender does not retry, so those spans are lost. The window need not be full.",
		"Make the senders' batches smaller, or raise the limit that is named. On the gateway, MAX_REQUEST_MIB sets the receiver's, and MEMORY_LIMIT_MIB sets max_memory_mib.",
	},
	{
		status.Unauthenticated, bad, "COUNT failed authentication", "request",
		"The sender does not retry, so those spans are lost.",
		"Give the sender the credentials that the receiver asks for. With preset:token, that is OTLP_TOKEN, as a bearer token in OTEL_EXPORTER_OTLP_HEADERS.",
	},
	{
		status.Malformed, bad, "COUNT could not be decoded", "request",
		"The sender does not retry, so those spans are lost.",
		"The sender was told what is wrong, so look in its log. Check its OTEL_EXPORTER_OTLP_PROTOCOL, and any proxy on the way.",
	},
	{
		status.Unsupported, bad, "COUNT had an unsupported media type or compression", "request",
		"The sender does not retry, so those spans are lost.",
		"Check the sender's OTEL_EXPORTER_OTLP_PROTOCOL and OTEL_EXPORTER_OTLP_COMPRESSION, and the receiver's compression_algorithms.",
	},
	{
		peerSilent, bad, "cut off or down", "",
		"Every window holds on for it until peer_timeout, and grows. Nothing is lost yet, unless it has died without a journal.",
		"Bring it back, with its journal if it has any, or check its connection to NATS.",
	},
	{
		status.PeerLost, bad, "went without a goodbye, and has not come back", "",
		"The spans that it held are missing from their traces, and so are any that it still receives.",
		"Find out why it went. If it has a journal, start it again to deliver them. Otherwise this goes away in half an hour.",
	},
	{
		peerIsOld, bad, "runs an earlier release, b7185a9, which cannot read this one's messages", "",
		"It drops its spans of the traces that newer nodes keep.",
		"Upgrade every node to 3ed6df7 before any goes further.",
	},
	{
		status.PeersMissing, bad, "COUNT short of min_peers", "peer",
		"Spans on the missing nodes are not seen from here, so traces may be split.",
		"Start the missing nodes, or compare the nodes' fleet, urls and processor id.",
	},
	{
		status.EvidenceMissed, bad, "COUNT from peers could not be taken in", "message",
		"Spans of traces that other nodes kept may have been dropped here.",
		"The metric exchange_faults says why: raise max_memory_mib (the gateway's MEMORY_LIMIT_MIB) for no_memory, and the stream's limits for missed.",
	},
	{
		status.LogsLost, bad, "COUNT could not be delivered", "kept log record",
		"They are lost. No trace is affected.",
		"Fix what the backend objects to in them, such as their size or their age.",
	},
	{
		status.LogExportFails, bad, "the exporter of logs fails, with COUNT waiting", "kept log record",
		"They are late, but not lost. Once they fill their share of the journal, logs are refused. No trace is affected.",
		"Mend the cause below. If the backend takes no logs, set LOGS_URL to one that does.",
	},
	{
		status.LogsRefused, bad, "COUNT of logs had to be refused", "request",
		"Those records are lost unless their sender tries again. No trace is affected.",
		"Mend the cause below. Logs have a quarter of max_memory_mib (the gateway's MEMORY_LIMIT_MIB), and of the journal (STORAGE_MIB).",
	},
	{
		status.SignalFails, warn, "COUNT of metrics or logs could not be passed on", "request",
		"The sender was told, and they are lost unless it tries again. No trace is affected.",
		"Mend the cause below. Requests that find no room are waiting for a slow backend.",
	},
	{
		status.SignalNotTaken, warn, "the backend does not take metrics, or logs, and has turned away COUNT", "request",
		"They are lost, and the sender was told. No trace is affected.",
		"Set METRICS_URL or LOGS_URL to a backend that takes them, or to off.",
	},
	{
		status.Unconfirmed, warn, "COUNT had to be decided without every node's word", "span",
		"A trace whose evidence was on a silent node may be missing or partial.",
		"Bring the node, or NATS, back. A longer peer_timeout rides out a longer outage.",
	},
	{
		status.ReleasedEarly, warn, "COUNT left the window early, for want of memory", "span",
		"Evidence that came later found them gone, so kept traces may be partial.",
		"Raise max_memory_mib (the gateway's MEMORY_LIMIT_MIB), lower decision_wait or add nodes.",
	},
	{
		status.Capped, warn, "max_kept_spans_per_second let go of COUNT", "matching trace",
		"Traces that a policy matches are not in the backend.",
		"See below which policy keeps most. Narrow it, or raise the cap.",
	},
	{
		status.Oversized, warn, "COUNT of very large traces had to be let go", "span",
		"One trace may hold a quarter of max_memory_mib, so those traces are partial if they are kept.",
		"Find the service that makes them, or raise max_memory_mib (the gateway's MEMORY_LIMIT_MIB).",
	},
	{
		status.Partial, warn, "a keep came too late for COUNT", "trace",
		"They are in the backend without their earlier spans.",
		"If a node or NATS has been away, that was the cause, and nothing needs changing. Otherwise raise decision_wait (the gateway's DECISION_WAIT) above the length of your traces, or recall's keep_for (the gateway's RECALL_KEEP_FOR).",
	},
	{
		status.Incomplete, warn, "COUNT broke off before the end", "request",
		"None of those spans was taken. They are lost unless the sender tries again.",
		"Check the network from the sender, its OTEL_EXPORTER_OTLP_TIMEOUT, and the receiver's read_timeout.",
	},
	{
		status.RefusedAtStop, warn, "a stop or a reload cut off COUNT", "request",
		"Senders are told to retry. Spans are lost if they give up.",
		"Nothing needs changing, unless senders often take over a second to send a request.",
	},
	{
		status.Unwritten, warn, "COUNT had to be acknowledged while only in memory", "span",
		"The journal's disk was full, failing or hanging when they came. They are lost only if the node crashes before it has sent them.",
		"If this comes back, give the journal more free space, or a faster or sounder disk, with STORAGE_DIR (recall::directory in a config of your own).",
	},
	{
		status.RecallFails, warn, "recall cannot write dropped spans", "",
		"They cannot be brought back. Sampling goes on.",
		"Check the room and the permissions of recall's directory.",
	},
	{
		status.RecallHasGaps, warn, "recall has skipped spans, or could not read them back", "",
		"A recalled trace may be partial. Sampling goes on.",
		"Give the journal (the gateway's STORAGE_DIR) a faster or a sounder disk. The metric recall_faults says which.",
	},
	{
		status.SeriesOverflow, warn, "the metrics had no room for the series of COUNT", "span",
		"They are counted in series with otel_metric_overflow, so each service's totals are true. No trace is affected.",
		"Take ids and other unique values out of that service's span names and dimensions. Or raise aggregation_cardinality_limit, or max_memory_mib (the gateway's MEMORY_LIMIT_MIB).",
	},
	{
		status.CallsOverflow, warn, "the service graph had no room for COUNT to wait in", "span",
		"Their calls are counted with otel_metric_overflow, or under a virtual node, and not under their server. No trace is affected.",
		"Raise max_memory_mib (the gateway's MEMORY_LIMIT_MIB), lower service_graph::store::ttl, or add nodes.",
	},
	{
		peerRestarted, warn, "restarted without a goodbye", "",
		"The spans that it held are lost, and every window holds on for its earlier run until peer_timeout.",
		"Find out why it was killed. With a journal on a disk that outlasts it, a node keeps its spans and its place.",
	},
	{
		peerBehind, warn, "slow to read the exchange", "",
		"Every window waits for it, so traces come late and memory grows.",
		"Check its CPU, and its connection to NATS.",
	},
	{
		peerDiffers, warn, "has other policies or metadata_keys than this one", "",
		"A trace is kept if either set keeps it. It is whole only under the same keys.",
		"Finish the rollout, or give every node the same config.",
	},
	{
		peerUnheard, warn, "has not said how it is doing", "",
		"Its health and its costs are not on this page.",
		"Look at its own page, if this lasts.",
	},
}

// otherAdvice is for a kind that a later release reports.
func otherAdvice(kind status.ProblemKind) advice {
	return advice{kind, warn, "reports " + string(kind), "", "This node runs an earlier release, and cannot say what that means.", "Look at that node's own page."}
}
