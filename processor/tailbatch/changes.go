package tailbatch

import (
	"context"
	"errors"
	"fmt"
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

var _ status.FleetController = (*live)(nil)

func later(err error) error {
	if errors.Is(err, engine.ErrStopping) || errors.Is(err, engine.ErrCrowded) {
		return fmt.Errorf("%w: %w", status.ErrLater, err)
	}
	return err
}

// Recall implements status.FleetController.
func (c changer) Recall(ctx context.Context, id uint64, traces []pcommon.TraceID) (status.Recalled, error) {
	roll, err := c.changes.Recall(ctx, &wire.Recall{ID: id, Traces: traces})
	r := status.Recalled{Spans: make([]uint64, len(traces)), Earlier: make([]uint64, len(traces)), Silent: roll.Silent, Unable: roll.Unable}
	for _, from := range roll.Answers {
		for i := range traces {
			r.Spans[i], r.Earlier[i] = r.Spans[i]+from.Answer.Spans[i], r.Earlier[i]+from.Answer.Earlier[i]
		}
		r.Answered = append(r.Answered, from.Node)
		if from.Answer.Off {
			r.Off = append(r.Off, from.Node)
		}
	}
	return r, later(err)
}

// AddRule implements status.FleetController.
func (c changer) AddRule(id uint64, name string, length time.Duration, text []byte) error {
	if _, err := policy.ParseRule(text); err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	return later(c.changes.AddRule(wire.Rule{ID: id, Name: name, Node: c.node, Policy: text, Remaining: length}))
}

// EndRule implements status.FleetController.
func (c changer) EndRule(name string) (found bool, err error) {
	found, err = c.changes.EndRule(name)
	return found, later(err)
}
