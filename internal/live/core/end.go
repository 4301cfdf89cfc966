package core

import (
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/status"
)

// ParkedWindow is what a run leaves in memory for the next one in its process.
type ParkedWindow struct {
	// Spans and Logs count those that are in no journal, and so are lost if no run takes them.
	Spans, Logs int64
	// Journal is still open, or nil. Whoever does not give it to the next run must close it.
	Journal *journal.Journal

	was identity
	// The window took bytes of the account, with the items and with what is in the journal.
	items   []journal.Item
	bytes   int
	draws   decide.Draws
	history *EarlierAudit
}

// EarlierAudit is what a run leaves for people to read after a reload.
type EarlierAudit struct {
	History *audit.History
	Recent  *status.Recent
	Traffic *traffic.Counter
}

// LostError is that of a stop which had nowhere to leave the spans that the pipeline did not take.
type LostError struct{ Spans, Logs int64 }

func (e LostError) Error() string {
	lost := fmt.Sprintf("%d kept spans", e.Spans)
	if e.Logs > 0 {
		lost += fmt.Sprintf(" and %d log records", e.Logs)
	}
	return lost + " are lost: the pipeline did not take them before shutdown, and no journal has them"
}

// End saves the window of a run that is Drained, and frees it. After a stop it closes the journal.
// After a reload it returns what the next run needs, and no error.
func (r *Run) End(now time.Duration) (*ParkedWindow, error) {
	n, disk := r.Core, r.config.Journal
	defer n.Free()
	r.enter(Ended, now)
	if disk == nil && !r.ending.reload {
		s := n.Stats()
		return nil, lostIfAny(s.Waiting(), s.Logs.Waiting())
	}
	left := &ParkedWindow{Journal: disk, items: r.unsavedSpans(), draws: n.Decider.Handover.Draws()}
	for i := range left.items {
		if item := &left.items[i]; (otlp.Tenant{Metadata: item.Metadata}).IsLogs() {
			left.Logs += int64(item.Spans)
		} else {
			left.Spans += int64(item.Spans)
		}
	}
	ticks := n.ticks.all(now)
	isSaved := disk != nil && r.save(ticks, new(n.Stats()).Waiting()-left.Spans)
	if !r.ending.reload {
		_ = disk.Close(savePatience / 4) // the process is about to end
		return nil, lostIfAny(left.Spans, left.Logs)
	}
	if !isSaved {
		items := make([]journal.Item, len(ticks))
		for i := range ticks {
			items[i].Tick = ticks[i]
		}
		left.items = append(items, left.items...)
	}
	left.bytes = n.Account.Used()
	left.was = identity{member: n.Fleet.ID, counter: n.Fleet.Counter, channel: r.config.Channel(), policies: n.Fleet.Policies, node: n.Fleet.Node}
	n.Decider.Traces.ForgetAll()
	n.Costs.Overlaps.Finish()
	left.history = &EarlierAudit{History: n.observer.history, Recent: n.Recent, Traffic: n.Traffic}
	return left, nil
}

func lostIfAny(spans, logs int64) error {
	if spans+logs > 0 {
		return LostError{spans, logs}
	}
	return nil
}

// save is told how many spans the journal has that are undecided or owed. It reports whether the disk took all the notes.
func (r *Run) save(ticks [][]byte, spans int64) bool {
	n, disk := r.Core, r.config.Journal
	if spans > 0 && !r.ending.reload {
		r.config.Logger.Info("Leaving spans in the journal, for the next start", zap.Int64("spans", spans))
	}
	// Kept spans that are still in their segments may have outlasted their verdicts in memory.
	_, areLeft := n.Spool.Outbox.Oldest()
	if _, areLogsLeft := n.Spool.LogOutbox.Oldest(); n.hasReplayed && !areLeft && !areLogsLeft {
		disk.Notes.ReplaceTicks(ticks)
	} else {
		disk.Notes.Post(ticks, new(journal.Fates))
	}
	n.Spool.End()
	err := disk.Save(savePatience)
	if err != nil && !r.ending.reload { // a journal that stays open still has them
		r.config.Logger.Warn("Could not bring the journal up to date, so the next start may send some spans again", zap.Error(err))
	}
	return err == nil
}

// unsavedSpans returns the spans that are only in memory, if the journal does not take them now.
func (r *Run) unsavedSpans() (items []journal.Item) {
	n := r.Core
	for _, record := range slices.Concat(n.Spool.Outbox.TakeUnfiled(r.ending.reload), n.Spool.LogOutbox.TakeUnfiled(r.ending.reload)) {
		items = append(items, journal.Item{Record: record, IsKept: true})
	}
	for _, record := range n.waitingInMemory() {
		if n.Spool.IsDurable() {
			if _, err := n.admitterOf(otlp.Tenant{Metadata: record.Metadata}).Journal.Append([]journal.Record{record}, nil); err == nil {
				continue
			}
		}
		items = append(items, journal.Item{Record: record})
	}
	return items
}

// waitingInMemory cuts the spans that have no verdict out of the records that are held, and frees each as it goes.
func (n *Core) waitingInMemory() (records []journal.Record) {
	var held []*intake.Held
	ids, of := map[*intake.Held]map[pcommon.TraceID]bool{}, map[*intake.Held]*journal.Record{}
	each := func(holder decide.SpanHolder, part decide.HeldPart, id pcommon.TraceID) {
		batch, hasSpans := holder.(interface{ waitingBatch() *windowBatch })
		if !hasSpans {
			return
		}
		b := batch.waitingBatch()
		h := b.recordOf(part).Held
		if h == nil {
			return
		}
		if of[h] == nil {
			held, of[h], ids[h] = append(held, h), &journal.Record{Metadata: b.tenant.Metadata}, map[pcommon.TraceID]bool{}
		}
		of[h].Spans += int(part.Spans)
		ids[h][id] = true
	}
	n.Decider.Window.Waiting(each)
	n.Decider.Logs.Waiting(each)
	for _, h := range held {
		_ = otlp.UseDecompressed(h.Packed.Items, func(data []byte) { // these bytes have never left memory
			of[h].Packed = otlp.Compress(otlp.CutTraces(nil, data, func(id pcommon.TraceID) bool { return ids[h][id] }))
		})
		h.Packed.Free()
		records = append(records, *of[h])
	}
	return records
}
