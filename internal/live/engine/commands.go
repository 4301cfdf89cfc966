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

// Commands are the changes that operators can ask of a node, and through it of the fleet.
// They are safe for concurrent use, even once the engine has stopped.
type Commands struct{ engine *Engine }

// Recall returns once every member has answered, or after peers.AnswerPatience.
func (c Commands) Recall(ctx context.Context, id uint64, traces []pcommon.TraceID) (status.FleetAnswers[*wire.Answer], error) {
	answers, all, err := ask(ctx, c.engine, c.engine.core.Recall.Requests, &wire.Recall{ID: id, Traces: traces}, peers.AnswerPatience, func(m peers.Member) bool {
		return m.Waited || m.Self
	})
	return peers.SortAnswers(all, func(m peers.Member) (*wire.Answer, bool) {
		a := answers[m.ID]
		return a, a != nil && len(a.Spans) == len(traces)
	}), err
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
