package intake

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"go.opentelemetry.io/collector/consumer/consumererror"

	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/memory"
)

// These refusals pass, so a sender should try again.
var (
	ErrFull    error = temporaryError{errors.New("the sampling window is full (max_memory_mib); try again later")}
	ErrBacklog error = temporaryError{errors.New("this tenant's kept spans wait for the exporter, and fill its share of the journal, or of max_memory_mib; try again later")}
	ErrClosed  error = temporaryError{errors.New("the fleet's verdicts fill the sampling window (max_memory_mib); try again later")}
)

// ErrLogsFull stands in for those, for log records.
var ErrLogsFull error = temporaryError{errors.New("log records fill their share of max_memory_mib, or of the journal; try again later")}

// ErrTooLarge is a request that could never fit.
var ErrTooLarge = errors.New("the request is too large for max_memory_mib")

const (
	// batchCost is a batch's structs, here and in the core. recordCost allows for one that is held in memory.
	batchCost  = 256
	recordCost = int(unsafe.Sizeof(Record{}))
	heldCost   = 128
	partCost   = int(unsafe.Sizeof(decide.Part{}))
)

// Admitter admits requests. It is safe for concurrent use, and takes no lock.
type Admitter struct {
	Account *memory.Account
	Decide  *decide.Config
	// Journal is nil for a node that has only its memory.
	Journal   *journal.Appender
	IsForLogs bool

	// Spans and Bytes count what the lanes have taken. Unwritten counts those of the spans that the journal could not take.
	Spans, Bytes, Unwritten atomic.Int64
	// Closed refuses everything, and Backlogged some tenants.
	Closed     atomic.Bool
	Backlogged atomic.Pointer[map[uint64]bool]
}

// tablesCost is for parts, until the window has them.
func (a *Admitter) tablesCost(parts []decide.Part) int {
	if a.IsForLogs {
		return (decide.LogCost + partCost) * len(parts)
	}
	return a.Decide.Cost(parts) + partCost*len(parts)
}

// cost allows for bytes that do not compress, in whole pages.
func (a *Admitter) cost(r *Request) int {
	return len(r.OTLP)*3/2 + batchCost + r.Tenant.Bytes() + a.tablesCost(r.Parts) + recordCost + heldCost
}

// TooLarge is the final refusal of a request that could never fit.
func (a *Admitter) TooLarge(why string) error {
	return consumererror.NewPermanent(fmt.Errorf("%w (%d): %s", ErrTooLarge, a.Account.WholeLimit()>>20, why))
}

// Admit reserves all the memory that a request can come to need. It must then go to a Lane. inFlight is what it has reserved already.
func (a *Admitter) Admit(r *Request, inFlight int) error {
	cost := a.cost(r)
	switch backlogged := a.Backlogged.Load(); {
	case len(r.OTLP) > a.Account.Limit()/2 || cost+inFlight > a.Account.InputLimit():
		return a.TooLarge(fmt.Sprintf("it has %d bytes and %d traces", len(r.OTLP), len(r.Parts)))
	case a.Closed.Load():
		return ErrClosed
	case backlogged != nil && (*backlogged)[r.Tenant.ID]:
		return ErrBacklog
	case !a.Account.Reserve(cost):
		return ErrFull
	}
	r.reserved = cost
	return nil
}
