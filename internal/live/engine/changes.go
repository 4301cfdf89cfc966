package engine

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/tailbatch/tailbatch/internal/live/members"
	"github.com/tailbatch/tailbatch/internal/live/recall"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// These are why a change was not made. Either passes.
var (
	ErrStopping = errors.New("this node is stopping or reloading; try again, or on another node")
	ErrCrowded  = errors.New("too many recalls are under way on this node; try again")
)

// Changes is what operators can ask of a node, and through it of the fleet. It is safe for concurrent use, even once the engine has stopped.
type Changes struct{ engine *Engine }

// do runs a change with the lock held.
func (c Changes) do(change func() error) error {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.left {
		return ErrStopping
	}
	defer e.noteStats()
	return change()
}

// Recalled is what the fleet has answered, by member id.
type Recalled struct {
	Answers map[uint64]*wire.Answer
	// Members are those that were known meanwhile.
	Members []members.Member
}

// Recall returns once every member that can has answered, or after recall.Patience.
func (c Changes) Recall(ctx context.Context, request *wire.Recall) (Recalled, error) {
	e := c.engine
	var answers map[uint64]*wire.Answer
	if err := c.do(func() (err error) {
		var ok bool
		if answers, ok = e.core.Recall.Requests.Open(e.now(), request); !ok {
			return ErrCrowded
		}
		e.serveRecalls()
		return nil
	}); err != nil {
		return Recalled{}, err
	}
	e.await(ctx, recall.Patience, func() bool {
		// Until it has met the fleet, a node does not know whom to wait for.
		return e.left || e.core.Fleet.Met() && !slices.ContainsFunc(e.core.Fleet.List(), func(m members.Member) bool {
			return (m.Waited || m.Self) && m.Features&wire.TakesChanges != 0 && answers[m.ID] == nil
		})
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.core.Recall.Requests.Close(request.ID)
	return Recalled{Answers: maps.Clone(answers), Members: e.core.Fleet.List()}, nil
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
