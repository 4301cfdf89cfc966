package replay

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net/http"

	"github.com/klauspost/compress/gzip"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Decode reads an OTLP/HTTP request in protobuf.
func Decode(request *http.Request) (td ptrace.Traces, err error) {
	var body io.Reader = request.Body
	if request.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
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

// Tally counts traces. One is owed if a collector acknowledged its error, and is whole if every
// acknowledged span of it has arrived.
type Tally struct {
	Whole, Partial, Lost int
	// Duplicated traces have a span that arrived twice.
	Duplicated int
	// Others were not owed, but arrived whole. Those that arrived in part are among Partial.
	Others int
	// Spans counts those that arrived of the whole traces, and Foreign those that were never sent.
	Spans, Foreign int
}

// Complete reports whether nothing more is to come.
func (t Tally) Complete() bool { return t.Partial+t.Lost == 0 }

func (t Tally) String() string {
	return fmt.Sprintf("%d whole, %d partial, %d lost, %d duplicated", t.Whole, t.Partial, t.Lost, t.Duplicated)
}

// Tally counts so far. A span that excused is true of counts as not acknowledged. excused may be nil.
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
				if counts(span) {
					sent, arrived = sent+1, arrived+int(min(this.arrivals[span], 1))
				}
			}
			if twice {
				t.Duplicated++
			}
			planted := int(this.planted[trace])
			switch owed := planted >= 0 && counts(planted); {
			case owed && arrived == sent:
				t.Whole, t.Spans = t.Whole+1, t.Spans+sent
			case owed && arrived == 0:
				t.Lost++
			case arrived == 0 || planted >= 0 && !owed:
			case arrived < sent:
				t.Partial++
			default:
				t.Others++
			}
		}
	}
	return t
}
