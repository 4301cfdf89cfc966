package core

import (
	"sort"

	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/spool"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// windowBatch is all that the window has of a batch's spans: where they lie. It is a decide.SpanHolder.
type windowBatch struct {
	core    *Core
	tenant  otlp.Tenant
	records []intake.Record
	cohort  *audit.SpanCohort
	// waiting counts its parts that have no verdict. It has cost in the account until there are none.
	waiting, cost int
	account       *memory.Account
}

func (b *windowBatch) recordOf(part decide.HeldPart) *intake.Record {
	return &b.records[sort.Search(len(b.records), func(i int) bool { return part.Index < b.records[i].End })]
}

// Keep implements decide.SpanHolder.
func (b *windowBatch) Keep(part decide.HeldPart, why decide.Outcome) {
	mark, markBytes := b.core.marker.keep(why, false)
	b.cohort.Keep(int(part.Spans), why.Cause)
	b.core.Spool.Outbox.Keep(b.tenant, spool.Part{Record: b.recordOf(part), ID: why.ID, Mark: mark, Spans: part.Spans, Cause: why.Cause}, int(part.Size), markBytes)
	b.endPart()
}

// Drop implements decide.SpanHolder.
func (b *windowBatch) Drop(part decide.HeldPart, why decide.Outcome) {
	b.cohort.Drop(int(part.Spans))
	b.drop(part, &why)
}

// waitingBatch lets a logBatch be taken for one.
func (b *windowBatch) waitingBatch() *windowBatch { return b }

func (b *windowBatch) drop(part decide.HeldPart, why *decide.Outcome) {
	if b.core.config.DryRun {
		b.core.Spool.OutboxOf(b.tenant.IsLogs()).Keep(b.tenant, spool.Part{Record: b.recordOf(part), ID: why.ID, Mark: markDropped, Spans: part.Spans, Cause: why.Cause, IsDropped: true}, int(part.Size), 0)
	} else {
		b.core.Spool.Drop(b.tenant, b.recordOf(part), int(part.Spans), why)
	}
	b.endPart()
}

func (b *windowBatch) endPart() {
	b.waiting--
	if b.waiting == 0 {
		b.account.Release(b.cost)
	}
}
