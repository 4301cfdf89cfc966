package decide

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// What each entry costs in bytes, with its share of tables. A test holds these to the real heap.
const (
	batchCost    = 96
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
	recordCost   = 56
	reasonCost   = 640
)

// trace is one that has spans waiting here, or a round open. All others are only in memory.
type trace struct {
	key  evidence.TraceKey
	next *trace // in the table
	// local covers every span that this node has received.
	local evidence.Summary
	// first and last are the ends of its holds, and heldBytes is their sum.
	first, last *hold
	heldBytes   int
	round       *round
	// followed counts the links that this node has followed from it.
	followed uint16
	gate     gate
	// lost: this node dropped some of its spans. remembered: memory has a record of it.
	lost, remembered bool
	// called: its owner wants it nominated.
	called bool
	// ended: its root came long enough ago, so none of its spans waits any longer.
	ended bool
}

// hasSpans reports whether any came to this node.
func (t *trace) hasSpans() bool { return t.first != nil || t.local != evidence.Summary{} }

// readmit takes back the cap's refusal of a trace that the fleet has taken up after all, unless that has already cost spans.
func (t *trace) readmit() {
	if t.gate.isRefused() && !t.lost {
		t.gate = admitted
	}
}

// round is the fleet's talk about a candidate. It opens with a nomination or a proposed verdict, and
// closes with its first verdict in the log. Keep and Veto are final. After a Pass, a leaf that the
// Pass did not know of opens another round.
type round struct {
	// due is its place in one of the Decider's lists, which it joined at since.
	due   node[trace]
	since time.Duration
	// unsent is its place among those whose proposal, or else local summary, is yet to be published.
	unsent node[trace]

	// others merges the answers.
	others  evidence.Summary
	answers []answer
	// decider is the first nominator in the log, or 0.
	decider   uint64
	witnesses witnesses
	proposal  *wire.TraceVerdict
	// counted and observed are how much of the trace the cap and the adaptive policy know to be kept.
	counted  uint64
	observed policy.CountedSpans
	asked    policy.CountedDemand
	// number is that of its verdict.
	number uint16
	// silent: its keep is presumed, and nobody has said a word.
	silent bool
	// briefed: it began in silence, and the trace's owner is told of its spans, since a call would change their stamp.
	briefed bool
	// optional: its unsent summary is only a nomination or an answer, which a peer's may make needless.
	optional bool
	// lost: some node has dropped spans of it, and budgets or the adaptive policy have other candidates.
	// restored: it was opened for an earlier run's spans.
	lost, restored bool
	// spanless: no node is known to have a span yet.
	spanless bool
	// linked: a kept trace links here. thinned: it opened while the cap held.
	linked, thinned bool
	// passed: these policies keep nothing, and it stays open only for nodes with others.
	passed bool
	// strange: a node with other policies saw a leaf that these do not have.
	strange bool
}

// answer is what must be taken back when a member sends a newer summary.
type answer struct {
	member, spans, bytes uint64
	passed               uint32
	// foreign is nil if the member has our policies.
	foreign *policy.Translation
}

// hear takes a member's summary of all its spans so far. With no room for a new answer, its counts are
// only a lower bound. It reports whether it added one.
func (r *round) hear(member uint64, sum evidence.Summary, foreign *policy.Translation, room bool) (added bool) {
	i := slices.IndexFunc(r.answers, func(a answer) bool { return a.member == member })
	added = i < 0 && room
	if added {
		i, r.answers = len(r.answers), append(r.answers, answer{})
	}
	old := answer{spans: r.others.Spans, bytes: r.others.Bytes, passed: r.others.Passed}
	if i >= 0 {
		old = r.answers[i]
		r.answers[i] = answer{member, max(sum.Spans, old.spans), max(sum.Bytes, old.bytes), max(sum.Passed, old.passed), foreign}
	}
	sum.Spans, sum.Bytes, sum.Passed = sum.Spans-min(sum.Spans, old.spans), sum.Bytes-min(sum.Bytes, old.bytes), sum.Passed-min(sum.Passed, old.passed)
	r.others.Merge(sum)
	return added
}

// unasked has the questions that some node with spans did not ask. foreign says that one had other policies.
func (r *round) unasked() (leaves evidence.Conditions, foreign bool) {
	for _, a := range r.answers {
		if a.foreign != nil {
			leaves, foreign = leaves.Or(a.foreign.Unasked), true
		}
	}
	return leaves, foreign
}

// witnesses are the first nodes whose spans had evidence, in the log's order.
type witnesses [2]string

func (w *witnesses) add(node string) {
	if i := slices.Index(w[:], ""); i >= 0 && !slices.Contains(w[:], node) {
		w[i] = node
	}
}
