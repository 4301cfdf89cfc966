// Package overheard is what the stock exporters tell only their log: why they retry, and which spans they have let go although they returned no error.
//
// It is the process's, since the log and the config are shown to one part of a collector, and the sampler is another.
// If a later Collector rewords a line, less is known, and a test of the built collector fails.
package overheard

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/tailbatch/tailbatch/internal/secret"
)

// These begin the lines.
const (
	retrying       = "Exporting failed. Will retry"
	queueDropped   = "Exporting failed. Dropping data."
	rejected       = "Exporting failed. Rejecting data."
	partialSuccess = "Partial success response"
)

// Exporter says what keeps an exporter's errors from the sampler.
type Exporter struct{ Queued, Batched bool }

// Heard is what the exporters behind live samplers have logged.
type Heard struct {
	// Retry is why one last had to, at Retried. RetriesUnseen says that the sampler does not wait for that one.
	Retry         error
	Retried       time.Time
	RetriesUnseen bool
	// Lost counts spans since the config was loaded. Loss is the last cause.
	Lost int64
	Loss error
}

var all struct {
	sync.Mutex
	Heard
	exporters map[string]Exporter
}

// Watch takes those of a new config, by their ids.
func Watch(exporters map[string]Exporter) {
	all.Lock()
	defer all.Unlock()
	all.Heard, all.exporters = Heard{}, exporters
}

// Last returns what has been heard so far.
func Last() Heard {
	all.Lock()
	defer all.Unlock()
	return all.Heard
}

// Listener is a zapcore.Core to set beside a logger's own, so that no level or sampling keeps a line from it.
type Listener struct{ exporter, signal string }

// Enabled implements zapcore.Core.
func (l Listener) Enabled(level zapcore.Level) bool {
	return level >= zapcore.InfoLevel && l.exporter != "" && l.signal == "traces"
}

func valuesOf(fields []zapcore.Field) map[string]any {
	encoder := zapcore.NewMapObjectEncoder()
	for _, f := range fields {
		f.AddTo(encoder)
	}
	return encoder.Fields
}

// With implements zapcore.Core.
func (l Listener) With(fields []zapcore.Field) zapcore.Core {
	if values := valuesOf(fields); values["otelcol.component.kind"] == "exporter" {
		l.exporter, _ = values["otelcol.component.id"].(string)
		l.signal, _ = values["otelcol.signal"].(string)
	}
	return l
}

// Check implements zapcore.Core.
func (l Listener) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if l.Enabled(entry.Level) && (strings.HasPrefix(entry.Message, "Exporting failed") || entry.Message == partialSuccess) {
		return checked.AddCore(entry, l)
	}
	return checked
}

// Write implements zapcore.Core.
func (l Listener) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	all.Lock()
	defer all.Unlock()
	exporter, watched := all.exporters[l.exporter]
	if !watched || !l.Enabled(entry.Level) {
		return nil
	}
	values := valuesOf(fields)
	cause := func(key string) error { return secret.Error(fmt.Errorf("exporter %s: %v", l.exporter, values[key])) }
	lose := func(countKey, causeKey string) {
		if spans, _ := values[countKey].(int64); spans > 0 {
			all.Lost, all.Loss = all.Lost+spans, cause(causeKey)
		}
	}
	switch says := func(start string) bool { return strings.HasPrefix(entry.Message, start) }; {
	case says(retrying):
		all.Retry, all.Retried, all.RetriesUnseen = cause("error"), time.Now(), exporter.Queued || exporter.Batched
	case says(partialSuccess):
		lose("dropped_spans", "message")
	case says(queueDropped) && exporter.Queued:
		lose("dropped_items", "error")
	case says(rejected) && exporter.Batched:
		lose("rejected_items", "error")
	}
	return nil
}

// Sync implements zapcore.Core.
func (Listener) Sync() error { return nil }
