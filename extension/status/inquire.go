package status

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/tailbatch/tailbatch/internal/status"
)

// survey asks each source's fleet how it is doing, and judges that.
func survey(ctx context.Context, reports []report) []report {
	var asking sync.WaitGroup
	for i := range reports {
		r := &reports[i]
		asking.Go(func() {
			if source, ok := r.source.(status.FleetQuerier); ok {
				r.Fleet = fleetOf(source.Survey(ctx))
			} else if r.Live != nil {
				r.Fleet = new(fleet)
			}
			r.Problems = problems(*r)
		})
	}
	asking.Wait()
	return reports
}

// explain asks each fleet about a trace.
func (c *Config) explain(ctx context.Context, reports []report, id pastedID) ([]explanation, error) {
	reports = oneOfEachFleet(reports)
	found, errs := make([][]explanation, len(reports)), make([]error, len(reports))
	var asking sync.WaitGroup
	for i, r := range reports {
		source, ok := r.source.(status.FleetQuerier)
		if !ok {
			continue
		}
		asking.Go(func() {
			var roll status.FleetAnswers[status.Findings]
			roll, errs[i] = source.Explain(ctx, id.TraceID)
			if errs[i] == nil {
				found[i] = explain(roll)
			}
			for j := range found[i] {
				e := &found[i][j]
				e.Processor, e.TraceID = r.ID, id.String()
				if e.State.IsKept() {
					e.URL = c.linkTo(e.TraceID)
				}
				s := story{e, r.Snapshot}
				s.tell()
				s.say(id.note() != "", "%s", id.note())
			}
		})
	}
	asking.Wait()
	return append([]explanation{}, slices.Concat(found...)...), errors.Join(errs...)
}

// linkTo is empty without trace_url.
func (c *Config) linkTo(id string) string { return strings.ReplaceAll(c.TraceURL, idPlaceholder, id) }
