package otlp

import (
	"encoding/binary"
	"iter"
	"math"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"
)

// LogsData and TracesData differ only in their innermost message. So at intake each log record is put, byte for byte,
// in a span of its own, its envelope, and it is taken out again on its way to the backend. All that lies between is the code for spans.
//
// An envelope has the record as its name, a Handling as its kind, and last a trace id.

// Handling is what becomes of a log record.
type Handling ptrace.SpanKind

const (
	// FollowsTrace shares its trace's verdict.
	FollowsTrace Handling = iota + 1
	// SentAnyway needs no verdict.
	SentAnyway
	// KeepsTrace is SentAnyway, and a reason to keep its trace too.
	KeepsTrace
)

const kindField, logAttributesField = 6, 6

// TwinID is the id in the envelopes of a trace's records that are sent anyway, and the other way round. A record of the journal
// has one fate for each id, and those records have another than the rest. The two ids have the same lower half, and so the same hash.
func TwinID(id pcommon.TraceID) pcommon.TraceID {
	if !id.IsEmpty() {
		binary.BigEndian.PutUint64(id[:], binary.BigEndian.Uint64(id[:])^0xc3a5c85c97cb3127)
	}
	return id
}

// LogRules say how records are handled.
type LogRules struct {
	// SendFrom is the least severity that is sent anyway.
	SendFrom        plog.SeverityNumber
	ErrorKeepsTrace bool
}

func (r LogRules) handlingOf(id pcommon.TraceID, severity plog.SeverityNumber) Handling {
	switch {
	case id.IsEmpty():
		return SentAnyway
	case r.ErrorKeepsTrace && severity >= plog.SeverityNumberError:
		return KeepsTrace
	case severity >= r.SendFrom:
		return SentAnyway
	}
	return FollowsTrace
}

// severities has OpenTelemetry's names, and those of syslog, Java, .NET, Python and zap.
var severities = map[string]plog.SeverityNumber{
	"trace": plog.SeverityNumberTrace, "finest": plog.SeverityNumberTrace, "verbose": plog.SeverityNumberTrace,
	"debug": plog.SeverityNumberDebug, "finer": plog.SeverityNumberDebug, "fine": plog.SeverityNumberDebug2, "config": plog.SeverityNumberDebug3,
	"info": plog.SeverityNumberInfo, "information": plog.SeverityNumberInfo, "informational": plog.SeverityNumberInfo, "notice": plog.SeverityNumberInfo2,
	"warn": plog.SeverityNumberWarn, "warning": plog.SeverityNumberWarn, "wrn": plog.SeverityNumberWarn,
	"error": plog.SeverityNumberError, "err": plog.SeverityNumberError, "severe": plog.SeverityNumberError,
	"crit": plog.SeverityNumberError2, "critical": plog.SeverityNumberError2, "alert": plog.SeverityNumberError3, "dpanic": plog.SeverityNumberError2,
	"fatal": plog.SeverityNumberFatal, "ftl": plog.SeverityNumberFatal, "panic": plog.SeverityNumberFatal, "emerg": plog.SeverityNumberFatal, "emergency": plog.SeverityNumberFatal,
}

// ParseSeverity takes a name in any case, which may end in 2, 3 or 4. It returns 0 for one that it does not know.
func ParseSeverity(text string) plog.SeverityNumber {
	const longest = 32
	name := strings.ToLower(strings.Trim(text[:min(len(text), longest)], " \t[]"))
	if n := len(name) - 1; n > 0 && name[n] >= '2' && name[n] <= '4' && severities[name[:n]]%4 == 1 {
		return severities[name[:n]] + plog.SeverityNumber(name[n]-'1')
	}
	return severities[name]
}

// WrapLogs checks LogsData, and appends it to dst with each record in an envelope, of which each is told.
// Its results and its limit are those of Scanner.Scan.
func WrapLogs(dst, data []byte, rules LogRules, most int, each func(pcommon.TraceID, Handling) error) (wrapped []byte, weight int, usual bool, err error) {
	r := reader{most: most}
	r.checkAround(data, tracesData)
	if r.err != nil {
		return dst, r.weight, false, r.err
	}
	c := cutter{out: dst}
	c.copySpan = func(_, record []byte) bool {
		id, severity := r.readLog(record)
		handling := rules.handlingOf(id, severity)
		if handling != FollowsTrace {
			id = TwinID(id)
		}
		if r.err != nil || r.unusual {
			return false
		}
		r.err = each(id, handling)
		c.out = protowire.AppendVarint(append(c.out, 2<<3|delimited), uint64(1+protowire.SizeBytes(len(record))+4+len(id)))
		c.out = protowire.AppendBytes(append(c.out, nameField<<3|delimited), record)
		c.out = append(append(c.out, kindField<<3|varint, byte(handling), traceIDField<<3|delimited, byte(len(id))), id[:]...)
		return true
	}
	if r.unusual { // a cutter cannot find its records
		r.checkRecords(data)
	} else {
		c.copyFields(data, 0)
	}
	if r.weight > most {
		r.fail(ErrTooHeavy)
	}
	return c.out, r.weight, !r.unusual, r.err
}

// WeightOfLogs is Weight for LogsData.
func WeightOfLogs(data []byte) int {
	r := reader{most: math.MaxInt}
	r.checkAround(data, tracesData)
	r.checkRecords(data)
	return r.weight + len(data)
}

// checkRecords is the rest of check, after checkAround.
func (r *reader) checkRecords(data []byte) {
	children(data, tracesData, resourceSpans, func(resource []byte, _ int) {
		spansOf(resource, func(record []byte, _ int) { r.readLog(record) })
	})
}

// checkAround is check for all of a request but its records.
func (r *reader) checkAround(m []byte, k kind) {
	var f field
	for len(m) > 0 && r.err == nil {
		switch m = r.next(m, k, &f); {
		case r.err != nil || f.kind < tracesData || f.kind == span:
		case f.kind == resourceSpans || f.kind == scopeSpans:
			r.checkAround(f.body, f.kind)
		default:
			r.check(f.body, f.kind, 0)
		}
	}
}

// readLog checks a record. It takes the last of a field that comes twice, as pdata does.
func (r *reader) readLog(m []byte) (id pcommon.TraceID, severity plog.SeverityNumber) {
	var f field
	var name []byte
	for len(m) > 0 && r.err == nil {
		switch m = r.next(m, logRecord, &f); {
		case r.err != nil:
		case f.number == 2:
			severity = plog.SeverityNumber(f.value)
		case f.number == 3:
			name = f.body
		case f.kind == traceID:
			id = traceIDOf(f.body)
		case f.kind == anyValue, f.kind == keyValue && !r.isPlain(splitPair(f.body)):
			r.check(f.body, f.kind, 0)
		}
	}
	if severity == plog.SeverityNumberUnspecified && len(name) > 0 {
		severity = ParseSeverity(borrow(name))
	}
	return id, severity
}

// UnwrapLogs undoes WrapLogs. A record gets the attributes that its envelope has been marked with.
func UnwrapLogs(wrapped []byte) []byte {
	c := cutter{out: make([]byte, 0, len(wrapped))}
	var marked []byte
	c.copySpan = func(field, envelope []byte) bool {
		marked = marked[:0]
		for len(envelope) > 0 {
			number, value, size := nextField(envelope)
			switch number {
			case nameField:
				marked = append(marked, value...)
			case attributesField:
				marked = appendChild(marked, logAttributesField, value)
			}
			envelope = envelope[size:]
		}
		c.out = protowire.AppendBytes(append(c.out, field[0]), marked)
		return true
	}
	c.copyFields(wrapped, 0)
	return c.out
}

// Envelopes shows those of well-formed data, in order.
func Envelopes(wrapped []byte, each func(pcommon.TraceID, Handling)) {
	children(wrapped, tracesData, resourceSpans, func(resource []byte, _ int) {
		spansOf(resource, func(body []byte, _ int) {
			r := reader{most: math.MaxInt}
			each(traceIDOf(r.last(body, span, traceIDField, field{}).body), Handling(r.last(body, span, kindField, field{}).value))
		})
	})
}

// LogRecords yields those of decoded logs, in order.
func LogRecords(ld plog.Logs) iter.Seq[plog.LogRecord] {
	return func(yield func(plog.LogRecord) bool) {
		for _, rl := range ld.ResourceLogs().All() {
			for _, sl := range rl.ScopeLogs().All() {
				for _, record := range sl.LogRecords().All() {
					if !yield(record) {
						return
					}
				}
			}
		}
	}
}
