package peers

import (
	"slices"

	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// SortAnswers sorts members by whether they have answered, which needs a feature. It does not list an earlier run of a node that has.
// Its order is the same on every node.
func SortAnswers[A any](all []Member, needs wire.Features, answerOf func(Member) (A, bool)) (roll status.FleetAnswers[A]) {
	for _, node := range Nodes(all) {
		switch answer, found := answerOf(node.Member); {
		case found:
			roll.Answers = append(roll.Answers, status.NodeAnswer[A]{Node: node.Node, Self: node.Self, Answer: answer})
		case node.Features&needs == 0 && !node.Left && node.ID != 0:
			roll.Unable = append(roll.Unable, node.Node)
		default:
			roll.Silent = append(roll.Silent, node.Node)
		}
	}
	roll.Silent, roll.Unable = slices.Compact(roll.Silent), slices.Compact(roll.Unable)
	return roll
}

// Unpacked is for SortAnswers. An answer that cannot be read is none.
func Unpacked[A any](bodyOf func(member uint64) []byte) func(Member) (A, bool) {
	return func(m Member) (A, bool) {
		answer, err := wire.Unpack[A](bodyOf(m.ID))
		return answer, err == nil
	}
}
