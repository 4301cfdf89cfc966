package window

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// secondReading finds the traces that the first reading did not hand on whole, and picks their lines out of the blocks that are read again.
// With window::whole the first hands on nothing, so that is every kept trace.
//
// Its steps come one after another, once all evidence is in: check, the log's hear, plan, and then pick, which is safe for concurrent use.
type secondReading struct {
	clock    wire.Clock
	verdicts *Verdicts
	history  history
	// wide has the traces that any member has named, and filter has the same once they are all known.
	wide   *IDTable[struct{}]
	filter idFilter
	// repeats is set if a checksum exporter needs the lines that it has had already, since it keeps none of a trace that it has hashed.
	repeats bool
}

// SpellID writes an id as the contest's files do.
func SpellID(id pcommon.TraceID) string {
	return cmp.Or(strings.TrimLeft(hex.EncodeToString(id[:]), "0"), "0")
}

// check returns the traces that this member knows to need a second reading. Unless canWithdraw, it fails if one was handed on that should not have been.
func (s *secondReading) check(account *job.MemoryAccount, canWithdraw bool) (wide []pcommon.TraceID, err error) {
	v := s.verdicts
	if err := v.revise(account.Free(), func(bytes int) error { return account.Set(job.ForTraces, bytes) }); err != nil {
		return nil, err
	}
	found, among := NewIDTable[struct{}](), v.filter
	defer found.Clear()
	if v.revised.Len() > 0 {
		among = newIDFilter(v.kept.Len() + v.revised.Len())
		for i := range v.kept.Len() {
			among.add(v.kept.At(i).ID)
		}
	}
	for i := range v.revised.Len() {
		switch e := v.revised.At(i); {
		case e.Value.kept:
			among.add(e.ID)
		case canWithdraw:
			found.Add(e.ID)
		default:
			return nil, fmt.Errorf("trace %s has been exported, but the policies do not keep it: it is wider than the window, or shares a budget with a trace that is; widen the window, or set window::whole, which needs none", SpellID(e.ID))
		}
	}
	err = s.history.each(among, func(_ place, id pcommon.TraceID, position int64) {
		if _, isKept := v.keepsWhole(id); isKept && !s.wasSent(id, position) {
			found.Add(id)
		}
	})
	for i := range found.Len() {
		wide = append(wide, found.At(i).ID)
	}
	return wide, cmp.Or(err, account.Set(job.ForTraces, v.bytes()+2*found.Bytes()))
}

// wasSent reports whether the first reading handed on a line.
func (s *secondReading) wasSent(id pcommon.TraceID, position int64) bool {
	_, wasKept := s.verdicts.keeps(id, position)
	return wasKept && !s.clock.Whole
}

// plan says what has to be read again. It also returns the traces that a pipe has lines of, with an error that names one.
func (s *secondReading) plan(readers map[uint64]*reader) (r job.Rereading, lost []pcommon.TraceID, err error) {
	defer s.history.close()
	if s.clock.Whole {
		s.filter = s.verdicts.filter
		return job.Rereading{Needed: true, All: true}, nil, nil
	}
	if s.wide.Len() == 0 {
		return r, nil, nil
	}
	s.filter = filterOf(s.wide)
	r = job.Rereading{Needed: true, Runs: map[uint64][]int{}}
	isLost := map[pcommon.TraceID]bool{}
	var firstLoss error
	err = s.history.each(s.filter, func(at place, id pcommon.TraceID, position int64) {
		_, isKept := s.verdicts.keepsWhole(id)
		switch from, runs := readers[at.stream], r.Runs[at.stream]; {
		case !isKept || s.wide.Find(id) == nil || !s.repeats && s.wasSent(id, position):
		case from.once && firstLoss == nil:
			firstLoss = fmt.Errorf("%s: trace %s is wider than %s, and a pipe cannot be read again for its lines; save the input to a file, or widen the window", from.name, SpellID(id), DescribeWidth(s.clock))
			fallthrough
		case from.once:
			isLost[id] = true
		case len(runs) == 0 || runs[len(runs)-1] != at.run:
			r.Runs[at.stream] = append(runs, at.run)
		}
	})
	if err != nil {
		return r, nil, err
	}
	return r, slices.Collect(maps.Keys(isLost)), firstLoss
}

// pick returns a block's lines that are to be handed on now.
func (s *secondReading) pick(lines *Lines[*line.Block]) (kept []KeptLine[*line.Block]) {
	b := heldBlock[*line.Block]{Lines: lines, before: lines.Payload.SpansBefore}
	for i := 0; i < len(b.IDs); i++ {
		if !s.clock.Whole || !s.verdicts.byID {
			i += s.filter.skip(b.IDs[i:])
			if i == len(b.IDs) {
				break
			}
		}
		id := b.IDs[i]
		verdict, isKept := s.verdicts.keepsWhole(id)
		if !isKept || !s.clock.Whole && s.wide.Find(id) == nil {
			continue
		}
		if repeated := s.wasSent(id, b.position(i)); !repeated || s.repeats {
			kept = append(kept, KeptLine[*line.Block]{Payload: b.Payload, Index: i, Line: b.before + int64(i) + 1, Verdict: verdict, Repeated: repeated})
		}
	}
	return kept
}

// DescribeWidth names the setting that a clock's window comes from, with its value.
func DescribeWidth(c wire.Clock) string {
	if c.ByTime {
		return fmt.Sprintf("window::span_time (%gs)", float64(c.Window)/1e6)
	}
	return fmt.Sprintf("window::lines (%d)", c.Window)
}
