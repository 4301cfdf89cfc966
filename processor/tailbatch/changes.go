package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// changer adapts an engine's Changes to the status page.
type changer struct {
	changes engine.Changes
	node    string
}

var _ status.Changer = (*live)(nil)

func later(err error) error {
	if errors.Is(err, engine.ErrStopping) || errors.Is(err, engine.ErrCrowded) {
		return fmt.Errorf("%w: %w", status.ErrLater, err)
	}
	return err
}

// Recall implements status.Changer. An earlier run of a node that has answered is not listed.
func (c changer) Recall(ctx context.Context, id uint64, traces []pcommon.TraceID) (status.Recalled, error) {
	fleet, err := c.changes.Recall(ctx, &wire.Recall{ID: id, Traces: traces})
	r := status.Recalled{Spans: make([]uint64, len(traces)), Earlier: make([]uint64, len(traces))}
	for _, m := range fleet.Members {
		switch a := fleet.Answers[m.ID]; {
		case a != nil && len(a.Spans) == len(traces):
			for i := range traces {
				r.Spans[i], r.Earlier[i] = r.Spans[i]+a.Spans[i], r.Earlier[i]+a.Earlier[i]
			}
			if r.Answered = append(r.Answered, m.Node); a.Off {
				r.Off = append(r.Off, m.Node)
			}
		case m.Features&wire.TakesChanges == 0 && !m.Left:
			r.Unable = append(r.Unable, m.Node)
		default:
			r.Silent = append(r.Silent, m.Node)
		}
	}
	r.Unable = slices.DeleteFunc(r.Unable, func(node string) bool { return slices.Contains(r.Answered, node) })
	r.Silent = slices.DeleteFunc(r.Silent, func(node string) bool { return slices.Contains(r.Answered, node) || slices.Contains(r.Unable, node) })
	return r, later(err)
}

// AddRule implements status.Changer.
func (c changer) AddRule(id uint64, name string, length time.Duration, text []byte) error {
	if _, err := policy.ParseRule(text); err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	return later(c.changes.AddRule(wire.Rule{ID: id, Name: name, Node: c.node, Policy: text, Remaining: length}))
}

// EndRule implements status.Changer.
func (c changer) EndRule(name string) (found bool, err error) {
	found, err = c.changes.EndRule(name)
	return found, later(err)
}
