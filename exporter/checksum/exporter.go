package checksum

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/exporter/exporterhelper/xexporterhelper"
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

	// helper is the exporter that the pipeline has, which calls consume.
	helper consumer.Traces

	// begun is closed once channel and ledger are set, and rereading once the ledger takes the second reading.
	begun, rereading chan struct{}
	channel          wire.Channel
	// checked gets the channel's reporters, once the job knows its wide traces.
	checked chan job.Reporters
	changed job.Signal
	inbox   inbox

	mu     sync.Mutex
	ledger *ledger.Ledger
	// counts is the inbox's list for the reading that the ledger takes.
	counts *[]wire.Released
}

func newChecksum(config *Config, telemetry component.TelemetrySettings) *checksum {
	e := &checksum{
		config: config, telemetry: telemetry, begun: make(chan struct{}), rereading: make(chan struct{}), checked: make(chan job.Reporters, 1), changed: job.NewSignal(),
	}
	e.counts = &e.inbox.counts
	return e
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
	e.channel = plan.Channels[i]
	account := job.NewMemoryAccount(e.config.MaxMemoryMiB << 20)
	if e.config.MaxMemoryMiB == 0 {
		account = e.job.Components.Account(names[i], plan.Channels[i].MaxBytes)
	}
	e.ledger = ledger.New(plan.Channels[i].Clock, plan.Streams, e.config.OnBreach == onBreachMark, account)
	close(e.begun)
}

// Hear implements job.Listener.
func (e *checksum) Hear(m *wire.Message) {
	if e.ledger != nil && e.inbox.add(wire.Hash(e.channel.Name), m) {
		e.changed.Send()
	}
}

// Checked implements job.Listener.
func (e *checksum) Checked(reporters map[string]job.Reporters) {
	e.checked <- reporters[e.channel.Name]
}

// ConsumeBundles implements job.Reporter.
func (e *checksum) ConsumeBundles(ctx context.Context, bundles []line.Bundle, spans int) error {
	return e.helper.ConsumeTraces(context.WithValue(ctx, bundlesKey{}, request{bundles: bundles, count: spans}), ptrace.NewTraces())
}

// await is for spans, which can overtake the log.
func (e *checksum) await(ctx context.Context, closed <-chan struct{}) error {
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-e.job.Context().Done():
		return consumererror.NewPermanent(context.Cause(e.job.Context()))
	}
}

var errTooEarly = errors.New("a line of the second reading has come before the ledger takes them")

func (e *checksum) consume(ctx context.Context, attempt xexporterhelper.Request) error {
	r := attempt.(request)
	if r.count == 0 {
		return nil
	}
	// A reader whose spans have been taken can count on this member being in the log, and so being waited for.
	if err := cmp.Or(e.await(ctx, e.job.Joined()), e.await(ctx, e.begun)); err != nil {
		return err
	}
	err := e.add(r)
	if errors.Is(err, errTooEarly) {
		if err := e.await(ctx, e.rereading); err != nil {
			return err
		}
		err = e.add(r)
	}
	if err != nil {
		e.job.Fail(err)
		return consumererror.NewPermanent(err)
	}
	e.changed.Send()
	return nil
}

func (e *checksum) add(r request) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	isFirst := e.counts == &e.inbox.counts
	err := r.each(func(stream uint64, reread bool, number int64, text []byte) error {
		if reread && isFirst {
			return errTooEarly
		}
		return e.ledger.Add(stream, reread, number, text)
	})
	if err != nil {
		return err
	}
	return e.settle()
}

// settle enters what has come through the log, and hashes the traces that are whole.
func (e *checksum) settle() error {
	if e.counts == &e.inbox.rereadCounts {
		for _, bundle := range take(&e.inbox, &e.inbox.repeated) {
			if err := eachOfBundle(bundle, e.ledger.Add); err != nil {
				return err
			}
		}
	}
	for _, count := range take(&e.inbox, e.counts) {
		if err := e.ledger.Announce(count); err != nil {
			return err
		}
	}
	err := e.ledger.Settle()
	e.job.Progress.Hashed.Store(int64(e.ledger.Hashed()))
	return err
}

// withLedger calls use with the lock held.
func (e *checksum) withLedger(use func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	use()
}

// awaitReading settles the ledger until it has every line of a reading. The timeout can only fail the job.
func (e *checksum) awaitReading(ctx context.Context) (err error) {
	var late <-chan time.Time
	for timedOut := false; ; {
		var isComplete bool
		e.withLedger(func() {
			err = e.settle()
			isComplete = e.ledger.Complete()
			if timedOut && err == nil && !isComplete {
				err = errors.Join(fmt.Errorf("kept spans did not reach the checksum exporter within arrival_timeout (%v)", e.config.ArrivalTimeout), e.ledger.Missing())
			}
			if e.ledger.IsAnnounced() {
				late = time.After(e.config.ArrivalTimeout)
			}
		})
		if err != nil || isComplete {
			return err
		}
		select {
		case <-e.changed:
		case <-late:
			timedOut = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitAll takes the ledger through the first reading, and any second. With window::whole, only the second brings lines.
func (e *checksum) awaitAll(ctx context.Context) error {
	checked := &wire.Checked{Reports: e.channel.Name, Marks: e.config.OnBreach == onBreachMark}
	if e.channel.Clock.Whole {
		e.job.Checked(checked)
		return e.awaitReading(ctx)
	}
	if err := e.awaitReading(ctx); err != nil {
		return err
	}
	if !e.channel.Clock.Trust {
		e.withLedger(func() { e.job.PublishWide(wire.Wide{Channel: wire.Hash(e.channel.Name), IDs: e.ledger.Wide()}) })
	}
	e.job.Checked(checked)
	var reporters job.Reporters
	select {
	case reporters = <-e.checked:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	wide := take(&e.inbox, &e.inbox.wide)
	slices.SortFunc(wide, func(a, b pcommon.TraceID) int { return bytes.Compare(a[:], b[:]) })
	wide = slices.Compact(wide)
	e.job.Progress.CountWide(e.channel.Name, len(wide))
	switch {
	case len(wide) == 0:
		return nil
	case !reporters.Here:
		return errors.New("the checksum exporter joined too late for the traces that were read again; start it with the readers")
	}
	e.withLedger(func() {
		e.ledger.Reread(wide)
		e.counts = &e.inbox.rereadCounts
	})
	close(e.rereading)
	return e.awaitReading(ctx)
}

func (e *checksum) report(ctx context.Context, to destination) (err error) {
	if e.await(ctx, e.begun) != nil {
		return context.Cause(ctx)
	}
	if err := e.awaitAll(ctx); err != nil {
		return err
	}
	if e.await(ctx, e.job.AllRead()) != nil {
		return context.Cause(ctx)
	}
	var report []byte
	var counts wire.Report
	e.withLedger(func() {
		for _, id := range take(&e.inbox, &e.inbox.lost) {
			e.ledger.Lose(id)
		}
		report, counts, err = e.ledger.Report(to.copies)
	})
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	if err := to.send(ctx, report); err != nil {
		return fmt.Errorf("send the report: %w", err)
	}
	e.job.Notify(wire.Notice{Reported: &counts})
	return nil
}
