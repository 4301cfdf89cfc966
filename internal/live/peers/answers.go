package peers

import (
	"slices"

	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// SortAnswers sorts members by whether they have answered. It does not list an earlier run of a node that has.
// Its order is the same on every node.
func SortAnswers[A any](all []Member, answerOf func(Member) (A, bool)) (sorted status.FleetAnswers[A]) {
	for _, node := range Nodes(all) {
		if answer, found := answerOf(node.Member); found {
			sorted.Answers = append(sorted.Answers, status.NodeAnswer[A]{Node: node.Node, Self: node.Self, Answer: answer})
		} else {
			sorted.Silent = append(sorted.Silent, node.Node)
		}
	}
	sorted.Silent = slices.Compact(sorted.Silent)
	return sorted
}

// Unpacked is for SortAnswers. An answer that cannot be read is none.
func Unpacked[A any](bodyOf func(member uint64) []byte) func(Member) (A, bool) {
	return func(m Member) (A, bool) {
		answer, err := wire.Unpack[A](bodyOf(m.ID))
		return answer, err == nil
	}
}
