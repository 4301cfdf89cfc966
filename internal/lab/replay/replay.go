// Package replay sends a sample of OTLP to collectors, round after round, with fresh trace ids and
// planted errors. As their backend, it then checks that each trace with an error came whole.
package replay

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"golang.org/x/sync/errgroup"
)

const (
	maxInFlight = 64
	retryPause  = 20 * time.Millisecond
	// retryFor is how long a request may find no collector that answers.
	retryFor = 30 * time.Second
)

// Traffic is what to send. All but GRPC can be changed at any time.
type Traffic struct {
	// Targets are the URLs of OTLP endpoints. Each request goes to one at random, so one that is listed twice gets twice as many.
	Targets []string
	// GRPC sends with gRPC and gzip, and not as plain OTLP/HTTP.
	GRPC           bool
	SpansPerSecond float64
	// ErrorShare of the traces get one span with the status ERROR. No other span has it.
	ErrorShare float64
}

// Replay is a sender and, as an http.Handler, the backend. It is safe for concurrent use.
type Replay struct {
	// Latency is how long the backend takes to answer. It must be set before the first request.
	Latency time.Duration
	// Down makes the backend answer 503.
	Down atomic.Bool
	// Acknowledged and Refused count spans. A request that a collector refuses is not sent again.
	Acknowledged, Refused atomic.Int64

	sample *sample
	ids    cipher.Block
	random *rand.Rand
	client *client

	mu      sync.Mutex
	traffic Traffic
	rounds  []*round
	foreign int
}

// round is what became of one pass over the sample.
type round struct {
	number int
	// planted has each trace's span with the error, or -1.
	planted    []int32
	deliveries []Delivery // by request
	arrivals   []uint8    // by span
}

// Delivery is a request that a collector acknowledged.
type Delivery struct {
	Target string
	At     time.Time
}

// New takes a copy of the requests. The seed decides the ids and the errors.
func New(requests []ptrace.Traces, seed uint64, traffic Traffic) (*Replay, error) {
	s, err := newSample(requests)
	if err != nil {
		return nil, err
	}
	ids, err := aes.NewCipher(binary.LittleEndian.AppendUint64(make([]byte, 8), seed))
	return &Replay{sample: s, ids: ids, random: rand.New(rand.NewPCG(seed, 1)), client: newClient(traffic.GRPC), traffic: traffic}, err
}

// Change edits the traffic.
func (r *Replay) Change(edit func(*Traffic)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(&r.traffic)
}

// traceID looks random, but the backend can decipher it.
func (r *Replay) traceID(round, trace int) (id pcommon.TraceID) {
	binary.BigEndian.PutUint64(id[:], uint64(round))
	binary.BigEndian.PutUint64(id[8:], uint64(trace))
	r.ids.Encrypt(id[:], id[:])
	return id
}

// Play sends until stop is closed, and then to the end of the round. Only one call may run at a time.
func (r *Replay) Play(ctx context.Context, stop <-chan struct{}) error {
	defer r.client.CloseIdleConnections()
	sending, ctx := errgroup.WithContext(ctx)
	sending.SetLimit(maxInFlight)
	due := time.Now()
	for ctx.Err() == nil {
		this := r.newRound()
		for i := 0; i < len(r.sample.requests) && ctx.Err() == nil; i++ {
			body, spans := r.encode(this, i)
			time.Sleep(time.Until(due))
			sending.Go(func() error { return r.send(ctx, body, spans, &this.deliveries[i]) })
			r.Change(func(t *Traffic) {
				due = due.Add(time.Duration(float64(spans) / t.SpansPerSecond * float64(time.Second)))
			})
			if behind := time.Now().Add(-time.Second); due.Before(behind) {
				due = behind // A stall must not be followed by a flood.
			}
		}
		select {
		case <-stop:
			return sending.Wait()
		default:
		}
	}
	if err := sending.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

func (r *Replay) newRound() *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.sample
	this := &round{number: len(r.rounds), planted: make([]int32, len(s.traces)), deliveries: make([]Delivery, len(s.requests)), arrivals: make([]uint8, len(s.spans))}
	for trace, spans := range s.traces {
		this.planted[trace] = -1
		if r.random.Float64() < r.traffic.ErrorShare {
			this.planted[trace] = int32(spans[r.random.IntN(len(spans))])
		}
	}
	r.rounds = append(r.rounds, this)
	return this
}

// encode gives a request of the sample the ids and the errors of a round.
func (r *Replay) encode(this *round, request int) (body []byte, spans int) {
	from, to := r.sample.firstSpan[request], r.sample.firstSpan[request+1]
	for i := from; i < to; i++ {
		span := r.sample.spans[i]
		span.SetTraceID(r.traceID(this.number, span.trace))
		if int(this.planted[span.trace]) == i {
			span.Status().SetCode(ptrace.StatusCodeError)
		} else if span.Status().Code() == ptrace.StatusCodeError {
			span.Status().SetCode(ptrace.StatusCodeUnset)
		}
	}
	return r.client.encode(r.sample.requests[request]), to - from
}

// send goes on to another collector for as long as none answers, as a balancer would.
func (r *Replay) send(ctx context.Context, body []byte, spans int, delivery *Delivery) error {
	for began := time.Now(); ; time.Sleep(retryPause) {
		var target string
		r.Change(func(t *Traffic) { target = t.Targets[rand.IntN(len(t.Targets))] })
		err := r.client.post(ctx, target, body)
		switch {
		case err == nil:
			r.Change(func(*Traffic) { *delivery = Delivery{Target: target, At: time.Now()} })
			r.Acknowledged.Add(int64(spans))
			return nil
		case errors.Is(err, errRefused):
			r.Refused.Add(int64(spans))
			return nil
		case !errors.Is(err, errNoAnswer) || ctx.Err() != nil || time.Since(began) >= retryFor:
			return err
		}
	}
}
