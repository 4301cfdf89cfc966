package window

import (
	"hash/maphash"
	"maps"
	"time"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// What each entry costs in bytes, with its share of maps and queues.
const (
	batchCost       = 160
	holdCost        = 32
	traceCost       = 192
	dossierCost     = 480
	answerCost      = 96
	verdictCost     = 160
	linkCost        = 80
	fingerprintCost = 12
)

// liveMemory keeps the window and every table within MaxBytes. A quarter may
// go to remembered traces, a sixteenth to fingerprints, an eighth to the
// outbox, and a quarter to any one trace.
type liveMemory[P any] struct {
	bytes int
	// idle holds the traces that are only remembered, roughly oldest first.
	idle    queue[deadline[P]]
	dropped fingerprints
	// oversized is replaced, never changed, so callers may keep it.
	oversized map[wire.Key]struct{}
}

// Bytes is the memory in use.
func (l *Live[P]) Bytes() int { return l.bytes + fingerprintCost*l.dropped.len() }

// Traces is the size of the trace table.
func (l *Live[P]) Traces() int { return l.traces.size }

// Charge counts memory that the caller holds, or with a negative number no longer does.
func (l *Live[P]) Charge(bytes int) { l.bytes += bytes }

// Oversized lists the undecided traces that hold their whole share. The
// caller should leave their further spans out of payloads.
func (l *Live[P]) Oversized() map[wire.Key]struct{} { return l.oversized }

func (l *Live[P]) weigh(t *trace[P], bytes int) {
	was := t.heldBytes > l.MaxBytes/4
	t.heldBytes += bytes
	if is := t.heldBytes > l.MaxBytes/4; is != was {
		next := map[wire.Key]struct{}{t.key: {}}
		if maps.Copy(next, l.oversized); !is {
			delete(next, t.key)
		}
		l.oversized = next
	}
}

// retire forgets a trace that has nothing left to wait for, now or after Remember.
func (l *Live[P]) retire(t *trace[P]) {
	switch {
	case len(t.holds) > 0 || t.isOpen() || t.idle:
	case t.dossier == nil && t.local.Leaves.Empty():
		l.forget(t)
	default:
		// Its leaves may be needed to answer a late nomination, with a veto above all.
		t.idle = true
		l.idle.push(deadline[P]{trace: t, at: l.now})
	}
}

func (l *Live[P]) forget(t *trace[P]) {
	if !l.traces.remove(t) {
		return
	}
	if l.bytes -= traceCost; t.dossier != nil {
		l.bytes -= dossierCost
	}
	l.takeLinks(t)
	if t.lost {
		l.dropped.add(t.key)
	}
}

func (l *Live[P]) forgetOld() {
	crowded := func() bool { return len(l.idle.items) > l.MaxBytes/4/(traceCost+dossierCost) }
	for d := range l.idle.popWhile(func(d deadline[P]) bool { return crowded() || l.now-d.at >= int64(l.Remember) }) {
		t := d.trace
		switch t.idle = false; {
		case len(t.holds) > 0 || t.isOpen():
		case t.touched > d.at:
			t.idle = true
			l.idle.push(deadline[P]{trace: t, at: t.touched})
		default:
			l.forget(t)
		}
	}
	l.dropped.age(l.now, int64(l.Remember), l.MaxBytes/16/fingerprintCost)
}

// MakeRoom reports whether that many more bytes fit. To make them fit it lets go
// of the oldest batches: those that wait only for peers, since ingest must
// not, and with early set, any.
func (l *Live[P]) MakeRoom(now time.Duration, bytes int, early bool) bool {
	l.advance(int64(now))
	for l.Bytes()+bytes > l.MaxBytes {
		if !l.shedOldest(early) {
			return false
		}
	}
	return true
}

// Drain empties the window, on the evidence so far.
func (l *Live[P]) Drain(now time.Duration) {
	l.advance(int64(now))
	for more := true; more; {
		more = l.shedOldest(true)
	}
}

// shedOldest reports whether there was a batch that it could let go of.
func (l *Live[P]) shedOldest(early bool) bool {
	l.pinned.skipWhile(func(b *liveBatch[P]) bool { return b.spent })
	older := func(q *queue[*liveBatch[P]], age time.Duration) bool {
		return len(q.items) > 0 && l.now-q.items[0].arrived >= int64(age)
	}
	held := l.Stats.Held
	switch {
	case older(&l.pinned, 2*l.Wait): // its nominations are past their cuts too
		l.doubtUntil = max(l.doubtUntil, l.pinned.items[0].arrived)
		l.unpin(l.pinned.pop())
		return true
	case older(&l.fresh, l.Wait):
		if b := l.fresh.items[0]; !l.rule.passed(b.arrived) {
			l.doubtUntil = max(l.doubtUntil, b.arrived)
		}
		l.expire(l.fresh.pop())
		return true
	case early && len(l.pinned.items) > 0:
		l.unpin(l.pinned.pop())
	case early && len(l.fresh.items) > 0:
		l.expire(l.fresh.pop())
	default:
		return false
	}
	l.Stats.Early += held - l.Stats.Held
	return true
}

// unpin decides a batch's open traces now, and acts without waiting for the log.
func (l *Live[P]) unpin(b *liveBatch[P]) {
	for _, t := range b.traces {
		// A Pass can reopen, on a leaf that came after it was proposed.
		for t.isOpen() && len(t.holds) > 0 && t.holds[0].batch == b {
			if t.proposal == nil {
				l.decide(t)
			}
			l.apply(t, *t.proposal, l.self)
		}
	}
}

// fingerprints remembers, in a few bytes each, the traces that were dropped and
// forgotten. It serves only to count partial traces, so a rare collision is harmless.
type fingerprints struct {
	current, previous map[uint32]struct{}
	started           int64
}

var fingerprintSeed = maphash.MakeSeed()

func fingerprint(key wire.Key) uint32 { return uint32(maphash.Comparable(fingerprintSeed, key)) }

func (f *fingerprints) len() int { return len(f.current) + len(f.previous) }

func (f *fingerprints) add(key wire.Key) {
	if f.current == nil {
		f.current = map[uint32]struct{}{}
	}
	f.current[fingerprint(key)] = struct{}{}
}

func (f *fingerprints) has(key wire.Key) bool {
	_, inCurrent := f.current[fingerprint(key)]
	_, inPrevious := f.previous[fingerprint(key)]
	return inCurrent || inPrevious
}

func (f *fingerprints) age(now, remember int64, most int) {
	if now-f.started >= remember || len(f.current) > most/2 {
		f.previous, f.current, f.started = f.current, nil, now
	}
}
