package journal

import (
	"errors"
	"io/fs"
	"time"
)

// Import is a segment that a migration has made of an older format, with its notes.
type Import struct {
	// Began numbers the files. Writing an Import again replaces them, so a migration that was killed can begin anew.
	Began time.Time
	// SettledAt is when the last of its spans was dropped. If it is zero, the next start reads back those that have no fate.
	SettledAt time.Time

	spans, notes []byte
	fates        Fates
	dropped      int64
}

func (m *Import) number() int64 { return max(m.Began.UnixMilli(), 1) }

// Size is that of its records so far. It must stay under 4 GiB.
func (m *Import) Size() int { return len(m.spans) + len(m.notes) }

// Add appends a record, with the fates of its spans. It fills in their position.
func (m *Import) Add(r Record, fates ...Fate) {
	at := Position{m.number(), uint32(len(magic) + len(m.spans))}
	m.spans = appendFrame(m.spans, r.head(), r.Packed)
	for _, f := range fates {
		f.At = at
		m.fates.Add(f)
		if f.IsDropped() {
			m.dropped += int64(f.Spans)
		}
	}
}

// AddTick appends one for the next start to read.
func (m *Import) AddTick(tick []byte) {
	m.notes = note{tickNote, m.number(), tick}.appendFrame(m.notes)
}

// Write returns once the files would outlast a power cut. The disk must have no Journal open.
func (m *Import) Write(disk Disk) error {
	notes := m.notes
	for _, some := range m.fates.records {
		notes = note{fatesNote, max(m.SettledAt.UnixMilli(), m.number()), some}.appendFrame(notes)
	}
	s := segment{number: m.number(), dropped: m.dropped}
	if !m.SettledAt.IsZero() {
		s.state, s.settledAt = settled, max(m.SettledAt.UnixMilli(), m.number())
	}
	if err := disk.Remove(fileName(indexSuffix, s.number)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(importFrames(disk, fileName(notesSuffix, s.number), notes), importFrames(disk, s.name(), m.spans))
}

func importFrames(disk Disk, name string, frames []byte) error {
	if len(frames) == 0 {
		return nil
	}
	data := append([]byte(magic), frames...)
	placeFrames(data[len(magic):], int64(len(magic)))
	return importFile(disk, name, data)
}

func importFile(disk Disk, name string, data []byte) error {
	f := &folder{disk: disk, evict: func() bool { return false }}
	if err := f.writeWhole(name, data, true); err != nil {
		return err
	}
	return disk.Sync()
}

// ImportOwed writes an owed file. Each needs a time of its own.
func ImportOwed(disk Disk, at time.Time, tenant uint64, r Record) error {
	return importFile(disk, Owed{Number: max(at.UnixMilli(), 1), Tenant: tenant, Spans: int32(r.Spans)}.name(), wholeFile(r.head(), r.Packed))
}

// ImportIdentity replaces the journal's.
func ImportIdentity(disk Disk, i Identity) error { return importFile(disk, identityName, i.encode()) }

// AfterSettled returns that time or, if it is later, one just after the newest settled segment began.
func AfterSettled(disk Disk, at time.Time) (time.Time, error) {
	sizes, err := disk.List()
	for name := range sizes {
		if n := parseName(name, settledSuffix, 3); n != nil && n[0] >= at.UnixMilli() {
			at = time.UnixMilli(n[0] + 1)
		}
	}
	return at, err
}

// NoteLosses counts what a migration could not read. gap is when spans were last dropped that it lacks, or zero.
func (j *Journal) NoteLosses(damage []error, gap time.Time) {
	for _, err := range damage {
		j.noteDamage("an earlier release's file", err, j.clock().UnixMilli())
	}
	j.locked(func() { j.gap = max(j.gap, min(gap.UnixMilli(), j.now())) })
}
