package peers

import (
	"cmp"
	"slices"
)

// Node is a member, and its earlier runs. Without storage each run is a member of its own, with the same name.
type Node struct {
	Member
	// Restarted says that an earlier run, which said no goodbye, is still waited for.
	Restarted bool
}

// Nodes has one for each, by name. Members with one name that were heard at the same time stay apart.
func Nodes(all []Member) (nodes []Node) {
	all = slices.SortedFunc(slices.Values(all), func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Known, b.Known))
	})
	for _, m := range all {
		if n := len(nodes); n > 0 && nodes[n-1].Node == m.Node && !m.Self && (m.Left || m.Silence >= nodes[n-1].Known) {
			nodes[n-1].Restarted = nodes[n-1].Restarted || m.Waited
		} else {
			nodes = append(nodes, Node{Member: m})
		}
	}
	return nodes
}
