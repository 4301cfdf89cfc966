package decide

import (
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// The fleet's demand is followed quickly. What a candidate brings is averaged
// over sizeSpans kept spans, which under a low cap takes longer.
const (
	demandMemory   = 500 * time.Millisecond
	sizeSpans      = 1000
	mostSizeMemory = 5 * time.Second
)

// keptCap holds the fleet to a rate of kept spans, by letting only a share of
// trace ids open a round. So it thins out the exchange as well, and since every
// node obeys whatever verdict is published, it cannot split a trace.
//
// The share is the cap over the demand, which is counted before the cap, so it
// returns to 1 as the demand falls. The demand is the candidates a second, times
// the kept spans that an admitted one brings. Each node whose own spans make a
// trace a candidate counts it, admitted or not, so the number of such nodes cancels out.
type keptCap struct {
	share float64
	// These sum the fleet's Loads, and decay.
	wanted, admitted, kept float64
	// refund is spans that this node counted as kept, in traces that then were not. It decays too.
	refund float64
	aged   time.Duration
	unsent wire.Load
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
	c.admitted += float64(load.Admitted)
	c.kept += float64(load.Kept)
}

// count adds this node's own load.
func (c *keptCap) count(load wire.Load) {
	c.add(load)
	c.unsent.Wanted += load.Wanted
	c.unsent.Admitted += load.Admitted
	c.unsent.Kept += load.Kept
}

// recount corrects how many spans of one trace count as kept.
func (c *keptCap) recount(before, now uint64) {
	if now < before {
		c.refund += float64(before - now)
		return
	}
	refunded := min(now-before, uint64(c.refund))
	c.refund -= float64(refunded)
	c.count(wire.Load{Kept: now - before - refunded})
}

func (c *keptCap) adjust(now time.Duration, limit float64) {
	if limit == 0 || now == c.aged {
		return
	}
	elapsed := (now - c.aged).Seconds()
	c.aged = now
	fade := math.Exp(-elapsed / demandMemory.Seconds())
	candidatesPerSecond := c.wanted * (1 - fade) / elapsed
	spansPerCandidate := (c.kept + 1) / (c.admitted + 1)
	c.share = limit / max(candidatesPerSecond*spansPerCandidate, limit)

	c.wanted *= fade
	fade = math.Exp(-elapsed / min(max(sizeSpans/limit, demandMemory.Seconds()), mostSizeMemory.Seconds()))
	c.admitted, c.kept = c.admitted*fade, c.kept*fade
	c.refund *= math.Exp(-elapsed / mostSizeMemory.Seconds())
}

// ask decides on a trace that this node's own spans have just made a candidate. One that the fleet knows of is always admitted.
func (c *keptCap) ask(id pcommon.TraceID, known bool) gate {
	if known || policy.Rank(id) < c.share {
		c.count(wire.Load{Wanted: 1, Admitted: 1})
		return admitted
	}
	c.count(wire.Load{Wanted: 1})
	return refused
}
