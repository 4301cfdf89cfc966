package engine

import (
	"context"
	"errors"

	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// These are why a change was not made. Either passes.
var (
	ErrStopping = errors.New("this node is stopping or reloading; try again, or on another node")
	ErrCrowded  = errors.New("too many requests to the fleet are under way on this node; try again")
)

// Changes is what operators can ask of a node, and through it of the fleet. It is safe for concurrent use, even once the engine has stopped.
type Changes struct{ engine *Engine }

// do runs a change with the lock held.
func (c Changes) do(change func() error) error {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.run.IsMember() {
		return ErrStopping
	}
	defer e.noteStats()
	return change()
}

// Recall returns once every member that can has answered, or after peers.Patience.
func (c Changes) Recall(ctx context.Context, request *wire.Recall) (status.FleetAnswers[*wire.Answer], error) {
	answers, all, err := ask(ctx, c.engine, c.engine.core.Recall.Requests, request, peers.AnswerPatience, func(m peers.Member) bool {
		return (m.Waited || m.Self) && m.Features&wire.TakesChanges != 0
	})
	return peers.SortAnswers(all, wire.TakesChanges, func(m peers.Member) (*wire.Answer, bool) {
		a := answers[m.ID]
		return a, a != nil && len(a.Spans) == len(request.Traces)
	}), err
}

// AddRule replaces any rule with the same name.
func (c Changes) AddRule(r wire.Rule) error {
	return c.do(func() error { return c.engine.core.Rules.Add(c.engine.now(), r) })
}

// EndRule reports whether there was one with that name.
func (c Changes) EndRule(name string) (found bool, err error) {
	err = c.do(func() error {
		found = c.engine.core.Rules.End(c.engine.now(), name)
		return nil
	})
	return found, err
}
