package status

import (
	"slices"

	"github.com/tailbatch/tailbatch/internal/status"
)

// shownServices is how many the page lists before it sums the rest. JSON has them all.
const shownServices = 30

// fleet is what the nodes have reported.
type fleet struct {
	// Costs is the sum of the nodes'.
	Costs          status.Costs `json:"costs"`
	Nodes          []nodeReport `json:"nodes"`
	NoAnswer       []string     `json:"no_answer"`
	CannotTakePart []string     `json:"cannot_take_part"`
}

type nodeReport struct {
	Node string `json:"node"`
	Self bool   `json:"self"`
	status.Report
}

func fleetOf(roll status.FleetAnswers[status.Report]) *fleet {
	f := &fleet{NoAnswer: names(roll.Silent), CannotTakePart: names(roll.Unable)}
	for _, from := range roll.Answers {
		f.Nodes = append(f.Nodes, nodeReport{from.Node, from.Self, from.Answer})
	}
	f.Costs = f.costsOf(func(nodeReport) bool { return true })
	return f
}

func (f *fleet) costsOf(counts func(nodeReport) bool) (sum status.Costs) {
	for _, n := range f.Nodes {
		if counts(n) {
			sum = sum.Plus(n.Costs)
		}
	}
	return sum
}

// costTables is the costs of one node, or of the fleet if Node is empty.
type costTables struct {
	Node string
	status.Costs
	Rows []policyRow
}

// policyRow has no Policy for one that only an earlier config, or another node's, has.
type policyRow struct {
	status.PolicyCost
	Policy *status.Policy
}

// Costs are the fleet's, unless node has reported. This node's policies come first, in their order.
func (r report) Costs(node string) costTables {
	t := costTables{Costs: r.Fleet.Costs}
	if isIt := func(n nodeReport) bool { return n.Node == node }; node != "" && slices.ContainsFunc(r.Fleet.Nodes, isIt) {
		t = costTables{Node: node, Costs: r.Fleet.costsOf(isIt)}
	}
	t.Costs = t.Within(shownServices)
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
