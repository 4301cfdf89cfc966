package decide

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// phase is how far a round has got. A round goes through the phases in this order, and may skip any.
type phase uint8

const (
	// presumed is a keep that holds unless a node objects. Nobody has said a word.
	presumed phase = iota
	// awaitingSpans was opened for a link or a peer, before any node was known to have a span.
	awaitingSpans
	// nominated has a window in which peers answer.
	nominated
	// passed keeps nothing under these policies, and stays open only for nodes with others.
	passed
	// proposed has this node's verdict on its way through the log, where an earlier one would overrule it.
	proposed
)

// message is what a node has yet to publish in a round: its proposal if it has one, and otherwise its summary.
type message uint8

const (
	noMessage message = iota
	// optionalMessage is only a nomination or an answer, which a peer's may make needless.
	optionalMessage
	requiredMessage
)

// round is the fleet's talk about a candidate. It opens with a nomination or a proposed verdict, and
// closes with its first verdict in the log. Keep and Veto are final. After a Pass, a condition that the
// Pass did not know of opens another round.
type round struct {
	// due is its place in one of the lists of rounds, which it joined at since.
	due   listNode[trace]
	since time.Duration
	// outbox is its place among the rounds that have an unsent message.
	outbox listNode[trace]

	answers answers
	// decider is the first nominator in the log, or 0.
	decider   uint64
	witnesses witnesses
	proposal  *decision
	quotas    quotaUse
	// number is that of its verdict.
	number uint16
	phase  phase
	unsent message
	// briefed says that it has paid for briefs, which a presumed keep needs if a call would change its stamp.
	briefed bool
	// linked says that a kept trace links here.
	linked bool
}

// answers is what peers have told of their spans of a candidate.
type answers struct {
	merged   evidence.Summary
	byMember []answer
}

// answer is what must be taken back when a member sends a newer summary.
type answer struct {
	member, spans, bytes uint64
	passed               uint32
	// metUnknown says that the member's spans met a condition which only its own policies have.
	metUnknown bool
	// foreign is nil if the member has our policies.
	foreign *policy.Translation
}

// hear takes a member's summary of all its spans so far, and reports whether it had room for that. If not, the counts are only a lower bound.
func (as *answers) hear(from answer, sum evidence.Summary, account *memory.Account) bool {
	i := slices.IndexFunc(as.byMember, func(a answer) bool { return a.member == from.member })
	if i < 0 && account.Spare(answerCost) {
		account.Force(answerCost)
		i = len(as.byMember)
		as.byMember = append(as.byMember, answer{})
	}
	old := answer{spans: as.merged.Spans, bytes: as.merged.Bytes, passed: as.merged.Passed}
	if i >= 0 {
		old = as.byMember[i]
		as.byMember[i] = answer{
			member: from.member, foreign: from.foreign, metUnknown: from.metUnknown || old.metUnknown,
			spans: max(sum.Spans, old.spans), bytes: max(sum.Bytes, old.bytes), passed: max(sum.Passed, old.passed),
		}
	}
	sum.Spans -= min(sum.Spans, old.spans)
	sum.Bytes -= min(sum.Bytes, old.bytes)
	sum.Passed -= min(sum.Passed, old.passed)
	as.merged.Merge(sum)
	return i >= 0
}

// unasked has the conditions that some node with spans did not look for. foreign says that one had other policies.
func (as *answers) unasked() (conditions evidence.ConditionSet, foreign bool) {
	for _, a := range as.byMember {
		if a.foreign != nil {
			conditions = conditions.Or(a.foreign.Unasked)
			foreign = true
		}
	}
	return conditions, foreign
}

func (as *answers) metUnknown() bool {
	return slices.ContainsFunc(as.byMember, func(a answer) bool { return a.metUnknown })
}

// witnesses are the first nodes whose spans had evidence, in the log's order.
type witnesses [2]string

func (w *witnesses) add(node string) {
	if i := slices.Index(w[:], ""); i >= 0 && !slices.Contains(w[:], node) {
		w[i] = node
	}
}
