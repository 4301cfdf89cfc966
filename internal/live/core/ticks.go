package core

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// doubtNode is the node of a stored tick which says that the spans beside it waited for a member that was silent.
const doubtNode = "doubt"

// storedTicks writes what a run knows as ticks, and reads an earlier run's back. docs/contributing/formats.md describes them.
type storedTicks struct {
	core *Core
	// noted are yet to be taken.
	noted [][]byte
	// nextDoubt is the earliest that the journal is told again that the window is in doubt.
	nextDoubt time.Duration
}

// channel keeps a dry run's verdicts from the run after it, which would publish them.
func (s *storedTicks) channel() uint64 {
	if s.core.config.DryRun {
		return 1
	}
	return 0
}

func (s *storedTicks) encode(member, policies uint64, tick *wire.Tick) []byte {
	tick.Channel, tick.Policies = s.channel(), policies
	return wire.Encode(wire.Message{Member: member, Tick: tick})
}

// note does nothing without a journal.
func (s *storedTicks) note(tick *wire.Tick) {
	if s.core.config.Journal != nil {
		s.noted = append(s.noted, s.encode(0, s.core.Fleet.Policies, tick))
	}
}

// take returns what a run after a crash must know, and has not been told.
func (s *storedTicks) take() [][]byte {
	n, now := s.core, s.core.now
	n.Decider.Handover.TakeTicks(s.note)
	n.Rules.Store(now, false, func(rule wire.Changes) { s.note(&wire.Tick{Changes: rule}) })
	// That run may not wait for a member that is silent by now.
	if now >= s.nextDoubt && (n.Decider.Window.IsInDoubt() || n.Fleet.Met() && n.Fleet.Silent() && n.Decider.Window.Spans() > 0) {
		s.nextDoubt = now + n.config.Wait
		s.note(&wire.Tick{Node: doubtNode})
	}
	noted := s.noted
	s.noted = nil
	return noted
}

// all returns everything that the next run needs beside the spans.
func (s *storedTicks) all(now time.Duration) (ticks [][]byte) {
	n := s.core
	add := func(tick *wire.Tick) { ticks = append(ticks, s.encode(0, n.Fleet.Policies, tick)) }
	if n.Decider.Window.IsInDoubt() {
		add(&wire.Tick{Node: doubtNode})
	}
	n.Decider.Tallies.TakeByRule(n.Rules.Count)
	n.Rules.Store(now, true, func(rule wire.Changes) { add(&wire.Tick{Changes: rule}) })
	for _, peer := range n.Fleet.List() {
		if peer.IsPeer() {
			lag := wire.Place{Sequence: uint64(peer.Lag.Milliseconds())}
			ticks = append(ticks, s.encode(peer.ID, peer.Policies, &wire.Tick{Node: peer.Node, Features: peer.Features, Seen: lag}))
		}
	}
	for ids := range slices.Chunk(n.Decider.Recall.Asked(), wire.MaxRecallIDs) {
		add(&wire.Tick{Changes: wire.Changes{Recall: &wire.Recall{ID: wire.Hash(string(ids[0][:])) | 1, Traces: ids}}})
	}
	n.Decider.Handover.Save(add)
	return ticks
}

func decodeTick(data []byte) (wire.Message, error) {
	m, err := wire.Decode(data)
	if err == nil && m.Tick == nil {
		err = errors.New("it is no tick")
	}
	return m, err
}

func (s *storedTicks) restore(now time.Duration, m *wire.Message) {
	switch n, tick := s.core, m.Tick; {
	case tick.Channel != s.channel():
	case tick.Changes.Rule != nil:
		n.Rules.Restore(now, tick.Changes.Rule)
	case tick.Changes.Recall != nil:
		n.Recall.Requests.HearQuestion(now, tick.Changes.Recall, true)
	case m.Member == 0 && tick.Node == doubtNode:
		n.Decider.Window.RestoredInDoubt = true
	case m.Member == 0:
		n.Decider.Handover.Restore(now, tick)
	case !n.Fleet.Alone:
		n.Fleet.Expect(m.Member, tick, time.Duration(min(tick.Seen.Sequence, math.MaxInt32))*time.Millisecond)
	}
}
