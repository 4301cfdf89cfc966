package core

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/store"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// ParkedWindow is a window between two runs in one process.
type ParkedWindow struct {
	// Spans counts those that are lost if no run takes it. It is 0 if they are in storage.
	Spans int64

	was identity
	// records is nil if the window is in storage. bytes is the memory that it had.
	records *store.Memory
	bytes   int
	draws   decide.Draws
	history *EarlierAudit
}

// recordReader has what is yet to be read back.
type recordReader struct {
	// stored is the node's storage, and parked what a reload left in memory. Each is nil once it has been read.
	stored, parked *store.Store
	// reserved is the memory that is set aside for the parked records that are still unread.
	reserved int
	err      error
}

func newReader(n *Core, stored *store.Store, earlier *ParkedWindow) recordReader {
	r := recordReader{stored: stored, reserved: earlier.bytes}
	n.Account.Force(r.reserved)
	if earlier.records == nil {
		return r
	}
	parked, err := store.Open(context.Background(), earlier.records, math.MaxInt64)
	if err != nil {
		r.err = err
		return r
	}
	r.parked = parked
	return r
}

// ReadBack puts a few of an earlier run's records in the window, and reports whether it must be called again.
// One goroutine may call it beside the others, without the lock that guards the run. It takes that for each record.
func (r *Run) ReadBack(lock sync.Locker, now func() time.Duration) (more bool) {
	in := &r.reader
	switch {
	case in.parked != nil:
		if !r.readSome(in.parked, lock, now) {
			in.parked = nil
		}
	case in.stored != nil:
		if !r.readSome(in.stored, lock, now) {
			in.stored = nil
		}
	}
	lock.Lock()
	defer lock.Unlock()
	// What is in storage can wait there for the next start. Parked records have no other copy.
	if in.parked != nil || in.stored != nil && !r.isOutOfTime(now()) {
		return true
	}
	r.driver.Collect()
	r.endRestoring(now())
	return false
}

// readSome reports whether it found any record.
func (r *Run) readSome(from *store.Store, lock sync.Locker, now func() time.Duration) bool {
	ctx, in, account := context.Background(), &r.reader, r.Core.Account
	found, err := from.Recover(ctx)
	in.err = errors.Join(in.err, err)
	for _, f := range found {
		before := account.Used()
		record := r.Core.Handover.Read(ctx, f, from == in.stored)
		lock.Lock()
		r.Core.Handover.Restore(now(), record)
		lock.Unlock()
		if from == in.parked {
			grown := min(max(account.Used()-before, 0), in.reserved)
			_, _ = from.Swap(ctx, nil, []store.Key{f.Key}) // it is in memory
			in.reserved -= grown
			account.Release(grown)
		}
	}
	return len(found) > 0
}

func (r *Run) endRestoring(now time.Duration) {
	n, logger := r.Core, r.config.Logger
	n.Account.Release(r.reader.reserved)
	if r.reader.err != nil {
		logger.Error("Could not read back the whole window; the rest stays in storage for the next start", zap.Error(r.reader.err))
	}
	// A run that stops with records unread gives no verdict on the part that it has.
	if r.reader.stored == nil {
		n.Handover.End()
	}
	if spans := n.Stats().Inherited; spans > 0 {
		logger.Info("Took over the window of an earlier run", zap.Int64("spans", spans))
	}
	// Nobody should wait for the member that this node was.
	if was := r.replaced; was != nil && !n.Fleet.Alone {
		n.Publish(now, true, false, r.driver)
		r.driver.Publish(wire.Encode2(wire.Message{
			Member: was.member, Counter: was.counter + peers.CountersPerRun - 1,
			Tick: &wire.Tick{Channel: was.channel, Policies: was.policies, Node: was.node, Leaving: true, Features: wire.ReadsVersion2},
		}))
	}
	r.enter(Running, now)
}
