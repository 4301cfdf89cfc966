package status

import (
	"context"
	"errors"
	"sync"

	"github.com/tailbatch/tailbatch/internal/status"
)

// fleetReport is what the nodes of one fleet have reported.
type fleetReport struct {
	// Costs is the sum of the nodes' costs.
	Costs    status.Costs `json:"costs"`
	Nodes    []nodeReport `json:"nodes"`
	NoAnswer []string     `json:"no_answer"`
	// CannotTakePart is always an empty list.
	CannotTakePart [0]string `json:"cannot_take_part"`
}

type nodeReport struct {
	Node string `json:"node"`
	Self bool   `json:"self"`
	status.Report
}

func newFleetReport(answers status.FleetAnswers[status.Report]) *fleetReport {
	f := &fleetReport{NoAnswer: nodeNames(answers.Silent)}
	for _, from := range answers.Answers {
		f.Nodes = append(f.Nodes, nodeReport{from.Node, from.Self, from.Answer})
	}
	f.Costs = f.costsOf("")
	return f
}

// costsOf adds up the costs of the nodes with a name, or of all if it is empty.
func (f *fleetReport) costsOf(node string) (sum status.Costs) {
	for _, n := range f.Nodes {
		if node == "" || n.Node == node {
			sum = sum.Plus(n.Costs)
		}
	}
	return sum
}

// withFleetHealth asks each source's fleet how it is doing, and returns the reports with their Fleet and Problems.
func withFleetHealth(ctx context.Context, reports []report) []report {
	reports, _ = inParallel(reports, func(r report) (report, error) {
		if r.source != nil {
			r.Fleet = newFleetReport(r.source.Survey(ctx))
		}
		r.Problems = problems(r)
		return r, nil
	})
	return reports
}

// inParallel asks several fleets at once, since each question waits a moment for nodes that may not answer.
func inParallel[Fleet, Answer any](fleets []Fleet, ask func(Fleet) (Answer, error)) ([]Answer, error) {
	answers, errs := make([]Answer, len(fleets)), make([]error, len(fleets))
	var asking sync.WaitGroup
	for i, fleet := range fleets {
		asking.Go(func() { answers[i], errs[i] = ask(fleet) })
	}
	asking.Wait()
	return answers, errors.Join(errs...)
}
