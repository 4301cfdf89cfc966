package spool

import (
	"slices"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// keeper is an outbox's export.Keeper.
type keeper struct{ box *Outbox }

func (k keeper) HasRoom() bool {
	return k.box.isDurable() && !slices.ContainsFunc(k.box.unfiled, func(p *parcel) bool { return p.home == inMemory })
}

// TakeBack leaves the spans outside the account until they are filed, as a request's may be.
func (k keeper) TakeBack(tenant otlp.Tenant, request export.Payload) {
	p := k.box.addSpans(tenant, request.OTLP)
	p.replaces, p.isReplacedOnDisk = request.Done, request.IsOnDisk
	p.setCost(0)
}

// Lost lets a later run know too.
func (k keeper) Lost(loss export.Loss) {
	o := k.box
	o.Observer.Lost(loss)
	for id, spans := range otlp.Runs(loss.IDs) {
		if loss.Certain && o.Journal != nil {
			o.note(journal.Fate{Key: evidence.TraceKey{Tenant: loss.Tenant, ID: id}, Spans: spans, Outcome: journal.Lost, Cause: evidence.NoPolicy, IsLogs: o.IsLogs})
		}
	}
}
