package journal

import (
	"cmp"
	"io"
	"iter"
	"slices"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

// View is a journal's segments at one moment, for a search. Those that expire meanwhile read as empty.
type View struct {
	journal *Journal
	// segments are newest first.
	segments []viewedSegment
}

type viewedSegment struct {
	number, written int64
	isSettled       bool
	// known is nil if the summary is in a file, or if there is none.
	known *summary
}

// View has the segments of spans, or those of logs. It does not use the disk.
func (j *Journal) View(ofLogs bool) *View {
	j.mu.Lock()
	defer j.mu.Unlock()
	v := &View{journal: j}
	for _, s := range slices.Backward(j.segments.all) {
		if s.isLogs != ofLogs {
			continue
		}
		seen := viewedSegment{number: s.number, written: s.written, isSettled: s.state == settled}
		if s.summary != nil {
			seen.known = new(s.summary.summary)
		}
		v.segments = append(v.segments, seen)
	}
	return v
}

// IsSettled reports whether a record's segment was. Then Notes.Find has the fates of all its spans.
func (v *View) IsSettled(at Position) bool {
	i, found := slices.BinarySearchFunc(v.segments, at.Segment, func(s viewedSegment, number int64) int { return cmp.Compare(number, s.number) })
	return found && v.segments[i].isSettled
}

// Summaries yields each segment's operations and blocks, newest first. The blocks cover all of it.
// The operations are those of the blocks that are summarized, unless there are thousands.
func (v *View) Summaries(settledToo bool) iter.Seq2[[]otlp.Operation, []Block] {
	return func(yield func([]otlp.Operation, []Block) bool) {
		for _, s := range v.segments {
			if s.isSettled && !settledToo {
				continue
			}
			if known := v.summaryOf(s); !yield(known.operations, s.cover(known.blocks)) {
				return
			}
		}
	}
}

// summaryOf is empty for a file that is missing or damaged.
func (v *View) summaryOf(s viewedSegment) (known summary) {
	if s.known != nil {
		return *s.known
	}
	if v.journal.use(fileName(summarySuffix, s.number), func(file File) error {
		body, err := readFrame(file, int64(len(magic)))
		if err == nil {
			known, err = decodeSummary(s.number, body)
		}
		return err
	}) != nil {
		return summary{}
	}
	return known
}

// cover fills the gaps between blocks, and puts the newest first.
func (s viewedSegment) cover(blocks []Block) (all []Block) {
	end := s.written
	gapFrom := func(from int64) {
		if from < end {
			all = append(all, Block{Segment: s.number, From: from, To: end})
		}
	}
	for _, b := range slices.Backward(blocks) {
		if b.From < s.written {
			gapFrom(b.To)
			b.To, end = min(b.To, s.written), b.From
			all = append(all, b)
		}
	}
	gapFrom(int64(len(magic)))
	return all
}

// Records yields a block's, and an error for each stretch of it that cannot be read.
func (v *View) Records(b Block) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		file, err := v.open(b.Segment)
		if err != nil {
			yield(Record{}, err)
		}
		if file == nil {
			return
		}
		defer file.Close()
		end := b.From
		for f, err := range framesFrom(io.NewSectionReader(file, b.From, b.To-b.From), b.From) {
			var r Record
			end = b.To
			if err == nil {
				end = f.offset + headBytes + int64(len(f.body))
				r, err = decodeRecord(f.body)
			}
			if !yield(r, err) {
				return
			}
		}
		if end < b.To {
			yield(Record{}, errCutShort)
		}
	}
}

// open returns nil for a segment that has expired.
func (v *View) open(number int64) (File, error) {
	name := func() (name string) {
		v.journal.locked(func() {
			if s := v.journal.segments.get(number); s != nil {
				name = s.name()
			}
		})
		return name
	}
	for tried := name(); tried != ""; {
		file, err := v.journal.disk.Open(tried)
		if err == nil {
			return file, nil
		}
		// Whoever settles a segment holds this lock until the list has its new name.
		v.journal.Notes.busy.Lock()
		now := name()
		v.journal.Notes.busy.Unlock()
		if now == tried {
			return nil, err
		}
		tried = now
	}
	return nil, nil
}
