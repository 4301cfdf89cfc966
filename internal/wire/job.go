package wire

import (
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Notice is a step in a job's life. An empty one is the heartbeat.
type Notice struct {
	Hello *Hello `json:"hello,omitempty"`
	Claim *Claim `json:"claim,omitempty"`
	// Checked says that the member has named every trace that it found to be wider than the window.
	Checked *Checked `json:"checked,omitempty"`
	// Finished says that the member has read its streams and exported all that it kept.
	Finished *Read `json:"finished,omitempty"`
	// Reported says that the member has delivered its report.
	Reported *Report `json:"reported,omitempty"`
	// Failed is why the member ended the job.
	Failed  string `json:"failed,omitempty"`
	Goodbye bool   `json:"goodbye,omitempty"`
}

// Hello is a member's first message.
type Hello struct {
	Node string `json:"node"`
	// Streams is how many the member expects the job to have.
	Streams int `json:"streams"`
	// Hosts is set if the member embeds the NATS server.
	Hosts bool `json:"hosts,omitempty"`
	// Reports is set if the member has a checksum exporter.
	Reports bool `json:"reports,omitempty"`
	// Checks is set if the member will say Checked, as 3ed6df7 does not.
	Checks bool `json:"checks,omitempty"`
}

// Claim names the streams that a member reads, and the processors that see them.
type Claim struct {
	Streams  []Stream  `json:"streams"`
	Channels []Channel `json:"channels"`
}

// Checked describes the member's checksum exporter, if it has one.
type Checked struct {
	// Reports is the name of the channel that the exporter takes.
	Reports string `json:"reports,omitempty"`
	// Marks says that it would rather report a trace as incomplete than have the job fail.
	Marks bool `json:"marks,omitempty"`
}

// Stream is one file or URL of a job.
type Stream struct {
	ID   uint64 `json:"id"`
	Name string `json:"name"`
}

// Channel is one tailbatch processor, which all readers must configure alike.
type Channel struct {
	// Name is the processor's id. Messages carry its Hash.
	Name     string `json:"name"`
	Policies uint64 `json:"policies"`
	Clock    Clock  `json:"clock"`
	// MaxBytes is the member's max_memory_mib, in which readers may differ. It is 0 if the member does not tell it.
	MaxBytes int `json:"max_bytes,omitempty"`
}

// Clock is how a job measures positions and the window.
type Clock struct {
	// ByTime chooses start times in microseconds over counts of span lines.
	ByTime bool  `json:"by_time,omitempty"`
	Window int64 `json:"window"`
	// Disorder is how far a start time may lie behind the greatest before it.
	Disorder int64 `json:"disorder,omitempty"`
	// Whole says that every stream is read twice. Window is then as wide as can be.
	Whole bool `json:"whole,omitempty"`
	// Trust says that every trace is taken to fit the window, so that nothing is read again.
	Trust bool `json:"trust,omitempty"`
}

// Read is what a member found in its streams.
type Read struct {
	Bytes   int64 `json:"bytes"`
	Spans   int64 `json:"spans"`
	Skipped int64 `json:"skipped"`
}

// Report counts the traces of a report.
type Report struct {
	Traces        int64 `json:"traces"`
	NoRoot        int64 `json:"no_root"`
	MissingParent int64 `json:"missing_parent"`
	Incomplete    int64 `json:"incomplete"`
}

// Evidence is what one stream of a job has found since its last message.
type Evidence struct {
	Channel, Policies, Stream uint64
	// Watermark says that all evidence at or before this position has now been told.
	Watermark int64
	Findings  []Finding
	// Before counts the stream's findings before these.
	Before int64
}

// Finding is about one trace's lines in one batch.
type Finding struct {
	ID pcommon.TraceID
	// Position is that of the earliest of those lines.
	Position int64
	// Summary is zero where the finding alone keeps the trace.
	Summary evidence.Summary
}

func (e *Evidence) code(c *coder) {
	c.fixed(&e.Channel)
	c.fixed(&e.Policies)
	c.fixed(&e.Stream)
	number(c, &e.Watermark)
	list(c, &e.Findings, MaxRecords, func(f *Finding, c *coder) {
		c.traceID(&f.ID)
		number(c, &f.Position)
		c.summary(&f.Summary)
	})
	if c.isPresent(e.Before != 0) {
		number(c, &e.Before)
	}
}

// Released accounts for the span lines of a stream since its last Released.
type Released struct {
	Channel, Stream uint64
	// Line is the number of the last span line that has left the window.
	Line int64
	// Through is a position that every later line lies beyond.
	Through int64
	// Kept is how many of these lines were kept and exported.
	Kept int64
	// Reread says that this counts the lines of the second reading, which are numbered as in the first.
	Reread bool
}

func (r *Released) code(c *coder) {
	c.fixed(&r.Channel)
	c.fixed(&r.Stream)
	number(c, &r.Line)
	number(c, &r.Through)
	number(c, &r.Kept)
	if c.isPresent(r.Reread) {
		c.flags(nil, &r.Reread)
	}
}

// Wide names traces that the first reading did not get right, since they are wider than the window, or share a budget with one that is.
type Wide struct {
	Channel uint64
	IDs     []pcommon.TraceID
	// Lost says that a source which has lines of them cannot be read again.
	Lost bool
}

func (w *Wide) code(c *coder) {
	c.fixed(&w.Channel)
	list(c, &w.IDs, MaxRecords, func(id *pcommon.TraceID, c *coder) { c.traceID(id) })
	c.flags(nil, &w.Lost)
}

// Repeated has lines that a checksum exporter needs a second time, and that the pipeline's other exporters must not get again.
type Repeated struct {
	Channel uint64
	// Bundles is OTLP.
	Bundles []byte
}

func (r *Repeated) code(c *coder) {
	c.fixed(&r.Channel)
	if c.reading {
		r.Bundles = append([]byte(nil), c.buf...)
	} else {
		c.bytes(r.Bundles)
	}
}
