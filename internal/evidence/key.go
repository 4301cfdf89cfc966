package evidence

import (
	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// TraceKey names a trace in live work. Tenants never share a verdict.
type TraceKey struct {
	// Tenant is a hash of the metadata_keys and their values, or 0 with none.
	Tenant uint64
	ID     pcommon.TraceID
}

// Hash stands for the trace in a brief. Traces that share a hash are only nominated more often.
func (k TraceKey) Hash() uint32 { return uint32(xxh3.HashSeed(k.ID[:], k.Tenant)) }
