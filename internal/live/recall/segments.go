package recall

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"syscall"
	"time"
)

const (
	// segmentsPerReach is how finely spans expire. The others bound the table in memory, and what a crash leaves to be read again.
	segmentsPerReach = 16
	mostEntries      = 1 << 17
	mostSegmentBytes = 128 << 20
	// gapName is the file that lets the next run know its real reach.
	gapName = "gap"
)

// Limits say how much is kept.
type Limits struct {
	KeepFor  time.Duration
	MaxBytes int64
}

// DiskStats is the files at one moment, and counts since the start.
type DiskStats struct {
	Spans, Bytes, MemoryBytes int64
	// Skipped counts the spans that could not be written, and Damaged the times that a file could not be read.
	Skipped, Damaged int64
	// Oldest is when the oldest spans were dropped, and Gap when the newest that are missing were, in Unix milliseconds. Either may be 0.
	Oldest, Gap int64
	// Failure is why the last write failed, until one succeeds. Damage is the last that was found.
	Failure, Damage error
}

// segments are the files within the Limits. Every time is in Unix milliseconds.
//
// Invariant: they are in the order of their times, and only the last can have a table.
type segments struct {
	Limits
	disk   Disk
	opened bool
	all    []*segment
	// newest is the greatest name so far, so that none is used twice in a run.
	newest int64
	// savedGap is what the gap's file has.
	savedGap int64
	stats    DiskStats
	scratch  []byte
}

// open reports whether the disk can be used.
func (l *segments) open(now int64) bool {
	if l.opened {
		return true
	}
	sizes, err := l.disk.Open()
	l.stats.Failure = err
	if err != nil {
		return false
	}
	l.opened = true
	if gap := make([]byte, 8); l.disk.ReadAt(gapName, gap, 0) == nil {
		l.savedGap = min(int64(le.Uint64(gap)), now)
		l.stats.Gap = max(l.stats.Gap, l.savedGap)
	}
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		s := &segment{disk: l.disk, size: sizes[name]}
		_, _ = fmt.Sscanf(name, "%16x", &s.number)
		if name != s.name() { // it is not ours unless that gave its name
			continue
		}
		l.all, l.newest = append(l.all, s), s.number
		s.first, s.last, s.indexSize = min(s.number, now), s.number, sizes[s.indexName()]
		err := s.load()
		s.last = min(s.last, now)
		if err != nil { // the clock may have gone back
			l.damage(s, err)
			// What it had after the damage was written within a segment's time.
			l.stats.Gap = max(l.stats.Gap, min(s.first+l.KeepFor.Milliseconds()/segmentsPerReach, now))
		}
		l.seal()
	}
	return true
}

// saveGap takes a gap that is known elsewhere. One that is older than every segment needs no saving.
func (l *segments) saveGap(gap int64) {
	gap = max(gap, l.stats.Gap)
	if gap > l.savedGap && len(l.all) > 0 && gap > l.all[0].first && l.disk.WriteAt(gapName, le.AppendUint64(nil, uint64(gap)), 0) == nil {
		l.savedGap = gap
	}
}

func (l *segments) damage(s *segment, err error) {
	l.stats.Damaged++
	l.stats.Gap, l.stats.Damage = max(l.stats.Gap, s.last), fmt.Errorf("%s: %w", s.name(), err)
}

func (l *segments) get(number int64) *segment {
	if i, found := slices.BinarySearchFunc(l.all, number, func(s *segment, number int64) int { return cmp.Compare(s.number, number) }); found {
		return l.all[i]
	}
	return nil
}

// writing is nil if the last is sealed.
func (l *segments) writing() *segment {
	if n := len(l.all); n > 0 && l.all[n-1].table != nil {
		return l.all[n-1]
	}
	return nil
}

func (l *segments) bytes() (sum int64) {
	for _, s := range l.all {
		sum += s.size + s.indexSize
	}
	return sum
}

// remove reports whether the files are gone. If not, the segment still counts, but is not read, and goes when it can.
func (l *segments) remove(s *segment) bool {
	if s.spans > 0 {
		l.stats.Gap = max(l.stats.Gap, s.last)
	}
	s.table, s.filter, s.spans = nil, nil, 0
	if err := s.remove(); err != nil {
		l.stats.Failure = err
		return false
	}
	l.all = slices.DeleteFunc(l.all, func(other *segment) bool { return other == s })
	return true
}

// withRoom gives up the oldest segments for as long as the disk is too full for a write to the last.
func (l *segments) withRoom(write func() error) error {
	for {
		err := write()
		if full := errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT); !full || len(l.all) < 2 || !l.remove(l.all[0]) {
			return err
		}
	}
}

func (l *segments) seal() {
	s := l.writing()
	if s == nil {
		return
	}
	if err := l.withRoom(s.seal); err != nil {
		l.stats.Failure, l.stats.Skipped = err, l.stats.Skipped+s.spans
		l.remove(s)
	}
}

// expire applies the Limits, with room for more bytes. It reports whether there is that room.
func (l *segments) expire(now, more int64) bool {
	if s := l.writing(); s != nil && (now-s.first >= l.KeepFor.Milliseconds()/segmentsPerReach || len(s.table.entries) >= mostEntries ||
		s.size+more > min(l.MaxBytes/segmentsPerReach, mostSegmentBytes)) {
		l.seal()
	}
	for len(l.all) > 0 && (now-l.all[0].last >= l.KeepFor.Milliseconds() || l.bytes()+more > l.MaxBytes) {
		if !l.remove(l.all[0]) {
			return false
		}
	}
	return true
}

func (l *segments) append(now int64, b *Batch) {
	if !l.opened || !l.write(now, b) {
		l.stats.Skipped, l.stats.Gap = l.stats.Skipped+int64(b.spans()), now
	}
}

func (l *segments) write(now int64, b *Batch) bool {
	record, err := encode(l.scratch, b, now)
	if cap(record) <= 1<<20 {
		l.scratch = record
	}
	size := int64(len(segmentMagic)+len(record)) + indexSize(len(b.Dropped))
	if err != nil || size > l.MaxBytes/2 || !l.expire(now, size) {
		return false
	}
	s := l.writing()
	if s == nil {
		l.newest = max(now, l.newest+1)
		s = &segment{disk: l.disk, number: l.newest, first: now, last: now, table: newTable()}
		l.all = append(l.all, s)
	}
	err = l.withRoom(func() error { return s.append(record, b, now) })
	l.stats.Failure = err
	if errors.Is(err, fs.ErrNotExist) {
		l.remove(s)
	}
	return err == nil
}

func (l *segments) read() DiskStats {
	stats := l.stats
	stats.Bytes = l.bytes()
	for _, s := range slices.Backward(l.all) {
		stats.Spans, stats.MemoryBytes = stats.Spans+s.spans, stats.MemoryBytes+int64(s.memory())
		if s.spans > 0 {
			stats.Oldest = s.first
		}
	}
	return stats
}
