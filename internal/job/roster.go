package job

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// maxNamedStreams bounds a list of streams in a message.
const maxNamedStreams = 20

// roster is who is in the job and how far they are, by the log alone. It has
// no clock: now is the time since the job started here.
type roster struct {
	config  Config
	self    uint64
	members map[uint64]*member
	last    wire.Place

	// streams is how many the job has, or 0 while that is not known.
	streams int
	plan    Plan
	owners  map[uint64]*member
	read    wire.Read
	report  *wire.Report
	// reporters has, by channel, those that have named their wide traces in time. It is final once checked is set.
	reporters map[string]Reporters
	checked   bool
	// lastLeft wrote the latest goodbye.
	lastLeft *member
}

type member struct {
	id uint64
	wire.Hello
	counter uint64
	// heard is when its last message was read here. age is how old that message was when this member connected.
	heard, age time.Duration
	// reading and reporting are the work that the job still needs of the member, which may be both.
	reading, reporting bool
	// checking is set until it has named its wide traces.
	checking bool
	left     bool
}

const maybeKilled = "; if an earlier run with this job::id was killed, try again after job::peer_timeout"

// peerError is a failure that the log already holds.
type peerError struct{ node, cause string }

func (e *peerError) Error() string {
	return fmt.Sprintf("member %q failed: %s", e.node, printable(e.cause))
}

func newRoster(config Config, self uint64) *roster {
	return &roster{config: config, self: self, streams: config.Streams, members: map[uint64]*member{}, owners: map[uint64]*member{}, reporters: map[string]Reporters{}}
}

// advance checks that place follows the last one.
func (r *roster) advance(place wire.Place) error {
	last := r.last
	r.last = place
	switch {
	case last.Epoch != 0 && place.Epoch != last.Epoch:
		return fmt.Errorf("the coordinator%s restarted and lost the job's log", r.hostName())
	case place.Sequence != last.Sequence+1:
		return fmt.Errorf("the coordinator discarded entries %d to %d of the job's log unread; raise log::max_size_mib or log::max_age, or use a new job::id",
			last.Sequence+1, place.Sequence-1)
	}
	return nil
}

// hear takes the log's next message, and reports whether it is new.
func (r *roster) hear(m *wire.Message, now time.Duration) (bool, error) {
	from := r.members[m.Member]
	if from == nil {
		if m.Notice == nil || m.Notice.Hello == nil {
			return false, errors.New("the job's log holds a message from outside the job; use another job::id")
		}
		from = &member{id: m.Member, Hello: *m.Notice.Hello, reporting: m.Notice.Hello.Reports, checking: m.Notice.Hello.Reports}
		r.members[m.Member] = from
	}
	if m.Counter <= from.counter {
		return false, nil
	}
	from.counter++
	if m.Counter != from.counter {
		return false, fmt.Errorf("a message from member %q was lost", from.Node)
	}
	from.heard = now
	if m.Notice == nil {
		return true, nil
	}
	return true, r.notice(from, m.Notice)
}

func (r *roster) notice(from *member, n *wire.Notice) error {
	switch {
	case n.Hello != nil && n.Hello.Streams != r.config.Streams:
		return fmt.Errorf("member %q has job::streams %d, and this one %d", from.Node, n.Hello.Streams, r.config.Streams)
	case n.Claim != nil:
		return r.claim(from, n.Claim)
	case n.Checked != nil && !r.checked:
		r.noteChecked(from, n.Checked)
	case n.Finished != nil:
		from.reading = false
		r.read.Bytes += n.Finished.Bytes
		r.read.Spans += n.Finished.Spans
		r.read.Skipped += n.Finished.Skipped
	case n.Reported != nil && !r.joined():
		return fmt.Errorf("job %q was already reported by member %q; use a new job::id", r.config.ID, from.Node)
	case n.Reported != nil:
		from.reporting = false
		r.report = n.Reported
	case n.Failed != "":
		return &peerError{node: from.Node, cause: n.Failed}
	case n.Goodbye:
		from.left = true
		r.lastLeft = from
	}
	return nil
}

func (r *roster) noteChecked(from *member, c *wire.Checked) {
	from.checking = false
	if c.Reports != "" {
		was, isSelf := r.reporters[c.Reports], from.id == r.self
		r.reporters[c.Reports] = Reporters{Here: was.Here || isSelf, Elsewhere: was.Elsewhere || !isSelf, Strict: was.Strict || !c.Marks}
	}
	r.checked = r.planned() && !r.some(func(m *member) bool { return m.checking })
}

func (r *roster) claim(from *member, c *wire.Claim) error {
	alike := func(a, b wire.Channel) bool {
		return a.Name == b.Name && a.Policies == b.Policies && a.Clock == b.Clock
	}
	if len(r.plan.Streams) > 0 && !slices.EqualFunc(r.plan.Channels, c.Channels, alike) {
		return fmt.Errorf("members %q and %q differ in their tailbatch processors: all readers need the same ids, window and policies",
			r.owners[r.plan.Streams[0].ID].Node, from.Node)
	}
	for _, s := range c.Streams {
		if owner := r.owners[s.ID]; owner != nil {
			return fmt.Errorf("stream %q is claimed twice, by member %q and by member %q"+maybeKilled, s.Name, owner.Node, from.Node)
		}
		r.owners[s.ID] = from
	}
	from.reading = true
	from.checking = from.checking || len(c.Channels) > 0
	channels := slices.Clone(c.Channels)
	for i := range min(len(channels), len(r.plan.Channels)) {
		channels[i].MaxBytes = max(channels[i].MaxBytes, r.plan.Channels[i].MaxBytes)
	}
	r.plan.Streams = append(r.plan.Streams, c.Streams...)
	r.plan.Channels = channels
	if from.id != r.self {
		r.plan.OtherReaders = append(r.plan.OtherReaders, from.id)
	}
	if r.streams == 0 {
		r.streams = len(c.Streams)
	}
	if len(r.plan.Streams) > r.streams {
		return fmt.Errorf("member %q brings the job to %d streams, but job::streams is %d"+maybeKilled, from.Node, len(r.plan.Streams), r.streams)
	}
	return nil
}

// joined reports whether this member's hello is in the log.
func (r *roster) joined() bool { return r.members[r.self] != nil }

// setAge records how old a member's last message was. A run that is refused because of a killed
// run's entries tells by their age that nobody needs the log, and removes it.
func (r *roster) setAge(id uint64, age time.Duration) {
	if m := r.members[id]; m != nil {
		m.age = age
	}
}

// planned reports whether every stream has been claimed.
func (r *roster) planned() bool { return r.streams > 0 && len(r.plan.Streams) == r.streams }

// allRead reports whether every stream has been read, and its kept spans exported.
func (r *roster) allRead() bool {
	return r.planned() && !r.some(func(m *member) bool { return m.reading })
}

// done reports whether the job has succeeded.
func (r *roster) done() bool {
	return r.joined() && r.allRead() && !r.some(func(m *member) bool { return m.reporting })
}

// alone reports whether every other member has said goodbye, or gone silent.
func (r *roster) alone(now time.Duration) bool {
	return !r.some(func(m *member) bool {
		return m != r.members[r.self] && !m.left && now-m.heard+m.age <= r.config.PeerTimeout
	})
}

// left reports whether this member's goodbye is in the log.
func (r *roster) left() bool { return r.joined() && r.members[r.self].left }

// leftLast reports whether the latest goodbye in the log is this member's.
func (r *roster) leftLast() bool { return r.left() && r.lastLeft == r.members[r.self] }

// hosted reports whether the log ends with one of the members.
func (r *roster) hosted() bool { return r.some(func(m *member) bool { return m.Hosts }) }

func (r *roster) some(is func(*member) bool) bool {
	for _, m := range r.members {
		if is(m) {
			return true
		}
	}
	return false
}

// check returns an error if a timeout has passed. waited is how long the
// streams have had to join, and logErr why the log is out of reach.
func (r *roster) check(now, waited time.Duration, logErr error) error {
	if logErr == nil {
		logErr = errors.New("it does not answer")
	}
	self := r.members[r.self]
	if self == nil {
		if now > r.config.JoinTimeout {
			return fmt.Errorf("could not reach the coordinator within job::join_timeout (%v): %w", r.config.JoinTimeout, logErr)
		}
		return nil
	}
	if now-self.heard > r.config.PeerTimeout {
		return fmt.Errorf("lost the coordinator%s for job::peer_timeout (%v): %w", r.hostName(), r.config.PeerTimeout, logErr)
	}
	for _, m := range r.members {
		// Silence is measured up to this member's own last message, so that a dead log is not blamed on a peer.
		if (m.reading || m.reporting || !r.planned()) && self.heard-m.heard > r.config.PeerTimeout {
			return fmt.Errorf("member %q was silent for job::peer_timeout (%v)", m.Node, r.config.PeerTimeout)
		}
	}
	if !r.planned() && waited > r.config.JoinTimeout {
		var names []string
		for _, s := range r.plan.Streams {
			names = append(names, s.Name)
		}
		return fmt.Errorf("a member is missing: after job::join_timeout (%v), %d of %d streams have a reader: %q",
			r.config.JoinTimeout, len(names), r.streams, names[:min(len(names), maxNamedStreams)])
	}
	return nil
}

func (r *roster) hostName() string {
	for _, m := range r.members {
		if m.Hosts {
			return fmt.Sprintf(" (in member %q)", m.Node)
		}
	}
	return ""
}

// printable keeps a peer's text from steering a terminal.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if c < ' ' || c >= 0x7f && c < 0xa0 {
			return '\ufffd'
		}
		return c
	}, text)
}
