// Package recall keeps dropped spans on disk for a while, and brings them back.
//
// The Queue is the core's side. It never touches the disk, and has no goroutine or clock. The Archive is the disk's side.
// They share nothing but one Work at a time, so a disk that hangs holds up only whoever called Do.
package recall

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Archive is not safe for concurrent use.
//
// Invariant: the spans at a place are given out once. The place is claimed in memory from then until it is
// marked as exported on disk. If that mark cannot be written, the segment goes.
type Archive struct {
	segments segments
	policies uint64
	claimed  map[place]struct{}
	// sent have been exported from here, and yet storage has put them back in the window. They are not written again.
	sent map[restored]bool
	// last is the record that was read last, since neighbours are mostly wanted together.
	last struct {
		at   place
		head *head
		body body
	}
}

// NewArchive does not touch the disk. policies is the hash of those that are in force.
func NewArchive(disk Disk, limits Limits, policies uint64) *Archive {
	return &Archive{segments: segments{Limits: limits, disk: disk}, policies: policies, claimed: map[place]struct{}{}, sent: map[restored]bool{}}
}

type restored struct {
	origin uint64
	id     pcommon.TraceID
}

// place is one trace of one record.
type place struct {
	segment       int64
	record, trace uint32
}

type purpose uint8

const (
	// forVeto claims nothing. forKeep claims one tenant's spans, unless some were vetoed, and forRequest any.
	forVeto purpose = iota
	forKeep
	forRequest
	// forRestored voids the spans that have come back into the window from storage.
	forRestored
	// forLook only counts every tenant's.
	forLook
)

// lookup is a question about one trace, and its answer.
type lookup struct {
	purpose purpose
	key     evidence.TraceKey
	why     decide.Outcome
	lost    bool
	origin  uint64

	// fresh counts the spans that are now claimed, earlier those that were before, and withheld those that a veto holds back.
	fresh, earlier, withheld uint64
	// cause is the index of that drop.
	vetoed bool
	cause  uint16
	// holdings answer a look.
	holdings []Holding
}

// Holding is the spans that the disk has of one tenant's trace.
type Holding struct {
	Tenant uint64
	// Claimed are on their way to the backend.
	Available, Claimed, Exported int64
	// Cause is the index of the drop that matched some.
	Vetoed bool
	Cause  uint16
}

// claim is spans that are to be exported.
type claim struct {
	place
	// stateAt is where its mark goes, and bytes is the size of its record.
	stateAt, bytes int64
	tenantID       uint64
	spans          int
	why            decide.Outcome
}

// found is a claim's spans, which are missing if packed is nil.
type found struct {
	claim
	tenant otlp.Tenant
	packed []byte
	size   int
}

// Work is what the Queue wants done, and then what came of it.
type Work struct {
	now, gap int64
	exported []claim
	steps    []*step
	reads    []claim

	// opened is false if no lookup could be answered.
	opened bool
	claims []claim
	found  []found
	stats  DiskStats
}

// Do may take as long as the disk does.
func (a *Archive) Do(w *Work) {
	w.opened = a.segments.open(w.now)
	if w.opened {
		a.segments.expire(w.now, 0)
	}
	for _, c := range w.exported {
		a.setState(c, exported)
	}
	for _, s := range w.steps {
		if s.batch != nil {
			a.append(w.now, *s.batch)
		}
		for i := range s.lookups {
			if l := &s.lookups[i]; l.purpose == forLook {
				l.holdings = a.look(l.key.ID)
			} else {
				w.claims = append(w.claims, a.find(l)...)
			}
		}
	}
	slices.SortStableFunc(w.reads, func(a, b claim) int {
		return cmp.Or(cmp.Compare(a.segment, b.segment), cmp.Compare(a.record, b.record))
	})
	for _, c := range w.reads {
		w.found = append(w.found, a.read(c))
	}
	a.segments.saveGap(w.gap)
	a.last.head, a.last.body, w.stats = nil, body{}, a.segments.read()
}

func (a *Archive) append(now int64, b Batch) {
	if len(a.sent) > 0 {
		b.Dropped = slices.DeleteFunc(slices.Clone(b.Dropped), func(d Dropped) bool { return a.sent[restored{b.Origin, d.ID}] })
	}
	if len(b.Dropped) > 0 {
		a.segments.append(now, &b)
	}
}

// Close lets another Archive use the disk.
func (a *Archive) Close() error {
	a.segments.seal()
	return a.segments.disk.Close()
}

func (a *Archive) setState(c claim, state byte) {
	delete(a.claimed, c.place)
	s := a.segments.get(c.segment)
	a.last.head = nil
	if s == nil {
		return
	}
	if err := s.disk.WriteAt(s.name(), []byte{state}, c.stateAt); err != nil {
		a.segments.damage(s, err)
		a.segments.remove(s)
	}
}

// head returns nil if the record cannot be read.
func (a *Archive) head(s *segment, record uint32) *head {
	if at := (place{segment: s.number, record: record}); a.last.head == nil || a.last.at != at {
		h, err := s.head(int64(record))
		a.last.at, a.last.head, a.last.body = at, h, (body{})
		if err != nil {
			a.segments.damage(s, err)
		}
	}
	return a.last.head
}

// each calls visit with every place that has spans of an id, oldest first.
func (a *Archive) each(id pcommon.TraceID, visit func(*head, place)) {
	hash := hashOf(id)
	for _, s := range a.segments.all {
		records, err := s.find(hash)
		if err != nil {
			a.segments.damage(s, err)
		}
		if errors.Is(err, fs.ErrNotExist) {
			s.filter, s.spans = nil, 0
		}
		for _, record := range records {
			h := a.head(s, record)
			for i := 0; h != nil && i < len(h.traces); i++ {
				if h.traces[i].ID == id {
					visit(h, place{s.number, record, uint32(i)})
				}
			}
		}
	}
}

// cause is the index of the drop that vetoed a trace, if the policies are still the same.
func (a *Archive) cause(h *head, t *Dropped) uint16 {
	if h.policies != a.policies {
		return evidence.NoPolicy
	}
	return uint16(t.Veto - 1)
}

func (a *Archive) look(id pcommon.TraceID) (all []Holding) {
	a.each(id, func(h *head, at place) {
		i := slices.IndexFunc(all, func(held Holding) bool { return held.Tenant == h.tenant.ID })
		if h.states[at.trace] == void {
			return
		} else if i < 0 {
			i, all = len(all), append(all, Holding{Tenant: h.tenant.ID})
		}
		held, t := &all[i], &h.traces[at.trace]
		if t.Veto != 0 {
			held.Vetoed, held.Cause = true, a.cause(h, t)
		}
		if _, claimed := a.claimed[at]; claimed {
			held.Claimed += int64(t.Spans)
		} else if h.states[at.trace] == exported {
			held.Exported += int64(t.Spans)
		} else {
			held.Available += int64(t.Spans)
		}
	})
	return all
}

func (a *Archive) find(l *lookup) (claims []claim) {
	a.each(l.key.ID, func(h *head, at place) {
		t := &h.traces[at.trace]
		if l.purpose != forRequest && h.tenant.ID != l.key.Tenant || l.purpose == forRestored && h.origin != l.origin {
			return
		}
		if t.Veto != 0 {
			l.vetoed, l.cause = true, a.cause(h, t)
		}
		if _, claimed := a.claimed[at]; claimed || h.states[at.trace] == exported {
			l.earlier += uint64(t.Spans)
		} else if h.states[at.trace] == available {
			claims = append(claims, claim{place: at, stateAt: int64(at.record) + h.statesAt() + int64(at.trace), bytes: h.size(), tenantID: h.tenant.ID, spans: int(t.Spans), why: l.why})
			l.fresh += uint64(t.Spans)
		} else if h.states[at.trace] != void {
			a.segments.damage(a.segments.get(at.segment), errDamaged)
		}
	})
	switch {
	case l.purpose == forRestored:
		for _, c := range claims {
			a.setState(c, void)
		}
		if l.earlier > 0 {
			a.sent[restored{l.origin, l.key.ID}] = true
		}
		return nil
	case l.purpose == forVeto, l.vetoed && l.why.Rule != evidence.ByRequest:
		l.fresh, l.withheld = 0, l.fresh
		return nil
	}
	for _, c := range claims {
		a.claimed[c.place] = struct{}{}
	}
	return claims
}

// read gives up the claim of spans that are missing, since a later try may do better.
func (a *Archive) read(c claim) found {
	f, s := found{claim: c}, a.segments.get(c.segment)
	var h *head
	if s != nil {
		h = a.head(s, c.record)
	}
	if h != nil && a.last.body.otlp == nil {
		var err error
		if a.last.body, err = s.body(int64(c.record), h); err != nil {
			a.segments.damage(s, err)
		}
	}
	if otlp, spans := a.last.body.cut(c.trace); h != nil && spans == c.spans {
		f.tenant, f.packed, f.size = h.tenant, buffer.Compress(otlp), len(otlp)
	} else {
		delete(a.claimed, c.place)
	}
	return f
}
