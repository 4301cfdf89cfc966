package replay

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/klauspost/compress/gzip"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"golang.org/x/sync/errgroup"
)

// Batched puts requests together until each has that many spans, as an agent's batcher does.
func Batched(requests []ptrace.Traces, spans int) (batches []ptrace.Traces) {
	for _, td := range requests {
		if len(batches) == 0 || batches[len(batches)-1].SpanCount() >= spans {
			batches = append(batches, ptrace.NewTraces())
		}
		for _, rs := range td.ResourceSpans().All() {
			rs.CopyTo(batches[len(batches)-1].ResourceSpans().AppendEmpty())
		}
	}
	return batches
}

// Recording is rounds that are encoded in advance, so that sending them costs little beside taking them.
type Recording struct {
	*Replay
	// Spans counts those of all rounds.
	Spans int
	// grpc says that the bodies are gRPC messages under gzip, and not plain protobuf.
	grpc   bool
	bodies [][]byte
}

// Record takes the place of Play. It encodes rounds until they have that many spans.
func (r *Replay) Record(spans int, grpc bool) *Recording {
	rec := &Recording{Replay: r, grpc: grpc}
	packer, _ := gzip.NewWriterLevel(nil, gzip.DefaultCompression) // the level is valid
	for number := 0; rec.Spans < spans; number++ {
		this := r.newRound()
		for i := range r.sample.requests {
			body, n := r.encode(number, this, i)
			if grpc {
				framed := bytes.NewBuffer([]byte{1, 0, 0, 0, 0})
				packer.Reset(framed)
				_, _ = packer.Write(body) // it writes to memory
				_ = packer.Close()
				body = bytes.Clone(framed.Bytes())
				binary.BigEndian.PutUint32(body[1:], uint32(len(body)-5))
			}
			rec.bodies, rec.Spans = append(rec.bodies, body), rec.Spans+n
		}
	}
	return rec
}

// Flood forgets what has arrived, and sends it all to an address, from that many senders, as fast as it is taken. A refusal is an error.
func (rec *Recording) Flood(ctx context.Context, address string, senders int) error {
	rec.Change(func(*Traffic) {
		for _, this := range rec.rounds {
			clear(this.arrivals)
			for i := range this.deliveries {
				this.deliveries[i] = Delivery{Target: address, At: time.Now()}
			}
		}
	})
	transport := &http.Transport{MaxIdleConnsPerHost: senders, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!rec.grpc)
	transport.Protocols.SetUnencryptedHTTP2(rec.grpc)
	defer transport.CloseIdleConnections()
	sending, ctx := errgroup.WithContext(ctx)
	sending.SetLimit(senders)
	for i := 0; i < len(rec.bodies) && ctx.Err() == nil; i++ {
		sending.Go(func() error { return rec.post(ctx, transport, address, rec.bodies[i]) })
	}
	return sending.Wait()
}

func (rec *Recording) post(ctx context.Context, transport http.RoundTripper, address string, body []byte) error {
	path, header := "/v1/traces", http.Header{"Content-Type": {"application/x-protobuf"}}
	if rec.grpc {
		path = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
		header = http.Header{"Content-Type": {"application/grpc"}, "Grpc-Encoding": {"gzip"}, "Te": {"trailers"}}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = header
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err = io.Copy(io.Discard, response.Body); err == nil && (response.StatusCode != http.StatusOK || rec.grpc && response.Trailer.Get("Grpc-Status") != "0") {
		err = fmt.Errorf("%s answered %s %s%s", address, response.Status, response.Header.Get("Grpc-Message"), response.Trailer.Get("Grpc-Message"))
	}
	return err
}
