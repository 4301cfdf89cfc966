package window

import (
	"encoding/binary"
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// The fleet's demand is followed quickly, and the size of a kept trace slowly.
const (
	demandMemory = 500 * time.Millisecond
	sizeMemory   = 5 * time.Second
)

// keptCap holds the fleet to a rate of kept spans, by letting only a share of
// trace ids open a round. So it thins out the exchange as well, and since every
// node obeys whatever verdict is published, it cannot split a trace.
//
// The share is the cap over the demand, which is counted before the cap: there
// is no feedback to oscillate, and the share returns to 1 as the demand falls.
type keptCap struct {
	share float64
	// These sum the fleet's Loads, and decay.
	wanted, settled, kept float64
	aged                  int64
	unsent                wire.Load
}

// gate is where a trace stands with the cap.
type gate uint8

const (
	unasked gate = iota
	admitted
	refused
)

func (c *keptCap) add(load wire.Load) {
	c.wanted += float64(load.Wanted)
	c.settled += float64(load.Settled)
	c.kept += float64(load.Kept)
}

func (c *keptCap) adjust(now int64, limit float64) {
	if limit == 0 || now == c.aged {
		return
	}
	elapsed := time.Duration(now - c.aged).Seconds()
	c.aged = now
	fade := math.Exp(-elapsed / demandMemory.Seconds())
	tracesPerSecond := c.wanted * (1 - fade) / elapsed
	spansPerTrace := (c.kept + 1) / (c.settled + 1)
	c.share = limit / max(tracesPerSecond*spansPerTrace, limit)

	c.wanted *= fade
	fade = math.Exp(-elapsed / sizeMemory.Seconds())
	c.settled, c.kept = c.settled*fade, c.kept*fade
}

func (l *Live[P]) count(load wire.Load) {
	if l.MaxKeptRate == 0 {
		return
	}
	l.cap.add(load)
	l.cap.unsent.Wanted += load.Wanted
	l.cap.unsent.Settled += load.Settled
	l.cap.unsent.Kept += load.Kept
}

// admits reports whether this node may open a round on t. One that is open is always answered.
func (l *Live[P]) admits(t *trace[P]) bool {
	if l.MaxKeptRate == 0 || t.isOpen() {
		return true
	}
	if t.gate == unasked {
		l.count(wire.Load{Wanted: 1})
		if t.gate = admitted; capRank(t.key.ID) >= l.cap.share {
			t.gate = refused
			l.Stats.Capped++
		}
	}
	return t.gate == admitted
}

// capRank places an id in [0, 1), the same on every node, and apart from the
// order that probabilistic policies use. The mixing is SplitMix64's.
func capRank(id pcommon.TraceID) float64 {
	var x uint64
	for _, half := range [][]byte{id[:8], id[8:]} {
		x += binary.BigEndian.Uint64(half) + 0x9e3779b97f4a7c15
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		x ^= x >> 31
	}
	return float64(x>>11) / (1 << 53)
}
