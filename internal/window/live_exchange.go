package window

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// outbox is the evidence that has not been written yet. A summary is read when
// it is written, so a trace is in it once however long the log is away.
type outbox[P any] struct {
	summaries []*trace[P]
	verdicts  []wire.TraceVerdict
	keys      []evidence.KeyCount
	counter   uint64
	lastSent  int64
}

// maxTickBytes keeps a message, with the most adaptive keys, under NATS's default payload limit.
const maxTickBytes = 768 << 10

func (l *Live[P]) share(t *trace[P]) {
	if !t.unsent && (t.local.Spans > 0 || t.linked) {
		t.unsent = true
		l.outbox.summaries = append(l.outbox.summaries, t)
	}
}

// announce queues a verdict. In a long outage the oldest go first: the peers
// have given up on their spans by then.
func (l *Live[P]) announce(v wire.TraceVerdict) {
	if len(l.outbox.verdicts) >= l.MaxBytes/8/verdictCost {
		l.outbox.verdicts = l.outbox.verdicts[1:]
		l.Stats.Ignored++
	} else {
		l.bytes += verdictCost
	}
	l.outbox.verdicts = append(l.outbox.verdicts, v)
}

// Messages returns what to publish now, if anything: the evidence since the
// last call, or a heartbeat. The caller fills in Channel. While the
// log is not taking messages, do not call it. The last call says leaving.
func (l *Live[P]) Messages(now time.Duration, leaving bool) []wire.Message {
	l.advance(int64(now))
	o := &l.outbox
	if len(o.summaries)+len(o.verdicts)+len(o.keys) == 0 && l.cap.unsent == (wire.Load{}) && !leaving && Plus(o.lastSent, int64(l.Heartbeat)) > l.now {
		return nil
	}
	var messages []wire.Message
	var tick *wire.Tick
	size := 0
	room := func(bytes int) {
		if size += bytes; tick == nil || size > maxTickBytes || len(tick.Summaries) == wire.MaxRecords || len(tick.Verdicts) == wire.MaxRecords {
			tick, size = &wire.Tick{Policies: l.hash, Node: l.Node}, bytes
			o.counter++
			messages = append(messages, wire.Message{Member: l.self, Counter: o.counter, Tick: tick})
			l.written.push(echo{number: o.counter, written: l.now})
		}
	}
	room(0)
	const mostPerRecord = 128
	for _, v := range o.verdicts {
		room(mostPerRecord + 3*len(v.Verdict.Policies) + 13*len(v.Verdict.Charges))
		tick.Verdicts = append(tick.Verdicts, v)
	}
	for _, t := range o.summaries {
		if t.unsent = false; t.nominated {
			room(mostPerRecord)
			tick.Summaries = append(tick.Summaries, wire.TraceSummary{Key: t.key, Summary: t.local, Linked: t.linked})
		}
	}
	tick.Seen, tick.Leaving = l.place, leaving
	tick.Keys, o.keys = o.keys, nil
	tick.Load, l.cap.unsent = l.cap.unsent, wire.Load{}
	l.bytes -= verdictCost * len(o.verdicts)
	o.summaries, o.verdicts, o.lastSent = nil, nil, l.now
	return messages
}

// Hear takes the log's next entry, which was age old when this node connected.
// msg is nil if the entry is unreadable, or for another processor.
func (l *Live[P]) Hear(now time.Duration, place wire.Place, age time.Duration, msg *wire.Message) {
	l.advance(int64(now))
	last := l.place
	l.place = place
	switch {
	case last.Epoch == 0:
		l.forgotten = place.Sequence > 1
	case place.Epoch != last.Epoch:
		l.echoes = queue[echo]{}
		l.republish()
	case place.Sequence > last.Sequence+1:
		l.Stats.Missed += int64(place.Sequence - last.Sequence - 1)
		l.doubtUntil = l.now
	}
	// Stored spans may have waited for any verdict that the log still has.
	stale := age > max(l.Remember, l.PeerTimeout)
	if msg == nil || msg.Member == ownClock || stale && !l.Journal || !l.hearFrom(msg, age) {
		return
	}
	if msg.Member == l.self && msg.Counter <= l.Counter {
		l.forgotten = false
	}
	readable := msg.Tick.Policies == l.hash
	if msg.Member != l.self && age == 0 {
		if l.cap.add(msg.Tick.Load); readable {
			l.rates.Hear(msg.Tick.Keys)
		}
	}
	for _, v := range msg.Tick.Verdicts {
		l.hearVerdict(msg.Member, v, readable, age > 0)
	}
	if stale {
		return
	}
	for _, s := range msg.Tick.Summaries {
		l.hearSummary(msg.Member, s, readable)
	}
}

// republish repeats what peers may have missed when the log was lost.
func (l *Live[P]) republish() {
	for t := range l.traces.all() {
		if t.dossier == nil {
			continue
		}
		if t.authored {
			l.announce(t.verdict)
		}
		if t.proposal != nil {
			l.announce(*t.proposal)
		}
		if t.nominated {
			l.share(t)
		}
	}
}
