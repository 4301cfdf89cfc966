package engine

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// These are why a command or a query was not carried out. Both pass.
var (
	errStopping = fmt.Errorf("%w: this node is stopping or reloading; try again, or on another node", status.ErrLater)
	errCrowded  = fmt.Errorf("%w: too many requests to the fleet are under way on this node; try again", status.ErrLater)
)

// Commands are the changes that operators can ask of a node, and through it of the fleet. They implement status.FleetController.
// They are safe for concurrent use, even once the engine has stopped.
type Commands struct{ engine *Engine }

// Recall returns once every member that can has answered, or after peers.AnswerPatience.
func (c Commands) Recall(ctx context.Context, id uint64, traces []pcommon.TraceID) (status.Recalled, error) {
	answers, all, err := ask(ctx, c.engine, c.engine.core.Recall.Requests, &wire.Recall{ID: id, Traces: traces}, peers.AnswerPatience, func(m peers.Member) bool {
		return (m.Waited || m.Self) && m.Features&wire.TakesChanges != 0
	})
	fleet := peers.SortAnswers(all, wire.TakesChanges, func(m peers.Member) (*wire.Answer, bool) {
		a := answers[m.ID]
		return a, a != nil && len(a.Spans) == len(traces)
	})
	r := status.Recalled{Spans: make([]uint64, len(traces)), Earlier: make([]uint64, len(traces)), Silent: fleet.Silent, Unable: fleet.Unable}
	for _, from := range fleet.Answers {
		for i := range traces {
			r.Spans[i] += from.Answer.Spans[i]
			r.Earlier[i] += from.Answer.Earlier[i]
		}
		r.Answered = append(r.Answered, from.Node)
		if from.Answer.Off {
			r.Off = append(r.Off, from.Node)
		}
	}
	return r, err
}

// AddRule replaces any rule with the same name.
func (c Commands) AddRule(id uint64, name string, length time.Duration, text []byte) error {
	if _, err := policy.ParseRule(text); err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	e := c.engine
	return e.asMember(func() error {
		return e.core.Rules.Add(e.now(), wire.Rule{ID: id, Name: name, Node: e.config.Member.Node, Policy: text, Remaining: length})
	})
}

// EndRule reports whether there was one with that name.
func (c Commands) EndRule(name string) (found bool, err error) {
	e := c.engine
	err = e.asMember(func() error {
		found = e.core.Rules.End(e.now(), name)
		return nil
	})
	return found, err
}
