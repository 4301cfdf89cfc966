package replay

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/klauspost/compress/gzip"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Decode reads an OTLP/HTTP request in protobuf.
func Decode(request *http.Request) (td ptrace.Traces, err error) {
	var body io.Reader = request.Body
	if request.Header.Get("Content-Encoding") == "gzip" {
		body, err = gzip.NewReader(body)
		if err != nil {
			return td, err
		}
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return td, err
	}
	return new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data)
}

func (r *Replay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	time.Sleep(r.Latency)
	if r.Down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	td, err := Decode(request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for span := range Spans(td) {
		id := span.TraceID()
		r.ids.Decrypt(id[:], id[:])
		number := binary.BigEndian.Uint64(id[:])
		i, ok := r.sample.index[spanKey{int(binary.BigEndian.Uint64(id[8:])), span.SpanID()}]
		if !ok && span.SpanID() == lateSpan {
			continue
		}
		if !ok || number >= uint64(len(r.rounds)) {
			r.foreign++
		} else if arrivals := r.rounds[number].arrivals; arrivals[i] < math.MaxUint8 {
			arrivals[i]++
		}
	}
}

// Tally counts traces. A trace is expected if a collector acknowledged its error, and is whole if every
// acknowledged span of it has arrived.
type Tally struct {
	Whole, Partial, Lost int
	// Duplicated traces have a span that arrived twice. Repeated counts the arrivals of spans after their first.
	Duplicated, Repeated int
	// Others were not expected, but arrived whole. Those that arrived in part are among Partial.
	Others int
	// Spans counts the spans of the whole traces. Foreign counts spans that arrived but were never sent.
	Spans, Foreign int
}

// Complete reports whether nothing more is to come.
func (t Tally) Complete() bool { return t.Partial+t.Lost == 0 }

func (t Tally) String() string {
	return fmt.Sprintf("%d whole, %d partial, %d lost, %d duplicated", t.Whole, t.Partial, t.Lost, t.Duplicated)
}

// Tally counts what has arrived so far. It leaves out the requests for which excused, unless that is nil, returns true.
func (r *Replay) Tally(excused func(Delivery) bool) Tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := Tally{Foreign: r.foreign}
	for _, this := range r.rounds {
		counts := func(span int) bool {
			d := this.deliveries[r.sample.spans[span].request]
			return d.Target != "" && (excused == nil || !excused(d))
		}
		for trace, spans := range r.sample.traces {
			var sent, arrived int
			twice := false
			for _, span := range spans {
				twice = twice || this.arrivals[span] > 1
				t.Repeated += max(int(this.arrivals[span])-1, 0)
				if counts(span) {
					sent++
					arrived += int(min(this.arrivals[span], 1))
				}
			}
			if twice {
				t.Duplicated++
			}
			planted := int(this.planted[trace])
			switch expected := planted >= 0 && counts(planted); {
			case expected && arrived == sent:
				t.Whole++
				t.Spans += sent
			case expected && arrived == 0:
				t.Lost++
			case arrived == 0 || planted >= 0 && !expected:
			case arrived < sent:
				t.Partial++
			default:
				t.Others++
			}
		}
	}
	return t
}
