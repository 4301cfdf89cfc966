package journal

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// notesFile is a file of notes that is complete, and its index. Only whoever has Notes.busy may use it.
type notesFile struct {
	*folder
	// Its notes were posted from number until end.
	number, end, size int64
	// indexSize is 0 if there is no index. layout is zero until that has been read. Only the newest files have a filter.
	indexSize int64
	layout
	filter *filter
	// hasCountedDamage says that the notes have been read through. A full disk takes no index, so that may happen at each lookup.
	hasCountedDamage bool
}

func (f *notesFile) name() string      { return fileName(notesSuffix, f.number) }
func (f *notesFile) indexName() string { return fileName(indexSuffix, f.number) }

// readNotes calls each with a file's notes, and damage with what is not one. It returns an error that may pass.
func readNotes(file io.Reader, each func(offset int64, n note) error, damage func(error)) error {
	for f, err := range frames(file) {
		var n note
		if err == nil {
			n, err = decodeNote(f.body)
		}
		if err == nil {
			err = each(f.offset, n)
		}
		if IsDamage(err) {
			damage(err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// read is readNotes for this file. With counts set, it counts the damage.
func (f *notesFile) read(counts bool, each func(offset int64, n note) error) error {
	damage := func(err error) {
		if counts {
			f.noteDamage(f.name(), err, f.end)
		}
	}
	err := f.use(f.name(), func(file File) error { return readNotes(io.NewSectionReader(file, 0, f.size), each, damage) })
	if errors.Is(err, fs.ErrNotExist) {
		damage(err)
		return nil
	}
	return err
}

// isIndexed is called without the lock. Without recall, only the spans that are owed need to be found.
func (f *folder) isIndexed() func(*Fate) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	recalls := f.KeepFor > 0
	return func(fate *Fate) bool { return recalls || fate.Owed != 0 }
}

// buildTable makes the index anew from the notes.
func (f *notesFile) buildTable() (*table, error) {
	t, isIndexed := newTable(), f.isIndexed()
	err := f.read(!f.hasCountedDamage, func(offset int64, n note) error {
		if n.kind != fatesNote {
			return nil
		}
		return decodeFates(n.content, func(fate *Fate) {
			if isIndexed(fate) {
				t.addFate(fate, offset)
			}
		})
	})
	f.hasCountedDamage = f.hasCountedDamage || err == nil
	return t, err
}

// writeIndex does not sync, since an index can be made again.
func (f *notesFile) writeIndex(t *table) error {
	data := t.encode()
	err := f.writeWhole(f.indexName(), data, false)
	if err == nil {
		f.setIndex(int64(len(data)), t.layout)
	}
	return err
}

func (f *notesFile) setIndex(size int64, l layout) {
	f.dropFilter()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.notes += size - f.indexSize
	f.indexSize, f.layout = size, l
}

func (f *notesFile) dropFilter() {
	if f.filter != nil {
		f.filter.Free()
		f.filter = nil
	}
}

// useIndex makes the index anew if it is missing or damaged. If that cannot be written, it calls otherwise with the table.
func (f *notesFile) useIndex(use func(File) error, otherwise func(*table)) error {
	open := func(file File) (err error) {
		if f.buckets == 0 {
			f.layout, err = readLayout(file, f.indexSize)
		}
		if err != nil {
			return err
		}
		return use(file)
	}
	if f.indexSize > 0 {
		if err := f.use(f.indexName(), open); !IsDamage(err) {
			return err
		}
		f.setIndex(0, layout{})
	}
	t, err := f.buildTable()
	defer func() { t.all.Free() }()
	if err != nil {
		return err
	}
	if err := f.writeIndex(t); err != nil {
		f.fail(err)
		otherwise(t)
		return nil
	}
	return f.use(f.indexName(), open)
}

func (f *notesFile) loadFilter() error {
	return f.useIndex(func(file File) (err error) {
		f.filter, err = f.readFilter(file)
		return err
	}, func(*table) {})
}

// find appends the fates of a trace to those in earlier files.
func (f *notesFile) find(fates []Fate, id pcommon.TraceID) ([]Fate, error) {
	if f.filter != nil && !f.mayHave(f.filter, id) {
		return fates, nil
	}
	var offsets noteOffsets
	err := f.useIndex(func(file File) (err error) {
		offsets.all, err = f.findOnDisk(file, id)
		if err == nil && len(offsets.all) > 0 {
			offsets.recalls, err = f.findOnDisk(file, recallID(id))
		}
		return err
	}, func(t *table) { offsets = t.findNotes(id) })
	if err != nil || len(offsets.all) == 0 {
		return fates, err
	}
	err = f.use(f.name(), func(file File) (err error) {
		fates, err = f.readFates(fates, file, offsets, id)
		return err
	})
	if !errors.Is(err, fs.ErrNotExist) {
		return fates, err
	}
	f.noteDamage(f.name(), err, f.end)
	if len(offsets.recalls) > 0 {
		fates = withoutDrops(fates)
	}
	return fates, nil
}

// readFates appends to fates. It counts the notes that are damaged, and goes on without them.
func (f *notesFile) readFates(fates []Fate, file io.ReaderAt, offsets noteOffsets, id pcommon.TraceID) ([]Fate, error) {
	slices.Sort(offsets.all)
	for _, offset := range offsets.all {
		body, err := readFrame(file, offset)
		var n note
		if err == nil {
			n, err = decodeNote(body)
		}
		if err == nil && n.kind == fatesNote && bytes.Contains(n.content, id[:]) {
			err = decodeFates(n.content, func(fate *Fate) {
				if fate.Key.ID == id {
					fates = append(fates, *fate)
				}
			})
		}
		if err == nil {
			continue
		}
		if !IsDamage(err) {
			return fates, err
		}
		f.noteDamage(f.name(), err, f.end)
		if slices.Contains(offsets.recalls, offset) {
			fates = withoutDrops(fates)
		}
	}
	return fates, nil
}

func withoutDrops(fates []Fate) []Fate {
	return slices.DeleteFunc(fates, func(f Fate) bool { return f.IsDropped() })
}

// delete takes the index first, since notes can do without it.
func (f *notesFile) delete() {
	f.setIndex(0, layout{})
	f.remove(f.indexName())
	f.remove(f.name())
	f.mu.Lock()
	defer f.mu.Unlock()
	f.notes -= f.size
}

// growingNotes is the newest file of notes. What the disk has not taken yet waits in memory, and can be read like the rest.
type growingNotes struct {
	notesFile
	table *table
	// file is nil until it could be made. It has written bytes, which tail follows.
	file    File
	written int64
	tail    []byte
}

// add returns the note's offset.
func (g *growingNotes) add(n note) int64 {
	offset, at := g.size, len(g.tail)
	g.tail = n.appendFrame(g.tail)
	placeFrames(g.tail[at:], offset)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.size += int64(len(g.tail) - at)
	g.notes += g.size - offset
	g.neededNotes += g.size - offset
	return offset
}

// write leaves no part of a note on a disk that is full, since the next start would count that as damage.
func (g *growingNotes) write() (err error) {
	if g.file == nil {
		if g.file, err = g.create(g.name()); err != nil {
			return err
		}
	}
	n, err := g.file.WriteAt(g.tail, g.written)
	if err == nil {
		g.written, g.tail = g.size, nil
	} else if whole := wholeFrames(g.tail[:n]); whole < n {
		_ = g.file.Truncate(g.written + int64(whole)) // the next write would mend it too
	}
	return err
}

// ReadAt implements io.ReaderAt.
func (g *growingNotes) ReadAt(into []byte, offset int64) (n int, err error) {
	if onDisk := min(g.written-offset, int64(len(into))); onDisk > 0 && g.file == nil {
		n = copy(into, magic[offset:])
	} else if onDisk > 0 {
		if n, err = g.file.ReadAt(into[:onDisk], offset); err != nil {
			return n, err
		}
	}
	if n == len(into) {
		return n, nil
	}
	more, err := bytes.NewReader(g.tail).ReadAt(into[n:], offset+int64(n)-g.written)
	return n + more, err
}
