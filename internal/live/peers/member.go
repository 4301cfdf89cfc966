package peers

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// Member is a node of the fleet, as this one sees it.
type Member struct {
	ID, Policies uint64
	Node         string
	Features     wire.Features
	// Lag is how far its watermark is behind. Silence is how long ago it was last heard, and Known how long ago first.
	Lag, Silence, Known time.Duration
	// Late says that it is silent, or behind, for longer than heartbeats and pauses can explain.
	Late bool
	// Waited says that the window waits for it, and Left that it said goodbye.
	Self, Waited, Left, SamePolicies bool
}

// IsTooOld reports whether it runs b7185a9, which cannot read what this node writes.
func (m Member) IsTooOld() bool { return m.IsPeer() && m.Features&wire.ReadsVersion2 == 0 }

// IsPeer reports whether it is another member, and is waited for.
func (m Member) IsPeer() bool { return m.Waited && !m.Self }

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

// Gone names the nodes that have left, or that are late, and so may have spans that no answer has.
func Gone(all []Member) (names []string) {
	for _, m := range Nodes(all) {
		if !m.Self && (m.Late || m.Left) {
			names = append(names, m.Node)
		}
	}
	return names
}
