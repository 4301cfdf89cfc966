package window

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// noteLinks remembers the first MaxLinks traces that t's spans link to, until t looks kept.
func (l *Live[P]) noteLinks(t *trace[P], links []pcommon.TraceID) {
	for _, to := range links {
		if noted := l.unfollowed[t]; len(noted) < l.MaxLinks && !to.IsEmpty() && to != t.key.ID && !slices.Contains(noted, to) {
			l.unfollowed[t] = append(noted, to)
			l.bytes += linkCost
		}
	}
}

func (l *Live[P]) takeLinks(t *trace[P]) []pcommon.TraceID {
	links := l.unfollowed[t]
	delete(l.unfollowed, t)
	l.bytes -= linkCost * len(links)
	return links
}

// followLinks only nominates the linked traces, so a drop policy can still veto them.
func (l *Live[P]) followLinks(source *trace[P]) {
	for _, to := range l.takeLinks(source) {
		if l.openDossier(source); source.links >= l.MaxLinks {
			return
		}
		target := l.trace(wire.Key{Tenant: source.key.Tenant, ID: to})
		if !target.isFinal() && (target.dossier == nil || !target.linked) {
			source.links++
			l.nominate(target)
			target.linked = true
			l.share(target)
		}
	}
}
