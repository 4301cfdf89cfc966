package sim_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/sim"
)

const (
	// badFor is how long after the traffic the backend refuses bad spans. With no other spans to compare, one would wait for ever.
	badFor = 30 * time.Second
	// longestPause is the most that refused spans wait between attempts.
	longestPause = 16 * time.Second
	// heldUpAfter is how long good spans may wait for a backend that would take them.
	heldUpAfter = 20 * time.Second
	// fairRefusals is how often a span must be refused alone, with others taken in between, before it is given up.
	fairRefusals = 3
)

var errBackend = errors.New("the story says so")

// storyBackend answers a story's requests, and holds the nodes to the invariant of blame.
type storyBackend struct {
	story *story
	// faults are asked in turn while they last.
	faults []backendFault
	// sizeLimit, if not 0, is the most bytes of a request with several spans. Larger ones get sizeStatus.
	sizeLimit, sizeStatus int
	// Until badUntil, a request with a bad span gets badStatus.
	badUntil  time.Duration
	badStatus int
	// lastRefusal is when it last refused anything.
	lastRefusal time.Duration
	clients     map[client]*clientRecord
	runs        map[*sim.Run]*runRecord
}

type backendFault struct {
	until time.Duration
	// answer returns nil to leave the request to the others.
	answer func(*sim.Node, sim.Export) error
}

// client is one tenant of one run.
type client struct {
	run    *sim.Run
	tenant string
}

type clientRecord struct {
	// taken counts its requests that were. troubled is when one was last refused for anything but its spans, or answered late.
	taken    int
	troubled time.Duration
	// It was last asked at askedAt to stay away until notBefore.
	askedAt, notBefore time.Duration
	// refusals has each bad span that was refused alone.
	refusals map[*span]*refusals
}

// refusals counts those of one span that had others taken before them. taken is the client's count at the last.
type refusals struct{ fair, taken int }

type runRecord struct {
	// rejected counts the spans that the run has had reason to count as that.
	rejected int64
	// guilty has the spans that it may have given up since it was last checked.
	guilty []*span
}

func newBackend(s *story) *storyBackend {
	b := &storyBackend{story: s, lastRefusal: -time.Hour, clients: map[client]*clientRecord{}, runs: map[*sim.Run]*runRecord{}}
	if s.oneIn(8) {
		b.sizeLimit = pick(s.random, 1<<10, 8<<10)
		b.sizeStatus = pick(s.random, http.StatusRequestEntityTooLarge, http.StatusBadRequest, http.StatusTooManyRequests, http.StatusServiceUnavailable)
		s.tell("the backend answers %d to a request of over %d bytes", b.sizeStatus, b.sizeLimit)
	}
	if s.oneIn(4) {
		b.badUntil, b.badStatus = s.traffic+badFor, pick(s.random, http.StatusBadRequest, http.StatusBadRequest, http.StatusInternalServerError, http.StatusServiceUnavailable)
		s.tell("the backend answers %d to a request with a bad span", b.badStatus)
	}
	return b
}

// possibleFaults is like a story's faults.
func (b *storyBackend) possibleFaults() []func() {
	return []func(){b.outage, b.outage, b.hang, b.flake, b.refuseTenant, b.takeInPart}
}

func (b *storyBackend) add(what string, answer func(*sim.Node, sim.Export) error) (until time.Duration) {
	s := b.story
	length := s.within(pick(s.random, s.wait, 2*s.wait, 30*time.Second)) + sim.Tick
	s.tell("for %v, the backend %s", length, what)
	b.faults = append(b.faults, backendFault{s.Now + length, answer})
	return s.Now + length
}

// lastFault is when the last of the faults so far ends, or else when it last refused anything.
func (b *storyBackend) lastTrouble() time.Duration {
	end := b.lastRefusal
	for _, fault := range b.faults {
		end = max(end, fault.until)
	}
	return end
}

func (b *storyBackend) outage() {
	refusal := pick(b.story.random,
		export.FromHTTP(http.StatusInternalServerError, 0, errBackend), export.FromHTTP(http.StatusUnauthorized, 0, errBackend),
		export.FromHTTP(http.StatusBadRequest, 0, errBackend), export.FromHTTP(http.StatusServiceUnavailable, 0, errBackend),
		export.FromHTTP(http.StatusTooManyRequests, pick(b.story.random, time.Second, 7*time.Second), errBackend),
		&export.Refusal{Status: export.WebPage, Detail: errBackend})
	b.add("answers "+refusal.Status+", with a Retry-After of "+refusal.RetryAfter.String(), func(*sim.Node, sim.Export) error { return refusal })
}

func (b *storyBackend) hang() {
	s, after := b.story, pick(b.story.random, time.Second, 5*time.Second, 10*time.Second)
	until := b.add("times out after "+after.String(), func(*sim.Node, sim.Export) error { return export.Unanswered(context.DeadlineExceeded) })
	for _, n := range s.Nodes {
		n.Latency += after
		s.at(until, func() { n.Latency -= after })
	}
}

func (b *storyBackend) flake() {
	s := b.story
	refusal, oneIn := export.FromHTTP(pick(s.random, http.StatusInternalServerError, http.StatusBadGateway), 0, errBackend), pick(s.random, 2, 3, 10)
	b.add("answers "+refusal.Status+" at random", func(*sim.Node, sim.Export) error {
		if s.oneIn(oneIn) {
			return refusal
		}
		return nil
	})
}

func (b *storyBackend) refuseTenant() {
	who := pick(b.story.random, b.story.traces...).tenant
	b.add("answers 403 to the tenant '"+who+"'", func(_ *sim.Node, e sim.Export) error {
		if e.Tenant == who {
			return export.FromHTTP(http.StatusForbidden, 0, errBackend)
		}
		return nil
	})
}

func (b *storyBackend) takeInPart() {
	s := b.story
	b.add("takes requests in part", func(n *sim.Node, e sim.Export) error {
		partial := &export.PartialSuccess{Message: "too old"}
		for _, rs := range e.ResourceSpans().All() {
			for _, ss := range rs.ScopeSpans().All() {
				ss.Spans().RemoveIf(func(exported ptrace.Span) bool {
					one := s.checks.find(exported)
					if one == nil || !s.oneIn(3) {
						return false
					}
					one.rejected, one.answeredAt = true, s.Now
					partial.Rejected++
					return true
				})
			}
		}
		b.run(n.Run).rejected += partial.Rejected
		return partial
	})
}

func (b *storyBackend) client(run *sim.Run, tenant string) *clientRecord {
	who := client{run, tenant}
	if b.clients[who] == nil {
		b.clients[who] = &clientRecord{refusals: map[*span]*refusals{}}
	}
	return b.clients[who]
}

func (b *storyBackend) run(run *sim.Run) *runRecord {
	if b.runs[run] == nil {
		b.runs[run] = new(runRecord)
	}
	return b.runs[run]
}

// answer is the fleet's Backend.
func (b *storyBackend) answer(n *sim.Node, e sim.Export) error {
	s, from := b.story, b.client(n.Run, e.Tenant)
	var spans []*span
	for exported := range replay.Spans(e.Traces) {
		if one := s.checks.find(exported); one != nil {
			s.checks.require(!one.rejected || one.mayRepeat, blame, one.trace, "a span was sent again that a partial success had rejected")
			spans = append(spans, one)
		}
	}
	s.checks.require(e.Sent <= from.askedAt || e.Sent >= from.notBefore, blame, nil, "%s did not wait for the backend's Retry-After", n.Name)
	if e.Sent < s.Now {
		from.troubled = s.Now
	}
	err := b.judge(n, e, spans, from)
	refusal, isRefused := errors.AsType[*export.Refusal](err)
	if !isRefused {
		from.taken++
		b.checkDelay(n, spans, from)
		return err
	}
	b.lastRefusal = s.Now
	if refusal.RetryAfter > 0 {
		from.askedAt, from.notBefore = s.Now, s.Now+refusal.RetryAfter
	}
	if e.SpanCount() == 1 && len(spans) == 1 && spans[0].bad && !refusal.Retryable {
		b.noteRefusedAlone(n.Run, spans[0], from)
	}
	return err
}

func (b *storyBackend) judge(n *sim.Node, e sim.Export, spans []*span, from *clientRecord) error {
	now := b.story.Now
	refuse := func(status int) error {
		refusal := export.FromHTTP(status, 0, errBackend)
		if refusal.Retryable { // which asks the node to slow down
			from.troubled = now
		}
		return refusal
	}
	switch {
	case now < b.badUntil && slices.ContainsFunc(spans, func(s *span) bool { return s.bad }):
		return refuse(b.badStatus)
	case b.sizeLimit > 0 && e.SpanCount() > 1 && new(ptrace.ProtoMarshaler).TracesSize(e.Traces) > b.sizeLimit:
		return refuse(b.sizeStatus)
	}
	for _, fault := range b.faults {
		if now >= fault.until {
			continue
		}
		if err := fault.answer(n, e); err != nil {
			from.troubled = now
			return err
		}
	}
	return nil
}

func (b *storyBackend) noteRefusedAlone(run *sim.Run, one *span, from *clientRecord) {
	r := from.refusals[one]
	if r == nil {
		r = &refusals{taken: -1}
		from.refusals[one] = r
	}
	if from.taken > r.taken {
		r.fair, r.taken = r.fair+1, from.taken
	}
	if r.fair >= fairRefusals {
		b.run(run).guilty = append(b.run(run).guilty, one)
	}
}

// checkDelay is for spans that are taken. No bad span, and no other tenant, may have held them up.
func (b *storyBackend) checkDelay(n *sim.Node, spans []*span, from *clientRecord) {
	c := b.story.checks
	for _, one := range spans {
		here := c.states[one.trace].on(one.node)
		// Recall brings spans back long after they left the window.
		if one.bad || one.run != n.Run || n.Config.Recalls() || len(here.held) > 0 || len(here.departures) == 0 {
			continue
		}
		since := max(here.departures[len(here.departures)-1].at, one.at, from.troubled)
		c.require(c.Now-since <= heldUpAfter, blame, one.trace, "%s held up a good span for %v", n.Name, c.Now-since)
	}
}

// checkBlame matches each span that a run has counted as rejected to a partial success, or to a bad span that has had its chances.
func (b *storyBackend) checkBlame(n *sim.Node, s *core.Stats) {
	r, c := b.run(n.Run), b.story.checks
	switch givenUp := s.Export.Rejected - r.rejected; {
	case givenUp < 0:
		c.require(false, conservation, nil, "%s has not counted %d spans that its backend rejected", n.Name, -givenUp)
	case givenUp > int64(len(r.guilty)):
		c.require(false, blame, nil, "%s gave up %d spans, of which only %d were to blame", n.Name, givenUp, len(r.guilty))
	case givenUp > 0:
		c.judged["with a span given up"] += int(givenUp)
		for _, one := range r.guilty {
			one.blamed, one.answeredAt = true, c.Now
		}
	}
	r.rejected, r.guilty = s.Export.Rejected, nil
}
