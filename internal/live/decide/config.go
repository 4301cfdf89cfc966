package decide

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Config sets up a Decider.
type Config struct {
	Policies *policy.Set
	// Wait is decision_wait, and TTL is verdict_ttl.
	Wait, TTL time.Duration
	// AfterRoot, if not zero, ends the wait that long after a trace's root span. It is for a node that has every span.
	AfterRoot time.Duration
	// AllSummaries has some node add up every trace's duration and size.
	AllSummaries bool
	// DryRun drops no span for its trace's size.
	DryRun bool
	// MaxLinks is how many linked traces one kept trace may keep.
	MaxLinks int
	// MaxKeptRate is the fleet's cap on kept spans a second. Zero is none.
	MaxKeptRate float64
	// Durable gathers, as ticks, what a run after a crash must know.
	Durable bool
	// Archive is nil unless dropped spans can be recalled.
	Archive  Archive
	Observer Observer
}

// These are what each entry costs in bytes, with its share of tables. A test holds them to the real heap.
const (
	arrivalCost  = 96
	holdCost     = 44
	traceCost    = 184
	roundCost    = 288
	answerCost   = 80
	proposalCost = 192
	briefCost    = 96
	spentCost    = 128
	linkCost     = 96
	matchCost    = 128
	rootCost     = 64
	askedCost    = 112
	recordCost   = 56
	reasonCost   = 640
)

// costs are those of a trace, and of its round. Where rounds are usual, each trace pays for one in advance,
// so that a full node can still answer for the spans that it holds.
func (c *Config) costs() (ofTrace, ofRound int) {
	if !c.Policies.Rules.DecidesPerSpan() || c.AllSummaries || c.MaxLinks > 0 {
		return traceCost + roundCost, 0
	}
	return traceCost, roundCost
}

// Cost is the most memory that Decider.Add takes for these parts.
func (c *Config) Cost(parts []Part) int {
	ofTrace, _ := c.costs()
	cost := arrivalCost + (holdCost+ofTrace)*len(parts)
	for i := range parts {
		cost += linkCost*len(parts[i].Links) + matchCost*len(parts[i].Matches)
		if c.AfterRoot > 0 && parts[i].HasRoot {
			cost += rootCost
		}
	}
	return cost
}

// echoPatience is how long a verdict waits to come back from the log, where an
// earlier one would overrule it, before this node acts on it alone.
const echoPatience = 400 * time.Millisecond

// environment is what surrounds the parts of a Decider: the settings, the time, the fleet, and where they count and store.
type environment struct {
	Config
	now     time.Duration
	fleet   *peers.Fleet
	owners  *peers.TraceOwners
	account *memory.Account
	stored  *storedTicks
	tallies *Tallies
	counts  status.Spans
}

// isPast reports whether all evidence within a window of a time is in.
func (e *environment) isPast(at time.Duration) bool { return e.fleet.Watermark() >= at+e.Wait }

// slack is how much later than this node another can be in deciding, and in being heard.
func (e *environment) slack() time.Duration {
	return 2*e.fleet.Heartbeat + e.fleet.Pace() + echoPatience
}

// isSilenceEnough reports whether every member would object to a keep that is presumed.
func (e *environment) isSilenceEnough() bool { return e.fleet.Has(wire.Presumes) && !e.fleet.Mixed() }

// isVetoed reports whether a drop matches some spans of a trace, whatever its others are.
func (e *environment) isVetoed(id pcommon.TraceID, sum evidence.Summary) bool {
	return e.Policies.Rules.DecideEarly(id, sum).Kind == evidence.Veto
}
