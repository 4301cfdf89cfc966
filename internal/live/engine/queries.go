package engine

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	explainPatience, surveyPatience = 2500 * time.Millisecond, 1500 * time.Millisecond
	// A report is good for a while, and longer in a large fleet, where every node reads every one.
	reportLasts, reportLastsPerMember = 6 * time.Second, 300 * time.Millisecond
)

var errStalled = errors.New("this node has stalled; ask another")

// Queries are what operators can find out from a node, and through it from the fleet. It is safe for concurrent use, even once the engine has stopped.
type Queries struct{ engine *Engine }

// isDue reports whether a member's answer is worth waiting for.
func isDue(m peers.Member) bool { return m.Self || m.Waited && !m.Late }

// Explain asks every member about a trace.
func (q Queries) Explain(ctx context.Context, id pcommon.TraceID) (found status.FleetAnswers[status.TraceFindings], err error) {
	e, question := q.engine, &wire.Question{ID: rand.Uint64() | 1, Trace: id}
	stats := e.Stats()
	if stats.Stalled {
		return found, errStalled
	}
	answers, all, err := ask(ctx, e, e.core.Explainer.Questions, question, explainPatience, func(m peers.Member) bool {
		return isDue(m) && (m.Self || stats.LogErr == nil)
	})
	found = peers.SortAnswers(all, peers.Unpacked[status.TraceFindings](func(member uint64) []byte { return answers[member] }))
	stats = e.Stats()
	found.Apart = stats.LogErr != nil || stats.MissingPeers > 0 || !stats.Met
	return found, err
}

// ask returns once each member that is due has answered, or after patience, with those that were known meanwhile.
func ask[Q, A any](ctx context.Context, e *Engine, questions *peers.Questions[Q, A], question Q, patience time.Duration, due func(peers.Member) bool) (map[uint64]A, []peers.Member, error) {
	var answers map[uint64]A
	if err := e.asMember(func() error {
		var ok bool
		answers, ok = questions.Open(e.now(), question)
		if !ok {
			return errCrowded
		}
		e.run.Serve(e.now)
		return nil
	}); err != nil {
		return nil, nil, err
	}
	e.await(ctx, patience, func() bool {
		// Until it has met the fleet, a node does not know whom to wait for.
		return !e.run.IsMember() || e.core.Fleet.Met() && !slices.ContainsFunc(e.core.Fleet.List(), func(m peers.Member) bool {
			_, answered := answers[m.ID]
			return !answered && due(m)
		})
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	questions.Close(question)
	return maps.Clone(answers), slices.Concat(e.core.Fleet.List(), e.core.Fleet.Lost()), nil
}

// Survey gathers the members' reports. While pages are open it seldom has to wait, and it never waits for the core.
func (q Queries) Survey(ctx context.Context) status.FleetAnswers[status.Report] {
	e, s := q.engine, q.engine.Stats()
	all := slices.DeleteFunc(slices.Clone(s.Members), func(m peers.Member) bool { return m.Left })
	reports, lasts := e.core.Reports, max(reportLasts, time.Duration(len(all))*reportLastsPerMember)
	hasAllSince := func(since time.Duration) bool {
		return !slices.ContainsFunc(all, func(m peers.Member) bool { return !m.Self && isDue(m) && reports.Since(m.ID, since) == nil })
	}
	since := e.now() - lasts
	if !hasAllSince(e.now()-lasts/3) && s.LogErr == nil {
		poll(ctx, surveyPatience, func() bool {
			reports.Call(e.now())
			return hasAllSince(since)
		})
	}
	ofPeer := peers.Unpacked[status.Report](func(member uint64) []byte { return reports.Since(member, since) })
	return peers.SortAnswers(all, func(m peers.Member) (status.Report, bool) {
		if m.Self {
			return e.Reporter.Report(s), true
		}
		return ofPeer(m)
	})
}
