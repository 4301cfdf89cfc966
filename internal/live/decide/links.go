package decide

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/memory"
)

// links has those that are not yet followed, of the few traces that have any.
type links struct {
	account *memory.Account
	most    int
	from    map[*trace][]pcommon.TraceID
}

// note remembers the first traces that t's spans link to, until t looks kept.
func (l *links) note(t *trace, targets []pcommon.TraceID) {
	for _, to := range targets {
		if noted := l.from[t]; len(noted) < l.most && !slices.Contains(noted, to) {
			l.account.Force(linkCost)
			l.from[t] = append(noted, to)
		}
	}
}

func (l *links) take(t *trace) []pcommon.TraceID {
	targets := l.from[t]
	if targets != nil {
		delete(l.from, t)
		l.account.Release(linkCost * len(targets))
	}
	return targets
}
