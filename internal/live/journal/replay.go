package journal

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"iter"
	"slices"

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
}

// Begin starts a run, with limits of its own. It does not use the disk. Call it before the run's first Append.
func (j *Journal) Begin(limits Limits, isReload bool) *Replay {
	j.mu.Lock()
	defer j.mu.Unlock()
	if isReload {
		j.identity.Runs++
		j.damaged, j.damage = 0, nil
	}
	j.Limits, j.quota, j.checkedAt = limits, min(j.quota, limits.MaxBytes), 0
	for _, s := range j.segments.unsettled {
		s.state = unread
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

// All yields the ticks, the owed files, and then the records that have spans with no fate. It counts damage, and goes on.
// After an error, what has not been read stays for the next start.
func (r *Replay) All() iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		give := func(item Item) error {
			if !yield(item, nil) {
				return errEnough
			}
			return nil
		}
		parts, err := r.readNotes(give)
		if err == nil {
			err = r.readOwed(give)
		}
		for i := 0; err == nil && i < len(r.segments); i++ {
			err = r.readSegment(r.segments[i], parts[r.segments[i]], give)
			delete(parts, r.segments[i])
		}
		if err != nil && !errors.Is(err, errEnough) {
			yield(Item{}, err)
		}
	}
}

// readNotes gives the ticks, and returns the parts of each open segment that have a fate.
func (r *Replay) readNotes(give func(Item) error) (map[*segment][]settledPart, error) {
	j, open, parts := r.journal, map[int64]*segment{}, map[*segment][]settledPart{}
	files, tail, needed := r.begin(open)
	each := func(_ int64, n note) error {
		switch {
		case n.posted >= r.began:
		case n.kind == tickNote && n.posted >= needed:
			return give(Item{Tick: n.content})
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
	for _, f := range files {
		// Making its index counts the damage of a file that has none.
		if err := f.read(f.indexSize > 0, each); err != nil {
			return nil, err
		}
	}
	if tail == nil {
		return parts, nil
	}
	return parts, readNotes(io.NewSectionReader(tail, 0, tail.size), each, func(err error) { j.noteDamage(tail.name(), err, tail.end) })
}

// begin returns copies of the files to read, which nothing else changes. tail is nil unless the disk has not taken all the notes.
func (r *Replay) begin(open map[int64]*segment) (files []notesFile, tail *growingNotes, needed int64) {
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
	switch g := n.newest; {
	case g == nil:
	case len(g.tail) == 0:
		files = append(files, g.notesFile)
	default:
		tail = new(*g)
		tail.tail = bytes.Clone(g.tail)
		if g.file != nil {
			tail.file = reopened{g.file, n.folder, g.name()}
		}
	}
	return files, tail, n.needed
}

// reopened reads a file by its name, so that its writer may close it meanwhile.
type reopened struct {
	File
	folder *folder
	name   string
}

func (r reopened) ReadAt(into []byte, offset int64) (n int, err error) {
	err = r.folder.use(r.name, func(file File) (err error) {
		n, err = file.ReadAt(into, offset)
		return err
	})
	return n, err
}

// readOwed reads one file of each tenant, for its metadata.
func (r *Replay) readOwed(give func(Item) error) error {
	metadata := map[uint64]map[string][]string{}
	for _, o := range r.owed {
		if metadata[o.Tenant] == nil {
			// If it is damaged, its spans are counted as lost when their turn comes.
			record, err := r.journal.Owed.Read(o)
			if err != nil && !IsDamage(err) {
				return err
			}
			metadata[o.Tenant] = record.Metadata
		}
		if err := give(Item{Owed: o, Record: Record{Metadata: metadata[o.Tenant]}}); err != nil {
			return err
		}
	}
	r.owed = nil
	return nil
}

func (r *Replay) readSegment(s *segment, parts []settledPart, give func(Item) error) error {
	j := r.journal
	slices.SortFunc(parts, func(a, b settledPart) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), bytes.Compare(a.id[:], b.id[:]))
	})
	var was segment
	set := func(change func()) error {
		return r.change(func() error {
			change()
			return nil
		})
	}
	if err := set(func() { was, s.waiting = *s, 0 }); err != nil {
		return err
	}
	read := func(file File) error {
		isWhole := was.written <= int64(len(magic))
		for f, err := range frames(io.NewSectionReader(file, 0, was.size)) {
			isWhole = err != nil || f.offset+headBytes+int64(len(f.body)) >= was.written
			item := Item{At: Position{was.number, uint32(f.offset)}}
			if err == nil {
				item.Record, err = decodeRecord(f.body)
			}
			if IsDamage(err) {
				j.noteDamage(was.name(), err, was.settledAt)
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
			if err := give(item); err != nil {
				return err
			}
		}
		if !isWhole {
			return errCutShort
		}
		return nil
	}
	var err error
	if was.file != nil {
		err = read(was.file)
	} else {
		err = j.use(was.name(), read)
	}
	if IsDamage(err) {
		j.noteDamage(was.name(), err, was.settledAt)
	} else if err != nil {
		return err
	}
	return set(func() { s.state = complete })
}
