package gen

import (
	"context"
	"math"
	"math/rand/v2"
)

// windowSlots is the window in slots: a line number has one slot in each file.
const windowSlots = 2 * Window

// tiers bounds the groups of seats. Each group gets a quarter of the lines, so a trace in a small group
// is over within a hundred lines, and one in the largest may run into its deadline.
var tiers = [...]int{0, 1, 9, 69, 269}

// schedule decides which trace each line belongs to. Lines are numbered across all files by slot.
//
// Every open trace has a deadline: a slot of its own, Window line numbers after its first, where it
// ends if it has not yet. There are never more open traces than slots left, so each gets its last line.
type schedule struct {
	opts   Options
	rng    *rand.Rand
	layout layout
	ids    idSource
	spans  *spanWriter

	// slot is the next to be written, and end the first that is not.
	slot, end int64
	seats     []*trace
	// deadlines is a ring, indexed by slot, that holds every open trace.
	deadlines []*trace
	open      int64
	// sweep is where to look for a trace to end when the slots run out.
	sweep int
	spare []*trace

	traces  int64
	answers Answers
}

func newSchedule(opts Options, out *output) *schedule {
	rng := rand.New(rand.NewPCG(opts.Seed, 0))
	s := &schedule{
		opts:      opts,
		rng:       rng,
		layout:    newLayout(opts),
		ids:       idSource{counter: rng.Uint64()},
		end:       2 * opts.Lines,
		seats:     make([]*trace, tiers[len(tiers)-1]),
		deadlines: make([]*trace, windowSlots+2),
		answers:   Answers{},
	}
	if opts.Lines == 0 {
		s.end = math.MaxInt64 // Not known until the bytes are nearly written.
	}
	s.spans = newSpanWriter(opts.Profile, rng, &s.layout, out)
	return s
}

func (s *schedule) run(ctx context.Context) error {
	for ; s.slot < s.end; s.slot++ {
		if s.slot%(1<<16) == 0 {
			if err := ctx.Err(); err != nil {
				return err
			}
			s.reportProgress()
		}
		if err := s.fillSlot(); err != nil {
			return err
		}
		const meanLineBytes = 260
		if s.end == math.MaxInt64 && (s.spans.ordinaryBytes+s.open*meanLineBytes)/2 >= s.opts.Size {
			s.end = s.slot + 1 + s.open
			s.end += s.end % 2
		}
	}
	s.reportProgress()
	return nil
}

func (s *schedule) reportProgress() {
	switch {
	case s.opts.Progress == nil:
	case s.end == math.MaxInt64:
		s.opts.Progress(float64(s.spans.ordinaryBytes) / 2 / float64(s.opts.Size))
	default:
		s.opts.Progress(float64(s.slot) / float64(s.end))
	}
}

func (s *schedule) fillSlot() error {
	file := s.layout.file(s.rng, s.slot)
	t, last := s.choose(file)
	if !last && s.spans.wantsRepeat(t, s.slot) {
		return s.spans.repeat(t, file)
	}
	last = last || len(t.spanIDs) == t.spans-1
	if err := s.spans.write(t, s.slot, file, last); err != nil {
		return err
	}
	switch {
	case last:
		s.finish(t)
	case t.widest && len(t.spanIDs) == t.spans-1:
		s.unseat(t) // Only its deadline can choose it now.
	}
	return nil
}

// choose returns the trace that gets the slot, and whether the trace has to end there.
func (s *schedule) choose(file int) (t *trace, last bool) {
	if t := s.deadlines[s.slot%int64(len(s.deadlines))]; t != nil {
		return t, true
	}
	left := s.end - s.slot
	if left <= s.open {
		for s.deadlines[s.sweep] == nil {
			s.sweep = (s.sweep + 1) % len(s.deadlines)
		}
		return s.deadlines[s.sweep], true
	}
	for {
		tier := s.rng.IntN(len(tiers) - 1)
		seat := tiers[tier] + s.rng.IntN(tiers[tier+1]-tiers[tier])
		if s.seats[seat] == nil {
			alone := left == s.open+1 // No slot is left for a second span.
			return s.begin(seat, file), alone
		}
		if s.seats[seat].fits(file) {
			return s.seats[seat], false
		}
	}
}

func (s *schedule) begin(seat, file int) *trace {
	t := s.blankTrace()
	t.spans = 2 + s.rng.IntN(69)
	t.marker = noMarker
	if s.rng.Float64() < s.opts.Keep {
		t.marker = s.rng.IntN(t.spans)
	}
	if s.opts.Profile == Nasty {
		s.twist(t, file)
	} else {
		t.id = s.ids.long(s.rng)
	}
	// On half of the line numbers the two slots swap deadlines, so that a trace can end in either file.
	swap := int64(permute(uint64(s.slot/2)) & 1)
	t.deadline = int(((s.slot ^ swap) + windowSlots) % int64(len(s.deadlines)))
	t.seat = seat
	s.seats[seat], s.deadlines[t.deadline] = t, t
	s.open++
	s.traces++
	return t
}

func (s *schedule) blankTrace() *trace {
	n := len(s.spare)
	if n == 0 {
		return &trace{}
	}
	t := s.spare[n-1]
	s.spare = s.spare[:n-1]
	*t = trace{spanIDs: t.spanIDs[:0], lastLine: t.lastLine[:0]}
	return t
}

func (s *schedule) unseat(t *trace) {
	if s.seats[t.seat] == t {
		s.seats[t.seat] = nil
	}
}

func (s *schedule) finish(t *trace) {
	if t.kept() {
		s.answers[string(appendHex(nil, t.id))] = checksum(t.lines)
	}
	s.unseat(t)
	s.deadlines[t.deadline] = nil
	s.open--
	s.spare = append(s.spare, t)
}
