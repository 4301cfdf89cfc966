package journal

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"iter"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// Item is one thing that an earlier run left: a tick, an owed file, or a record.
type Item struct {
	Tick []byte
	// Owed comes with the Metadata of its tenant.
	Owed Owed
	Record
	// At is zero for a record that was left in memory. Such a one IsKept if it only waits for the backend.
	At     Position
	IsKept bool
	// Settled has, in order, the traces whose spans in the record have a fate.
	Settled []pcommon.TraceID
}

// Replay is what the runs before this one have left.
type Replay struct {
	Identity Identity

	journal *Journal
	// began is a time after all that they posted.
	began    int64
	segments []*segment
	owed     []Owed

	yield func(Item, error) bool
	// failingSince is when a read first failed, while the disk took writes.
	failingSince int64
}

// Begin starts a run, with limits of its own. It does not use the disk. Call it before the run's first Append.
func (j *Journal) Begin(limits Limits, isReload bool) *Replay {
	j.mu.Lock()
	defer j.mu.Unlock()
	if isReload {
		j.identity.Runs++
		j.damaged, j.damage = 0, nil
	}
	j.gap = max(j.gap, j.notedGap)
	j.Limits, j.quota, j.checkedAt = limits, min(j.quota, limits.MaxBytes), 0
	for _, s := range j.segments.unsettled {
		s.state, s.isInherited = unread, true
	}
	j.Notes.replay = &Replay{Identity: j.identity, journal: j, began: j.stamp(), segments: slices.Clone(j.segments.unsettled), owed: slices.Clone(j.Owed.all)}
	return j.Notes.replay
}

// change is called with the lock held, unless a later run has begun while the disk held this replay up.
func (r *Replay) change(change func() error) error {
	r.journal.mu.Lock()
	defer r.journal.mu.Unlock()
	if r.journal.Notes.replay != r {
		return errEnough
	}
	return change()
}

// HasSegments reports whether any spans may be waiting for a verdict. Call it before All.
func (r *Replay) HasSegments() bool { return len(r.segments) > 0 }

// End says that the run has posted again all that it needs of the ticks that it has read. It does not use the disk.
func (r *Replay) End() {
	n := r.journal.Notes
	n.mu.Lock()
	defer n.mu.Unlock()
	n.needed, n.replay = max(n.needed, r.began), nil
}

// settledPart is a Fate, as far as a replay needs it.
type settledPart struct {
	id            pcommon.TraceID
	offset, spans uint32
}

var errEnough = errors.New("the caller wants no more")

// unreadableAfter is how long a replay tries again to read what fails, while the disk takes writes, before it takes all such bytes for damaged.
const unreadableAfter = 20 * time.Second

// All yields the ticks, the owed files, and then the records that have spans with no fate. It counts damage, and goes on.
// An error says that a read has failed. It is tried again for the next item, so pause before asking for that.
func (r *Replay) All() iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		r.yield = yield
		parts, err := r.readNotes()
		if err == nil {
			err = r.readOwed()
		}
		for i := 0; err == nil && i < len(r.segments); i++ {
			err = r.readSegment(r.segments[i], parts[r.segments[i]])
			delete(parts, r.segments[i])
		}
	}
}

func (r *Replay) give(item Item, failure error) error {
	if !r.yield(item, failure) {
		return errEnough
	}
	return nil
}

// retry returns nil, errEnough or an error that IsDamage.
func (r *Replay) retry(read func() error) error {
	for {
		failure := read()
		if failure == nil || IsDamage(failure) {
			return failure
		}
		var isFinal bool
		r.journal.locked(func() {
			if now := r.journal.now(); r.failingSince == 0 || r.journal.failure != nil {
				r.failingSince = now
			}
			isFinal = r.journal.now()-r.failingSince >= unreadableAfter.Milliseconds()
		})
		if isFinal {
			return errors.Join(ErrDamaged, failure)
		}
		if err := r.give(Item{}, failure); err != nil {
			return err
		}
	}
}

// replayedFile reads a file by its name, so that its writer may close it meanwhile, or else through file. Bytes that cannot be read are given as zeros.
type replayedFile struct {
	replay *Replay
	name   string
	file   File
}

func (f replayedFile) ReadAt(into []byte, offset int64) (n int, err error) {
	read := func(file File) (err error) {
		n, err = file.ReadAt(into, offset)
		return err
	}
	err = f.replay.retry(func() error {
		if f.file != nil {
			return read(f.file)
		}
		return f.replay.journal.use(f.name, read)
	})
	if errors.Is(err, ErrDamaged) {
		clear(into[n:])
		return len(into), nil
	}
	return n, err
}

// readNotes gives the ticks, and returns the parts of each open segment that have a fate.
func (r *Replay) readNotes() (map[*segment][]settledPart, error) {
	j, open, parts := r.journal, map[int64]*segment{}, map[*segment][]settledPart{}
	files, tail, needed := r.begin(open)
	each := func(_ int64, n note) error {
		switch {
		case n.posted >= r.began:
		case n.kind == tickNote && n.posted >= needed:
			return r.give(Item{Tick: n.content}, nil)
		case n.kind == fatesNote:
			return r.change(func() error {
				return decodeFates(n.content, func(f *Fate) {
					if s := open[f.At.Segment]; s != nil && f.settles() {
						j.segments.count(s, f, n.posted)
						parts[s] = append(parts[s], settledPart{f.Key.ID, f.At.Offset, uint32(f.Spans)})
					}
				})
			})
		}
		return nil
	}
	for i, f := range files {
		var from io.Reader = io.NewSectionReader(replayedFile{replay: r, name: f.name()}, 0, f.size)
		if i == len(files)-1 {
			from = io.MultiReader(from, bytes.NewReader(tail))
		}
		if err := readNotes(from, each, func(err error) {
			if f.indexSize > 0 { // otherwise it is counted when the index is made
				j.noteDamage(f.name(), err, f.end)
			}
		}); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

// begin returns copies of the files to read, which nothing else changes. tail is the end of the last, which the disk has not taken.
func (r *Replay) begin(open map[int64]*segment) (files []notesFile, tail []byte, needed int64) {
	n := r.journal.Notes
	n.busy.Lock()
	defer n.busy.Unlock()
	_ = n.flush() // what it cannot write is in the tail
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.replay != r {
		return nil, nil, 0
	}
	r.segments = slices.DeleteFunc(r.segments, func(s *segment) bool { return s.state != unread })
	for _, s := range r.segments {
		open[s.number] = s
		n.segments.dropped -= s.dropped
		s.dropped, s.waiting = 0, 0
	}
	for _, f := range n.files {
		if f.end > n.oldestNeeded() {
			files = append(files, *f)
		}
	}
	if g := n.newest; g != nil {
		last := g.notesFile
		last.size, tail = g.written, bytes.Clone(g.tail)
		if g.file == nil {
			last.size, tail = 0, append([]byte(magic), tail...)
		}
		files = append(files, last)
	}
	return files, tail, n.needed
}

// readOwed reads one file of each tenant, for its metadata.
func (r *Replay) readOwed() error {
	metadata := map[Owed]map[string][]string{}
	for _, o := range r.owed {
		owner := Owed{Tenant: o.Tenant, IsLogs: o.IsLogs}
		// If it is damaged, its spans are counted as lost when their turn comes.
		if metadata[owner] == nil && errors.Is(r.retry(func() error {
			record, err := r.journal.Owed.Read(o)
			metadata[owner] = record.Metadata
			return err
		}), errEnough) {
			return errEnough
		}
		if err := r.give(Item{Owed: o, Record: Record{Metadata: metadata[owner]}}, nil); err != nil {
			return err
		}
	}
	r.owed = nil
	return nil
}

func (r *Replay) readSegment(s *segment, parts []settledPart) error {
	slices.SortFunc(parts, func(a, b settledPart) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), bytes.Compare(a.id[:], b.id[:]))
	})
	parts = slices.Compact(parts) // a write that seemed to fail may have been made
	set := func(change func()) error {
		return r.change(func() error {
			change()
			return nil
		})
	}
	var was segment
	if err := set(func() { was, s.waiting = *s, 0 }); err != nil {
		return err
	}
	isWhole := was.written <= int64(len(magic))
	for f, err := range frames(io.NewSectionReader(replayedFile{r, was.name(), was.file}, 0, was.written)) {
		isWhole = err != nil || f.offset+headBytes+int64(len(f.body)) == was.written
		item := Item{At: Position{was.number, uint32(f.offset)}}
		if err == nil {
			item.Record, err = decodeRecord(f.body)
		}
		if IsDamage(err) {
			r.journal.noteDamage(was.name(), err, was.settledAt)
			continue
		} else if err != nil {
			return err
		}
		for ; len(parts) > 0 && parts[0].offset <= item.At.Offset; parts = parts[1:] {
			if parts[0].offset == item.At.Offset {
				item.Settled = append(item.Settled, parts[0].id)
				item.Spans -= int(parts[0].spans)
			}
		}
		if item.Spans <= 0 {
			continue
		}
		if err := set(func() { s.waiting += int64(item.Spans) }); err != nil {
			return err
		}
		if err := r.give(item, nil); err != nil {
			return err
		}
	}
	if !isWhole {
		r.journal.noteDamage(was.name(), errCutShort, was.settledAt)
	}
	return set(func() { s.state = complete })
}
