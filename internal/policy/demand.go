package policy

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

const (
	// demandMemory is the time constant over which demand is averaged, and in which a burst is used up.
	demandMemory = time.Second
	// Candidates are let through for this multiple of a rate, and for some spans a second more, so that chance does not leave it unspent.
	demandMargin = 1.3
	spareSpans   = 100
	bytesPerSpan = 500
	// leastShare bounds what one trace can stand for.
	leastShare = 1e-6
)

// BudgetMask has a bit for each of the first 64 rules that have a budget: limiters, and the sub-policies of composites, in order.
type BudgetMask uint64

// AllBudgets has every bit.
const AllBudgets = ^BudgetMask(0)

// Demand spares the fleet from discussing far more traces than a budget can pay for. With a limit of 500 spans a second,
// only the ids below a Rank are candidates, about 750 spans a second, and the budget chooses among those. Since the
// budget decides, it does not matter that nodes' ranks differ a little.
//
// Each node counts its own spans of the candidates, and divides that by the share of ids that it lets through. The sum
// over the fleet is the demand. A nil Demand lets every trace through. It is not safe for concurrent use.
type Demand struct {
	rules    *Rules
	lines    []ruleDemand
	adjusted time.Duration
	// thinned is when a share was last below 1.
	thinned time.Duration
}

type ruleDemand struct {
	*budgetedRule
	policy int
	// limit is what bounds the rule's keeps, and bucket is its own.
	limit  limit
	bucket bucketSpec
	// own is a composite's rule's own spans a second.
	own float64
	// share is that of the ids which are let through.
	share float64
	// recent is the fleet's decaying count, and unsent this node's part that peers have yet to hear.
	recent, unsent float64
	// burst models the room in the bucket. It runs a window ahead, since candidates are decided that much later.
	burst float64
}

func (l *ruleDemand) perSecond() float64 { return max(l.recent, 0) / demandMemory.Seconds() }

// NewDemand returns nil if s has no budget, or has one that must see every trace to run dry.
func (s *Set) NewDemand(now time.Duration) *Demand {
	for _, r := range s.Rules.all {
		if slices.ContainsFunc(r.limits, func(l limit) bool { return l.negate || l.fitLoses }) {
			return nil
		}
	}
	d := &Demand{rules: s.Rules, adjusted: now, thinned: math.MinInt64}
	buckets := s.NewLiveBudgets().buckets
	for i, p := range s.Rules.budgeted {
		shares, _ := s.budgets.sharesOf(&p)
		shares = append(shares, 0) // for a limiter
		for j := range p.rules {
			b := &p.rules[j]
			first := slices.Concat(b.rule.limits, b.shares)[0]
			bucket := buckets[first.budget].bucketSpec
			d.lines = append(d.lines, ruleDemand{budgetedRule: b, policy: i, limit: first, bucket: bucket, own: float64(shares[j]), share: 1, burst: demandMargin * float64(bucket.capacity)})
		}
	}
	d.lines = d.lines[:min(len(d.lines), evidence.MaxDemands)]
	if len(d.lines) == 0 {
		return nil
	}
	return d
}

// Rank places an id in [0, 1), the same on every node, and apart from the order that
// probabilistic policies use. Ids need not be random. The mixing is SplitMix64's.
func Rank(id pcommon.TraceID) float64 {
	var x uint64
	for _, half := range [][]byte{id[:8], id[8:]} {
		x += binary.BigEndian.Uint64(half) + 0x9e3779b97f4a7c15
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		x ^= x >> 31
	}
	return float64(x>>11) / (1 << 53)
}

// Excluded returns the rules that do not let a trace through.
func (d *Demand) Excluded(id pcommon.TraceID) BudgetMask {
	if d == nil {
		return 0
	}
	var rules BudgetMask
	for i, rank := 0, Rank(id); i < len(d.lines); i++ {
		if d.lines[i].share <= rank {
			rules |= 1 << i
		}
	}
	return rules
}

// asks returns the rules whose budgets would be asked for a trace, were no more spans to come.
func (d *Demand) asks(id pcommon.TraceID, sum evidence.Summary) (rules BudgetMask) {
	v := traceView{id: id, sum: sum, whole: true}
	if vetoed, floor := d.rules.testDrops(&v, nil); vetoed == yes || d.rules.keepUnbudgeted(&v, floor).Kind == evidence.Keep {
		return 0
	}
	taken := -1
	for i := range d.lines {
		if l := &d.lines[i]; l.policy != taken && l.rule.test(&v) == yes {
			if l.limit.cost.of(&sum) <= uint64(l.bucket.capacity) {
				rules |= 1 << i
			}
			if len(l.rule.limits) == 0 {
				taken = l.policy
			}
		}
	}
	return rules
}

// ThinnedSince reports whether some budget has had more than enough candidates since a time.
func (d *Demand) ThinnedSince(at time.Duration) bool { return d != nil && d.thinned > at }

// CountedDemand is how much of one trace a Demand has counted.
type CountedDemand struct {
	rules        BudgetMask
	spans, bytes uint32
}

func (a *CountedDemand) of(i int, cost measure) float64 {
	switch {
	case a.rules>>i&1 == 0:
		return 0
	case cost == spanCount:
		return float64(a.spans)
	}
	return float64(a.bytes)
}

// Count brings a candidate's count up to date: whole is all that is known of it, and local this node's spans.
// With quiet set, it only notes what has been counted before.
func (d *Demand) Count(id pcommon.TraceID, whole, local evidence.Summary, before *CountedDemand, quiet bool) {
	if d == nil {
		return
	}
	now := CountedDemand{rules: d.asks(id, whole), spans: uint32(min(local.Spans, math.MaxUint32)), bytes: uint32(min(local.Bytes, math.MaxUint32))}
	if quiet {
		*before = now
	}
	d.recount(id, before, now)
}

// Refund takes back the count of a candidate that will ask for no budget after all.
func (d *Demand) Refund(id pcommon.TraceID, before *CountedDemand) {
	if d != nil {
		d.recount(id, before, CountedDemand{})
	}
}

func (d *Demand) recount(id pcommon.TraceID, before *CountedDemand, now CountedDemand) {
	for i, rank := 0, Rank(id); i < len(d.lines); i++ {
		if l := &d.lines[i]; rank < l.share {
			more := (now.of(i, l.limit.cost) - before.of(i, l.limit.cost)) / l.share
			l.recent += more
			l.unsent += more
		}
	}
	*before = now
}

// TakeCounts returns this node's counts since the last call, or nil.
func (d *Demand) TakeCounts() (counts []int64) {
	for i := 0; d != nil && i < len(d.lines); i++ {
		if n := int64(d.lines[i].unsent); n != 0 {
			counts = append(append(counts, make([]int64, i-len(counts))...), n)
			d.lines[i].unsent -= float64(n)
		}
	}
	return counts
}

// AddPeerCounts adds a peer's counts, which are that old.
func (d *Demand) AddPeerCounts(counts []int64, age time.Duration) {
	for i := 0; d != nil && i < min(len(counts), len(d.lines)); i++ {
		d.lines[i].recent += float64(counts[i]) * math.Exp(-age.Seconds()/demandMemory.Seconds())
	}
}

// Adjust sets new shares.
func (d *Demand) Adjust(now time.Duration) {
	if d == nil || now <= d.adjusted {
		return
	}
	elapsed := (now - d.adjusted).Seconds()
	d.adjusted = now
	for i := range d.lines {
		l := &d.lines[i]
		demand, allowance := l.perSecond(), d.allowance(i)
		l.burst = min(max(l.burst+(allowance-l.share*demand)*elapsed, 0), demandMargin*float64(l.bucket.capacity))
		l.share = max(min((allowance+l.burst/demandMemory.Seconds())/demand, 1), leastShare)
		if l.share < 1 {
			d.thinned = now
		}
	}
	for i := range d.lines {
		d.lines[i].recent *= math.Exp(-elapsed / demandMemory.Seconds())
	}
}

// allowance is the candidates' cost a second that a rule should get.
func (d *Demand) allowance(index int) float64 {
	l := &d.lines[index]
	rate, spare := float64(l.bucket.perSecond), float64(spareSpans)
	if l.limit.cost == byteCount {
		spare *= bytesPerSpan
	}
	if len(l.rule.limits) == 0 {
		rate = max(rate-d.takenByOthers(index), l.own)
	}
	// An earlier rule may take its candidates first.
	for i := range d.lines[:index] {
		switch e := &d.lines[i]; {
		case e.policy == l.policy && len(e.rule.limits) == 0, e.policy != l.policy && !d.rules.firstMatch:
		case e.limit.cost != l.limit.cost:
			return math.MaxFloat32
		default:
			rate += min(float64(e.bucket.perSecond), e.perSecond())
		}
	}
	return demandMargin*rate + spare
}

// takenByOthers is what the other rules of a composite will surely take of its total before this one.
func (d *Demand) takenByOthers(index int) (spans float64) {
	for i := range d.lines {
		switch e := &d.lines[i]; {
		case i == index || e.policy != d.lines[index].policy || len(e.rule.limits) > 0:
		case i < index:
			spans += e.perSecond()
		default:
			spans += min(e.perSecond(), e.own)
		}
	}
	return spans
}
