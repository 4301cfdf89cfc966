package core

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"math"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// itemsAtOnce is how many one call of ReadBack takes.
	itemsAtOnce = 32
	// readPatience is how long a journal may give nothing back. One whose disk fails has failingPatience.
	readPatience, failingPatience = 30 * time.Second, 5 * time.Second
)

// restorer reads back what earlier runs left: first in memory, at a reload, and then in the journal. It belongs to whoever calls ReadBack.
type restorer struct {
	core    *Core
	scanner *intake.Scanner
	redraw  func(tenant uint64, part *decide.Part)

	parked []journal.Item
	// reserved is the memory that is set aside for the earlier run's window, so that new spans do not take it first. The run's lock guards it.
	reserved int
	// replay is nil without a journal.
	replay *journal.Replay
	next   func() (journal.Item, error, bool)
	stop   func()
}

func newRestorer(n *Core, replay *journal.Replay, earlier *ParkedWindow) *restorer {
	r := &restorer{core: n, replay: replay, parked: earlier.items, reserved: earlier.bytes, redraw: n.Decider.Handover.Resume(earlier.draws)}
	earlier.items = nil
	if earlier.was.member == 0 && replay != nil && replay.HasSegments() {
		r.reserved = n.Account.InputLimit() / 8 * 7 // how much they took is not known
	}
	n.Account.Force(r.reserved)
	n.Restoring = true
	return r
}

// read returns the next item, as a change to the core, or io.EOF. After any other error it tries again. It does the slow part, and needs no lock.
func (r *restorer) read() (func(now time.Duration), error) {
	if len(r.parked) > 0 {
		item := r.parked[0]
		r.parked[0], r.parked = journal.Item{}, r.parked[1:]
		return r.prepareReserved(&item), nil
	}
	if r.replay == nil {
		return nil, io.EOF
	}
	if r.next == nil {
		r.next, r.stop = iter.Pull2(r.replay.All())
	}
	item, err, more := r.next()
	if !more || err != nil {
		return nil, cmp.Or(err, io.EOF)
	}
	return r.prepareReserved(&item), nil
}

// prepareReserved is prepare, with the memory taken from what was set aside.
func (r *restorer) prepareReserved(item *journal.Item) func(now time.Duration) {
	before := r.core.Account.Used()
	restore := r.prepare(item)
	return func(now time.Duration) {
		restore(now)
		r.release(r.core.Account.Used() - before)
	}
}

func (r *restorer) release(bytes int) {
	bytes = min(max(bytes, 0), r.reserved)
	r.reserved -= bytes
	r.core.Account.Release(bytes)
}

// prepare judges spans afresh, since the policies may have changed, and asks for no room: they were acknowledged, and fitted before.
func (r *restorer) prepare(item *journal.Item) func(now time.Duration) {
	n := r.core
	if item.Tick != nil {
		m, err := decodeTick(item.Tick)
		if err != nil {
			return r.damaged(&n.inherited, err, 0)
		}
		return func(now time.Duration) { n.ticks.restore(now, &m) }
	}
	ctx := otlp.Tenant{Metadata: item.Metadata}.Context(context.Background())
	tenant := otlp.TenantOf(ctx, n.config.TenantKeys)
	inherited, outbox := &n.inherited, n.Spool.Outbox
	if tenant.IsLogs() || item.Owed.IsLogs {
		tenant, inherited, outbox = tenant.ForLogs(), &n.Logs.inherited, n.Spool.LogOutbox
	}
	if item.Owed.Number != 0 {
		return func(time.Duration) {
			inherited.add(int(item.Owed.Spans), true)
			outbox.AddFile(tenant, item.Owed)
		}
	}
	data, err := otlp.Decompress(nil, item.Packed)
	if err != nil {
		return r.damaged(inherited, err, item.Spans)
	}
	if item.IsKept {
		return func(time.Duration) {
			inherited.add(item.Spans, true)
			outbox.AddSpans(tenant, data)
		}
	}
	packed := len(item.Packed)
	if len(item.Settled) > 0 {
		whole := len(data)
		data = otlp.CutTraces(nil, data, func(id pcommon.TraceID) bool {
			_, isSettled := slices.BinarySearchFunc(item.Settled, id, func(a, b pcommon.TraceID) int { return bytes.Compare(a[:], b[:]) })
			return !isSettled
		})
		packed = int(int64(packed) * int64(len(data)) / int64(whole))
	}
	batch, origin := r.judge(ctx, data, item.At, packed)
	if batch == nil {
		return r.damaged(inherited, journal.ErrDamaged, item.Spans)
	}
	return func(now time.Duration) {
		inherited.add(batch.Spans, false)
		n.add(now, batch, origin)
	}
}

// judge returns nil if there is no span.
func (r *restorer) judge(ctx context.Context, data []byte, at journal.Position, packed int) (*intake.Batch, decide.Origin) {
	if usual := r.core.Scanner; r.scanner == nil {
		r.scanner = &intake.Scanner{Policies: usual.Policies.Uncounted(), MaxLinks: usual.MaxLinks, TenantKeys: usual.TenantKeys, Counted: usual.Counted, MaxWeight: math.MaxInt / 4}
	}
	request := r.scanner.ScanStored(ctx, data)
	defer r.scanner.Reuse(request)
	for i := 0; r.redraw != nil && !request.Tenant.IsLogs() && i < len(request.Parts); i++ {
		r.redraw(request.Tenant.ID, &request.Parts[i])
	}
	switch {
	case len(request.Parts) == 0:
		return nil, 0
	case at == journal.Position{}:
		return r.core.admitterOf(request.Tenant).StoreAcknowledged(request), decide.FromReload
	}
	return r.core.admitterOf(request.Tenant).Adopt(request, at, packed), decide.FromJournal
}

// damaged is for an item whose checksum was sound.
func (r *restorer) damaged(h *inheritance, err error, spans int) func(time.Duration) {
	return func(time.Duration) {
		h.add(spans, true)
		h.lost += int64(spans)
		h.damaged++
		r.core.config.Logger.Error("A record of the window cannot be read, and its spans are lost", zap.Error(err))
	}
}

// inheritance counts the spans that were read back, and those of them that had their verdict, or that are lost. damaged counts records.
type inheritance struct{ spans, kept, lost, damaged int64 }

func (h *inheritance) add(spans int, isKept bool) {
	h.spans += int64(spans)
	if isKept {
		h.kept += int64(spans)
	}
}

// ReadBack puts a few of an earlier run's records in the window. Call it until it reports that there are no more, and pause if it says to.
// One goroutine may call it beside the others, without the lock that guards the run. It takes that for each record.
func (r *Run) ReadBack(lock sync.Locker, now func() time.Duration) (more, pause bool) {
	lock.Lock()
	in := r.restorer
	// Each keep that is read back asks the journal for spans that were dropped. What is in the journal can wait there for the next start.
	pause = in != nil && r.Core.Spool.IsDurable() && r.Core.Spool.Recall.IsCrowded()
	if pause {
		r.readAt = now()
	}
	isLeft := in != nil && len(in.parked) == 0 && in.replay != nil && (r.state > Lingering || r.isOutOfTime(now()))
	lock.Unlock()
	if in == nil {
		return false, false
	}
	isRead := false
	for i := 0; i < itemsAtOnce && !pause && !isLeft && !isRead; i++ {
		restore, err := in.read()
		isRead = errors.Is(err, io.EOF)
		pause = err != nil
		lock.Lock()
		if err == nil && r.state <= Lingering {
			r.readAt = now()
			restore(r.readAt)
		}
		wasParked := !r.hasReadParked
		r.hasReadParked = len(in.parked) == 0
		lock.Unlock()
		if wasParked && len(in.parked) == 0 && in.replay != nil {
			break // only the next call needs the disk
		}
	}
	if !isRead && !isLeft {
		return true, pause
	}
	if in.stop != nil {
		in.stop()
	}
	lock.Lock()
	defer lock.Unlock()
	r.restorer = nil
	if r.state <= Lingering {
		r.driver.Collect()
		r.endReading(now(), in, isRead)
	}
	return false, false
}

func (r *Run) endReading(now time.Duration, in *restorer, isRead bool) {
	n, logger := r.Core, r.config.Logger
	in.release(in.reserved)
	if spans := n.inherited.spans; spans > 0 {
		logger.Info("Took over the window of an earlier run", zap.Int64("spans", spans))
	}
	if isRead && in.replay != nil {
		n.Spool.Tick(now)
		in.replay.End()
		n.hasReplayed = true
	}
	// A run that stops with records unread gives no verdict on the part that it has.
	n.Restoring = n.Restoring && !isRead
	r.endRestoring(now)
}

// watchReading keeps new spans, and a stop, from waiting for a disk that hangs. If it comes back,
// the earlier run's spans enter the window late, and may have missed their verdicts.
func (r *Run) watchReading(now time.Duration) {
	switch n := r.Core; {
	case r.state != Restoring || !r.hasReadParked || r.config.Journal == nil:
	case now-r.readAt > readPatience, now-r.readAt > failingPatience && !n.Spool.IsDurable():
		r.config.Logger.Warn("The journal does not give the earlier run's window back; going on without it until it does")
		n.Restoring, n.Decider.Window.RestoredInDoubt = false, true
		r.endRestoring(now)
	case r.isOutOfTime(now):
		r.endRestoring(now)
	}
}

// endRestoring may come before the journal has been read, if its disk hangs.
func (r *Run) endRestoring(now time.Duration) {
	if r.state != Restoring {
		return
	}
	if in := r.restorer; in != nil {
		in.release(in.reserved)
	}
	// Nobody should wait for the member that this node was.
	if was, n := r.replaced, r.Core; was != nil && !n.Fleet.Alone {
		n.Publish(now, true, false, r.driver)
		r.driver.Publish(wire.Encode2(wire.Message{
			Member: was.member, Counter: was.counter + peers.CountersPerRun - 1,
			Tick: &wire.Tick{Channel: was.channel, Policies: was.policies, Node: was.node, Leaving: true, Features: wire.ReadsVersion2},
		}))
	}
	r.enter(Running, now)
}
