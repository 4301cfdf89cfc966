package status

import (
	"slices"

	"github.com/tailbatch/tailbatch/internal/status"
)

// shownServices is how many the page lists before it sums the rest. JSON has them all.
const shownServices = 30

// costTables is the costs of one node, or of the fleet if Node is empty.
type costTables struct {
	Node string
	status.Costs
	Rows []policyRow
	Logs status.Logs
}

// policyRow is one row of the table by policy. Policy is nil if only an earlier config, or another node's, has that name.
type policyRow struct {
	status.PolicyCost
	Policy *status.Policy
}

// Costs returns a node's costs, or the fleet's if no such node has reported. This node's policies come first, in their order.
func (r report) Costs(node string) costTables {
	t := costTables{Costs: r.Fleet.Costs}
	if node != "" && slices.ContainsFunc(r.Fleet.Nodes, func(n nodeReport) bool { return n.Node == node }) {
		t = costTables{Node: node, Costs: r.Fleet.costsOf(node)}
	}
	t.Costs = t.Within(shownServices)
	for _, n := range r.Fleet.Nodes {
		if t.Node == "" || n.Node == t.Node {
			t.Logs = t.Logs.Plus(n.Logs)
		}
	}
	for i, p := range r.Live.Policies {
		t.Rows = append(t.Rows, policyRow{t.Policy(p.Name), &r.Live.Policies[i]})
	}
	for _, p := range t.Policies {
		if p.Kept.Spans > 0 && !slices.ContainsFunc(t.Rows, func(row policyRow) bool { return row.Name == p.Name }) {
			t.Rows = append(t.Rows, policyRow{PolicyCost: p})
		}
	}
	return t
}

// LeftNodes names those that have stopped lately, and taken their counts along.
func (r report) LeftNodes() (names []string) {
	for _, m := range r.Live.Members {
		if m.Left {
			names = append(names, m.Node)
		}
	}
	return names
}
