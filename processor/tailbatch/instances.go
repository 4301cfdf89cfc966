package tailbatch

import (
	"cmp"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// spansSeen is how many spans a pipeline may be behind another that gets the same ones.
const spansSeen = 1 << 17

var seed = maphash.MakeSeed()

// instances are the processors with one id. The Collector makes one for each pipeline that lists it, before it starts any.
type instances struct {
	config *Config
	all    []*tailbatch
	logs   []*logsProcessor
	// isStopped says that one of them is, so that any further one belongs to another run.
	isStopped atomic.Bool

	mu sync.Mutex
	// Both have the processor that first had each span, by the span's hash.
	newer, older map[uint64]*tailbatch
}

// countedElsewhere returns nil if p is the only instance. Otherwise each is a member of the same fleet,
// and the function reports whether another had a span before p, so that the fleet counts it once.
func (s *instances) countedElsewhere(p *tailbatch) func(pcommon.TraceID, pcommon.SpanID) bool {
	if len(s.all) == 1 {
		return nil
	}
	return func(trace pcommon.TraceID, span pcommon.SpanID) bool {
		hash := maphash.Comparable(seed, struct {
			pcommon.TraceID
			pcommon.SpanID
		}{trace, span})
		s.mu.Lock()
		defer s.mu.Unlock()
		if first := cmp.Or(s.newer[hash], s.older[hash]); first != nil {
			return first != p
		}
		if s.newer == nil || len(s.newer) == spansSeen {
			s.older = s.newer
			s.newer = map[uint64]*tailbatch{}
		}
		s.newer[hash] = p
		return false
	}
}
