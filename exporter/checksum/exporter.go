package checksum

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unsafe"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/ledger"
	"github.com/tailbatch/tailbatch/internal/job/linespan"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// checksum feeds the ledger with spans from the pipeline and counts from the log.
type checksum struct {
	config    *Config
	telemetry component.TelemetrySettings
	job       *job.Job
	stop      context.CancelFunc
	running   sync.WaitGroup

	begun   chan struct{} // closed once ledger is set
	changed chan struct{}
	mu      sync.Mutex
	channel uint64
	ledger  *ledger.Ledger
	// ballast is never touched. Without it the backend's heap is so small that
	// the garbage collector runs every few requests.
	ballast []byte
}

func newChecksum(config *Config, telemetry component.TelemetrySettings) *checksum {
	return &checksum{config: config, telemetry: telemetry, begun: make(chan struct{}), changed: make(chan struct{}, 1)}
}

func (e *checksum) start(ctx context.Context, host component.Host) error {
	if e.job = job.Find(host); e.job == nil {
		return job.ErrNoJob
	}
	send, err := e.destination(ctx, host)
	if err != nil {
		return err
	}
	if err := e.job.AddReporter(e); err != nil {
		return err
	}
	e.ballast = make([]byte, 16<<20)
	ctx, e.stop = context.WithCancel(e.job.Context())
	e.running.Go(func() {
		if err := e.report(ctx, send); err != nil {
			e.job.Fail(err)
		}
	})
	return nil
}

func (e *checksum) shutdown(context.Context) error {
	if e.stop != nil {
		e.stop()
	}
	e.running.Wait()
	return nil
}

// Begin implements job.Listener.
func (e *checksum) Begin(plan job.Plan) {
	var names []string
	for _, c := range plan.Channels {
		names = append(names, c.Name)
	}
	i := slices.Index(names, e.config.Processor)
	if e.config.Processor == "" && len(names) == 1 {
		i = 0
	}
	if len(names) == 0 {
		e.job.Fail(errors.New("the checksum exporter needs a tailbatch processor in the pipeline that reads the streams"))
		return
	}
	if i < 0 {
		e.job.Fail(fmt.Errorf("the checksum exporter's processor must name one of the job's tailbatch processors: %q", names))
		return
	}
	e.channel = wire.Hash(names[i])
	e.ledger = ledger.New(plan.Channels[i].Clock, plan.Streams, e.config.OnBreach == onBreachMark)
	close(e.begun)
}

// Hear implements job.Listener.
func (e *checksum) Hear(m *wire.Message) {
	if m.Released != nil && e.ledger != nil && m.Released.Channel == e.channel {
		e.mu.Lock()
		defer e.mu.Unlock()
		_ = e.settle(e.ledger.Announce(*m.Released)) // the job has the error
	}
}

func (e *checksum) consume(ctx context.Context, td ptrace.Traces) error {
	if td.SpanCount() == 0 {
		return nil
	}
	// Spans can overtake the log.
	select {
	case <-e.begun:
	case <-ctx.Done():
		return ctx.Err()
	case <-e.job.Context().Done():
		return consumererror.NewPermanent(context.Cause(e.job.Context()))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.settle(e.add(td)); err != nil {
		return consumererror.NewPermanent(err)
	}
	return nil
}

func (e *checksum) add(td ptrace.Traces) error {
	for _, rs := range td.ResourceSpans().All() {
		for _, ss := range rs.ScopeSpans().All() {
			for _, span := range ss.Spans().All() {
				if err := e.addSpan(span.Attributes()); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (e *checksum) addSpan(attrs pcommon.Map) error {
	stream, hasStream := attrs.Get(linespan.StreamKey)
	number, hasNumber := attrs.Get(linespan.LineKey)
	raw, hasRaw := attrs.Get(linespan.RawLineKey)
	bundle, bundled := attrs.Get(linespan.BundleKey)
	switch {
	case hasStream && bundled && bundle.Type() == pcommon.ValueTypeBytes:
		return linespan.Unbundle(bundle.Bytes().AsRaw(), func(number int64, text []byte) error {
			return e.ledger.Add(uint64(stream.Int()), number, text)
		})
	case !hasStream || !hasNumber:
		return errors.New("the checksum exporter got a span that no tailbatch processor of a job kept")
	case !hasRaw:
		return errors.New("the checksum exporter needs raw lines: set the tracefile receiver's attributes to raw_line, both or bundle")
	case raw.Type() == pcommon.ValueTypeBytes:
		return e.ledger.Add(uint64(stream.Int()), number.Int(), raw.Bytes().AsRaw())
	}
	// The ledger only reads the bytes, and pdata never reuses a string's memory.
	return e.ledger.Add(uint64(stream.Int()), number.Int(), unsafe.Slice(unsafe.StringData(raw.Str()), len(raw.Str())))
}

// settle follows a change to the ledger, which ended in err.
func (e *checksum) settle(err error) error {
	if err == nil {
		err = e.ledger.Settle()
	}
	if err != nil {
		e.job.Fail(err)
		return err
	}
	e.job.Progress.Hashed.Store(int64(e.ledger.Hashed()))
	select {
	case e.changed <- struct{}{}:
	default:
	}
	return nil
}

// report sends the report once the ledger is complete. The timeout can only fail the job.
func (e *checksum) report(ctx context.Context, send sender) error {
	for _, moment := range []<-chan struct{}{e.begun, e.job.AllRead()} {
		select {
		case <-moment:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	for !e.complete() {
		select {
		case <-e.changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(e.config.ArrivalTimeout):
			e.mu.Lock()
			defer e.mu.Unlock()
			return errors.Join(fmt.Errorf("kept spans did not reach the checksum exporter within arrival_timeout (%v)", e.config.ArrivalTimeout), e.ledger.Missing())
		}
	}
	e.mu.Lock()
	sums, counts := e.ledger.Report()
	e.mu.Unlock()
	if err := deliver(ctx, send, sums); err != nil {
		return fmt.Errorf("send the report: %w", err)
	}
	e.job.Reported(counts)
	return nil
}

func (e *checksum) complete() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.ledger.Complete()
}
