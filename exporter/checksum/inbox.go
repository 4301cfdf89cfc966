package checksum

import (
	"sync"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// inbox holds what the log has said of one channel, until the ledger gets it. It has a lock of its own, so that hashing never holds up the log.
type inbox struct {
	mu sync.Mutex
	// counts has those of the first reading, and rereadCounts those of the second.
	counts, rereadCounts []wire.Released
	wide, lost           []pcommon.TraceID
	repeated             []line.Bundle
}

// add reports whether a message had a count, or lines, for the channel.
func (in *inbox) add(channel uint64, m *wire.Message) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case m.Wide != nil && m.Wide.Channel == channel && m.Wide.Lost:
		in.lost = append(in.lost, m.Wide.IDs...)
	case m.Wide != nil && m.Wide.Channel == channel:
		in.wide = append(in.wide, m.Wide.IDs...)
	case m.Repeated != nil && m.Repeated.Channel == channel:
		in.repeated = append(in.repeated, line.ReadBundles(m.Repeated.Bundles)...)
		return true
	case m.Released == nil || m.Released.Channel != channel:
	case m.Released.Reread:
		in.rereadCounts = append(in.rereadCounts, *m.Released)
		return true
	default:
		in.counts = append(in.counts, *m.Released)
		return true
	}
	return false
}

// take empties one of an inbox's lists.
func take[T any](in *inbox, list *[]T) []T {
	in.mu.Lock()
	defer in.mu.Unlock()
	taken := *list
	*list = nil
	return taken
}
