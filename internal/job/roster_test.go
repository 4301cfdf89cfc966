package job

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// The members of a contest. The roster under test is left's.
const (
	left = iota + 1
	right
	backend
)

// story writes a log, and tells it to a roster.
type story struct {
	*roster
	t        *testing.T
	now      time.Duration
	counters map[uint64]uint64
}

func newStory(t *testing.T, streams int) *story {
	config := Config{ID: "id", Streams: streams, JoinTimeout: time.Minute, PeerTimeout: 10 * time.Second}
	return &story{roster: newRoster(config, left), t: t, counters: map[uint64]uint64{}}
}

func (s *story) tell(member uint64, n wire.Notice) error {
	s.counters[member]++
	_, err := s.hear(&wire.Message{Member: member, Counter: s.counters[member], Notice: &n}, s.now)
	return err
}

func (s *story) say(member uint64, n wire.Notice) {
	s.t.Helper()
	require.NoError(s.t, s.tell(member, n))
}

func (s *story) join(members ...uint64) *story {
	s.t.Helper()
	for _, m := range members {
		node := map[uint64]string{left: "left", right: "right", backend: "backend"}[m]
		s.say(m, wire.Notice{Hello: &wire.Hello{Node: node, Streams: s.config.Streams, Hosts: m == backend, Reports: m == backend}})
	}
	return s
}

func claimOf(names ...string) wire.Notice {
	c := &wire.Claim{Channels: []wire.Channel{{Name: "tailbatch", Policies: 1, Clock: wire.Clock{Window: 5}}}}
	for _, name := range names {
		c.Streams = append(c.Streams, wire.Stream{ID: wire.Hash(name), Name: name})
	}
	return wire.Notice{Claim: c}
}

func reading(t *testing.T) *story {
	s := newStory(t, 2).join(backend, left, right)
	s.say(left, claimOf("a"))
	s.say(right, claimOf("b"))
	return s
}

func TestRosterIsDoneOnlyWhenAllHaveReadAndReported(t *testing.T) {
	s := newStory(t, 2)
	for i, step := range []struct {
		do   func()
		want [4]bool // joined, planned, allRead, done
	}{
		{func() { s.join(backend, right) }, [4]bool{}},
		{func() { s.say(right, claimOf("b")) }, [4]bool{}},
		{func() { s.say(right, wire.Notice{Finished: &wire.Read{Bytes: 1, Spans: 2, Skipped: 3}}) }, [4]bool{}},
		{func() { s.join(left) }, [4]bool{true}},
		{func() { s.say(left, claimOf("a")) }, [4]bool{true, true}},
		{func() { s.say(left, wire.Notice{Finished: &wire.Read{Bytes: 10, Spans: 20, Skipped: 30}}) }, [4]bool{true, true, true}},
		{func() { s.say(backend, wire.Notice{Reported: &wire.Report{Traces: 4}}) }, [4]bool{true, true, true, true}},
	} {
		step.do()
		require.Equal(t, step.want, [4]bool{s.joined(), s.planned(), s.allRead(), s.done()}, "step %d", i)
	}
	require.Equal(t, wire.Read{Bytes: 11, Spans: 22, Skipped: 33}, s.read)
	require.Equal(t, &wire.Report{Traces: 4}, s.report)
}

func TestRosterAloneTakesItsOwnStreams(t *testing.T) {
	s := newStory(t, 0).join(left)
	require.False(t, s.planned())
	s.say(left, claimOf("a", "b", "c"))
	require.True(t, s.planned())
	require.Len(t, s.plan.Streams, 3)
}

func TestRosterSkipsRepeatsAndNoticesLosses(t *testing.T) {
	s := reading(t)
	finished := wire.Message{Member: right, Counter: 3, Notice: &wire.Notice{Finished: &wire.Read{Spans: 5}}}
	for _, want := range []bool{true, false} {
		fresh, err := s.hear(&finished, 0)
		require.NoError(t, err)
		require.Equal(t, want, fresh)
	}
	require.EqualValues(t, 5, s.read.Spans)
	_, err := s.hear(&wire.Message{Member: right, Counter: 5, Evidence: &wire.Evidence{}}, 0)
	require.EqualError(t, err, `a message from member "right" was lost`)
}

func TestRosterRefuses(t *testing.T) {
	otherWindow := claimOf("b")
	otherWindow.Claim.Channels[0].Clock.Window++
	for want, c := range map[string]struct {
		from   uint64
		notice wire.Notice
	}{
		`stream "a" is claimed twice, by member "left" and by member "right"`: {right, claimOf("a")},
		`member "right" brings the job to 3 streams, but job::streams is 2`:   {right, claimOf("b", "c")},
		`members "left" and "right" differ in their tailbatch processors`:     {right, otherWindow},
		`member "odd" has job::streams 3, and this one 2`:                     {9, wire.Notice{Hello: &wire.Hello{Node: "odd", Streams: 3}}},
		`a message from outside the job`:                                      {9, wire.Notice{}},
		"member \"right\" failed: disk\ufffd[2J gone":                         {right, wire.Notice{Failed: "disk\x1b[2J gone"}},
	} {
		s := newStory(t, 2).join(left, right)
		s.say(left, claimOf("a"))
		require.ErrorContains(t, s.tell(c.from, c.notice), want)
	}
}

func TestRosterRefusesTheLogOfAnEarlierRun(t *testing.T) {
	s := newStory(t, 2).join(backend)
	require.ErrorContains(t, s.tell(backend, wire.Notice{Reported: &wire.Report{}}), "use a new job::id")
}

func TestRosterRefusesADamagedLog(t *testing.T) {
	require.ErrorContains(t, newStory(t, 2).advance(wire.Place{Epoch: 7, Sequence: 4}), "discarded entries 1 to 3")
	s := reading(t)
	require.NoError(t, s.advance(wire.Place{Epoch: 7, Sequence: 1}))
	require.ErrorContains(t, s.advance(wire.Place{Epoch: 7, Sequence: 3}), "discarded entries 2 to 2")
	require.ErrorContains(t, s.advance(wire.Place{Epoch: 8, Sequence: 4}), `the coordinator (in member "backend") restarted`)
}

func TestRosterTimeouts(t *testing.T) {
	refused := errors.New("connection refused")
	t.Run("no coordinator", func(t *testing.T) {
		s := newStory(t, 2)
		require.NoError(t, s.check(time.Minute, 0, refused))
		require.ErrorIs(t, s.check(time.Minute+1, 0, refused), refused)
	})
	t.Run("a stream with no reader", func(t *testing.T) {
		s := newStory(t, 2).join(left)
		s.say(left, claimOf("a"))
		require.NoError(t, s.check(0, time.Minute, nil))
		require.ErrorContains(t, s.check(0, time.Minute+1, nil), `1 of 2 streams have a reader: ["a"]`)
	})
	t.Run("a dead log is not blamed on a peer", func(t *testing.T) {
		s := reading(t)
		require.NoError(t, s.check(10*time.Second, time.Hour, nil))
		require.ErrorContains(t, s.check(10*time.Second+1, time.Hour, nil), `lost the coordinator (in member "backend")`)
	})
	t.Run("a silent peer matters while it has work", func(t *testing.T) {
		for _, finished := range []bool{false, true} {
			s := reading(t)
			if finished {
				s.say(right, wire.Notice{Finished: &wire.Read{}})
			}
			s.now = 11 * time.Second
			s.say(left, wire.Notice{})
			s.say(backend, wire.Notice{})
			if err := s.check(s.now, s.now, nil); finished {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, `member "right" was silent`)
			}
		}
	})
}

func TestRosterIsAloneAfterGoodbyesOrSilence(t *testing.T) {
	s := reading(t)
	s.say(right, wire.Notice{Goodbye: true})
	require.False(t, s.alone(10*time.Second))
	require.True(t, s.alone(10*time.Second+1))
	s.say(backend, wire.Notice{Goodbye: true})
	require.True(t, s.alone(0))
}
