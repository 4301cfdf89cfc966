package gen

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
)

// windowSlots is the window in slots: a line number has one slot in each file.
const windowSlots = 2 * Window

// tiers divides the active traces into groups, by their index. Each group gets a quarter of the lines, so a trace in a small group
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
	// active holds the traces that may be chosen at random for a line, and nil where a new one may begin.
	active []*trace
	// deadlines is a ring, indexed by slot, that holds every open trace.
	deadlines []*trace
	open      int64
	// sweep is where to look for a trace to end when the slots run out.
	sweep int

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
		active:    make([]*trace, tiers[len(tiers)-1]),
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
			if err := cmp.Or(ctx.Err(), s.spans.out.err); err != nil {
				return err
			}
			s.reportProgress()
		}
		s.fillSlot()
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

func (s *schedule) fillSlot() {
	file := s.layout.file(s.rng, s.slot)
	t, last := s.choose(file)
	if !last && s.spans.wantsRepeat(t, s.slot) {
		s.spans.repeat(t, file)
		return
	}
	last = last || len(t.spanIDs) == t.spans-1
	s.spans.write(t, s.slot, file, last)
	switch {
	case last:
		s.finish(t)
	case t.widest && len(t.spanIDs) == t.spans-1:
		s.deactivate(t) // Only its deadline can choose it now.
	}
}

// choose returns the trace that gets the slot, and whether the trace has to end there.
func (s *schedule) choose(file int) (t *trace, last bool) {
	if due := s.deadlines[s.slot%int64(len(s.deadlines))]; due != nil {
		return due, true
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
		index := tiers[tier] + s.rng.IntN(tiers[tier+1]-tiers[tier])
		if s.active[index] == nil {
			alone := left == s.open+1 // No slot is left for a second span.
			return s.begin(index, file), alone
		}
		if s.active[index].fits(file) {
			return s.active[index], false
		}
	}
}

func (s *schedule) begin(index, file int) *trace {
	t := new(trace)
	t.spans = 2 + s.rng.IntN(69)
	t.marker = noMarker
	if s.rng.Float64() < s.opts.Keep {
		t.marker = s.rng.IntN(t.spans)
	}
	if s.opts.Profile == Nasty {
		s.makeNasty(t, file)
	} else {
		t.id = s.ids.long(s.rng)
	}
	// On half of the line numbers the two slots swap deadlines, so that a trace can end in either file.
	swap := int64(permute(uint64(s.slot/2)) & 1)
	t.deadline = int(((s.slot ^ swap) + windowSlots) % int64(len(s.deadlines)))
	t.index = index
	s.active[index] = t
	s.deadlines[t.deadline] = t
	s.open++
	s.traces++
	return t
}

func (s *schedule) deactivate(t *trace) {
	if s.active[t.index] == t {
		s.active[t.index] = nil
	}
}

func (s *schedule) finish(t *trace) {
	if t.kept() {
		s.answers[string(appendHex(nil, t.id))] = checksum(t.lines)
	}
	s.deactivate(t)
	s.deadlines[t.deadline] = nil
	s.open--
}
