package checksum

import (
	"cmp"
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
	"github.com/tailbatch/tailbatch/internal/job/line"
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
	changed job.Signal
	mu      sync.Mutex
	channel uint64
	ledger  *ledger.Ledger
	// counts are those that the ledger has yet to get. They have their own lock, so that hashing never holds up the log.
	countsMu sync.Mutex
	counts   []wire.Released
	// ballast is never touched. Without it the backend's heap is so small that
	// the garbage collector runs every few requests.
	ballast []byte
}

func newChecksum(config *Config, telemetry component.TelemetrySettings) *checksum {
	return &checksum{config: config, telemetry: telemetry, begun: make(chan struct{}), changed: job.NewSignal()}
}

func (e *checksum) start(ctx context.Context, host component.Host) error {
	e.job = job.Find(host)
	if e.job == nil {
		return job.ErrNoJob
	}
	to, err := newDestination(ctx, e.config, host, e.telemetry, &e.job.Port)
	if err != nil {
		return err
	}
	if err := e.job.Components.AddReporter(e); err != nil {
		return err
	}
	e.ballast = make([]byte, 16<<20)
	ctx, e.stop = context.WithCancel(e.job.Context())
	e.running.Go(func() { e.job.Fail(e.report(ctx, to)) })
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
	account := job.NewMemoryAccount(e.config.MaxMemoryMiB << 20)
	if e.config.MaxMemoryMiB == 0 {
		account = e.job.Components.Account(names[i], plan.Channels[i].MaxBytes)
	}
	e.ledger = ledger.New(plan.Channels[i].Clock, plan.Streams, e.config.OnBreach == onBreachMark, account)
	close(e.begun)
}

// Hear implements job.Listener.
func (e *checksum) Hear(m *wire.Message) {
	if m.Released != nil && e.ledger != nil && m.Released.Channel == e.channel {
		e.countsMu.Lock()
		defer e.countsMu.Unlock()
		e.counts = append(e.counts, *m.Released)
		e.changed.Send()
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
	err := e.add(td)
	if err == nil {
		err = e.settle()
	}
	if err != nil {
		e.job.Fail(err)
		return consumererror.NewPermanent(err)
	}
	e.changed.Send()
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
	stream, hasStream := attrs.Get(line.StreamKey)
	number, hasNumber := attrs.Get(line.LineKey)
	raw, hasRaw := attrs.Get(line.RawLineKey)
	bundle, bundled := attrs.Get(line.BundleKey)
	switch {
	case hasStream && bundled && bundle.Type() == pcommon.ValueTypeBytes:
		return line.Unbundle(bundle.Bytes().AsRaw(), func(number int64, text []byte) error {
			return e.ledger.Add(uint64(stream.Int()), number, text)
		})
	case !hasStream || !hasNumber:
		return errors.New("the checksum exporter got a span that no tailbatch processor of a job kept")
	case !hasRaw:
		return errors.New("the checksum exporter needs raw lines: set the tracefile receiver's attributes to raw_line, both or bundle")
	case raw.Type() == pcommon.ValueTypeBytes:
		return e.ledger.Add(uint64(stream.Int()), number.Int(), raw.Bytes().AsRaw())
	}
	// The ledger only reads the bytes.
	return e.ledger.Add(uint64(stream.Int()), number.Int(), unsafe.Slice(unsafe.StringData(raw.Str()), len(raw.Str())))
}

// settle enters the counts that have come, and hashes the traces that are whole.
func (e *checksum) settle() error {
	e.countsMu.Lock()
	counts := e.counts
	e.counts = nil
	e.countsMu.Unlock()
	for _, count := range counts {
		if err := e.ledger.Announce(count); err != nil {
			return err
		}
	}
	err := e.ledger.Settle()
	e.job.Progress.Hashed.Store(int64(e.ledger.Hashed()))
	return err
}

// awaitAll settles the ledger until it is complete, and every stream is read. The timeout can only fail the job.
func (e *checksum) awaitAll(ctx context.Context) error {
	select {
	case <-e.begun:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	var late <-chan time.Time
	for allRead := e.job.AllRead(); ; {
		timedOut := false
		select {
		case <-e.changed:
		case <-allRead:
			allRead = nil
		case <-late:
			timedOut = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		e.mu.Lock()
		err := e.settle()
		done := e.ledger.Complete() && allRead == nil
		if timedOut && err == nil && !done {
			err = errors.Join(fmt.Errorf("kept spans did not reach the checksum exporter within arrival_timeout (%v)", e.config.ArrivalTimeout), e.ledger.Missing())
		}
		e.mu.Unlock()
		if err != nil || done {
			return err
		}
		if allRead == nil {
			late = time.After(e.config.ArrivalTimeout)
		}
	}
}

func (e *checksum) report(ctx context.Context, to destination) error {
	if err := e.awaitAll(ctx); err != nil {
		return err
	}
	e.mu.Lock()
	report, counts, err := e.ledger.Report(to.copies)
	e.mu.Unlock()
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	if err := to.send(ctx, report); err != nil {
		return fmt.Errorf("send the report: %w", err)
	}
	e.job.Notify(wire.Notice{Reported: &counts})
	return nil
}
