package peers

import (
	"sort"
	"time"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// LogProgress is how far this node has read the log, and where its own messages have landed in it.
// That turns a place that a peer says it has read into a time on this node's own clock.
type LogProgress struct {
	// Place is that of the last entry that was read. Its epoch is 0 until there is one.
	Place wire.Place
	// Missed counts the entries that the log discarded before this node read them.
	Missed int64

	// counter is that of our last message, and wrote is when we last gave our watermark.
	counter uint64
	wrote   time.Duration
	// onTheirWay has our messages by their counters, and echoes has those seen in this epoch by their sequences.
	onTheirWay, echoes []ownMessage
}

type ownMessage struct {
	number  uint64
	written time.Duration
}

// noteWritten says that our last message has our watermark.
func (l *LogProgress) noteWritten(now time.Duration) {
	l.wrote = now
	l.onTheirWay = append(l.onTheirWay, ownMessage{number: l.counter, written: now})
}

// noteEcho says that the last entry is our message with that counter. It returns when we wrote that, or Never if it has no watermark.
func (l *LogProgress) noteEcho(counter uint64) time.Duration {
	for len(l.onTheirWay) > 0 && l.onTheirWay[0].number <= counter {
		m := l.onTheirWay[0]
		l.onTheirWay = l.onTheirWay[1:]
		if m.number == counter {
			l.echoes = append(l.echoes, ownMessage{number: l.Place.Sequence, written: m.written})
			return m.written
		}
	}
	return Never
}

// writtenBy is when we wrote our last message that is not after a place in the log, or Never.
func (l *LogProgress) writtenBy(place wire.Place) time.Duration {
	n := sort.Search(len(l.echoes), func(i int) bool { return l.echoes[i].number > place.Sequence })
	if n == 0 || place.Epoch != l.Place.Epoch {
		return Never
	}
	return l.echoes[n-1].written
}

func (l *LogProgress) forget(before time.Duration) {
	for _, list := range []*[]ownMessage{&l.echoes, &l.onTheirWay} {
		for len(*list) > 0 && (*list)[0].written < before {
			*list = (*list)[1:]
		}
	}
}
