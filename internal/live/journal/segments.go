package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"
)

const (
	// filesPerReach is how finely spans expire, and filesPerQuota how finely they give way.
	filesPerReach, filesPerQuota = 16, 32
	// These bound what a start reads beyond the window.
	mostFileBytes, longestSegment = 64 << 20, time.Minute
)

// segment is a file of records. It is open until all its spans have a fate, and then settled.
type segment struct {
	// size has the write that is under way too, and written does not.
	number, size, written int64
	// waiting counts the spans that have no fate, and dropped those that were dropped. The last got its fate at settledAt.
	waiting, dropped, settledAt int64
	state                       segmentState
	// file is nil unless this process wrote it, and it is open. isDirty says that it has been written since the last Sync.
	file    File
	isDirty bool
	isLogs  bool
	// isInherited says that a replay counts its spans.
	isInherited bool
	// summary is nil unless that is yet to be written. summaryBytes is the size of its file.
	summary      *summaryBuilder
	summaryBytes int64
}

// segmentState changes in this order. A reload takes an open segment back to unread.
type segmentState uint8

const (
	// unread is an earlier run's, until the replay has counted its spans.
	unread segmentState = iota
	growing
	complete
	settled
)

func (s *segment) name() string {
	ofOpen, ofSettled := openSuffix, settledSuffix
	if s.isLogs {
		ofOpen, ofSettled = openLogsSuffix, settledLogsSuffix
	}
	if s.state == settled {
		return fileName(ofSettled, s.number, s.dropped, s.settledAt)
	}
	return fileName(ofOpen, s.number)
}

// insert keeps a list in order, since a segment of spans and one of logs may be begun at once.
func insert(list []*segment, s *segment) []*segment {
	if n := len(list); n > 0 && list[n-1].number > s.number {
		return append(insert(slices.Clone(list[:n-1]), s), list[n-1])
	}
	return append(list, s)
}

// segments has every span that was acknowledged, for as long as it is undecided or can be recalled.
type segments struct {
	*folder
	// all is in the order of their numbers. unsettled has those that are open.
	all, unsettled []*segment
	// dropped is their sum.
	dropped int64
}

// add takes a file that is new, or that a start has found. It is called with the lock held, as are the next four.
func (ss *segments) add(s *segment) {
	ss.all = insert(ss.all, s)
	ss.dropped += s.dropped
	ss.settled += s.summaryBytes
	ss.weigh(s, s.size)
	if s.state != settled {
		ss.unsettled = insert(ss.unsettled, s)
	}
}

// weigh adds bytes of a segment to the sums.
func (ss *segments) weigh(s *segment, bytes int64) {
	if s.state == settled {
		ss.settled += bytes
	} else {
		ss.open += bytes
	}
	if s.isLogs {
		ss.logs += bytes
	}
	if s.isLogs && s.state != settled {
		ss.openLogs += bytes
	}
}

func (ss *segments) get(number int64) *segment {
	if i, found := slices.BinarySearchFunc(ss.all, number, func(s *segment, number int64) int { return cmp.Compare(s.number, number) }); found {
		return ss.all[i]
	}
	return nil
}

// newest is nil unless it is growing.
func (ss *segments) newest(isLogs bool) *segment {
	for _, s := range slices.Backward(ss.unsettled) {
		if s.isLogs == isLogs && s.state == growing {
			return s
		}
	}
	return nil
}

// count takes a fate that was given at a time.
func (ss *segments) count(s *segment, f *Fate, at int64) {
	if s == nil || s.state == settled || !f.settles() {
		return
	}
	s.waiting, s.settledAt = s.waiting-int64(f.Spans), at
	if f.IsDropped() && !s.isLogs {
		s.dropped += int64(f.Spans)
		ss.dropped += int64(f.Spans)
	}
}

// write is for one goroutine at a time, for each kind of segment. After an error the segment is as it was, and complete.
func (ss *segments) write(frames []byte, spans int, isLogs bool) (at Position, err error) {
	err = ss.withRoom(len(frames), func() error {
		s, offset, err := ss.reserve(len(frames), spans, isLogs)
		if err != nil {
			return err
		}
		at = Position{s.number, uint32(offset)}
		placeFrames(frames, offset)
		if _, err := s.file.WriteAt(frames, offset); err != nil {
			ss.takeBack(at, len(frames), spans)
			return err
		}
		ss.mu.Lock()
		defer ss.mu.Unlock()
		s.isDirty, s.written = true, s.size
		return nil
	})
	return at, err
}

// reserve counts spans before they are written, so that their segment is not settled meanwhile.
func (ss *segments) reserve(bytes, spans int, isLogs bool) (s *segment, offset int64, err error) {
	take := func() {
		offset = s.size
		s.size += int64(bytes)
		s.waiting += int64(spans)
		ss.weigh(s, int64(bytes))
	}
	var number int64
	ss.locked(func() {
		s = ss.newest(isLogs)
		switch {
		case s != nil && s.size < min(ss.quota/filesPerQuota, mostFileBytes):
			take()
			return
		case s != nil:
			s.state = complete
		}
		number = ss.stamp()
	})
	if number == 0 {
		return s, offset, nil
	}
	s = &segment{number: number, isLogs: isLogs, size: int64(len(magic)), state: growing, summary: new(summaryBuilder)}
	if s.file, err = ss.create(s.name()); err != nil {
		return nil, 0, err
	}
	ss.locked(func() {
		ss.add(s)
		take()
	})
	return s, offset, nil
}

// takeBack undoes the last write. If the file cannot be cut, a start after a crash reads those spans back once more.
func (ss *segments) takeBack(at Position, bytes, spans int) {
	ss.mu.Lock()
	s := ss.get(at.Segment)
	if s == nil || s.state == settled { // a reload has read it back
		ss.mu.Unlock()
		return
	}
	file := s.file
	ss.mu.Unlock()
	_ = file.Truncate(int64(at.Offset))
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if s.state == settled {
		return
	}
	s.size -= int64(bytes)
	s.written = s.size
	ss.weigh(s, -int64(bytes))
	if !s.isInherited {
		s.waiting -= int64(spans)
	}
	if s.state == growing {
		s.state = complete
	}
}

// read uses the open file if there is one, which still works if somebody has deleted it.
func (ss *segments) read(at Position) (r Record, err error) {
	ss.mu.Lock()
	s := ss.get(at.Segment)
	if s == nil {
		ss.mu.Unlock()
		return r, fmt.Errorf("its segment has been deleted: %w", fs.ErrNotExist)
	}
	was := *s
	ss.mu.Unlock()
	read := func(file File) (err error) {
		r, err = readRecord(file, int64(at.Offset))
		return err
	}
	if was.file != nil {
		err = read(was.file)
	} else {
		err = ss.use(was.name(), read)
	}
	if err == nil {
		return r, nil
	}
	ss.mu.Lock()
	isRenamed := s.file != was.file || s.state == settled && was.state != settled
	ss.mu.Unlock()
	if isRenamed {
		return ss.read(at)
	}
	if IsDamage(err) {
		ss.noteDamage(was.name(), err, was.settledAt)
	}
	return r, err
}

// settle renames the segments whose spans all have a fate, so that no start reads them again.
func (ss *segments) settle() {
	ss.mu.Lock()
	length := min(max(ss.KeepFor/filesPerReach, time.Second), longestSegment)
	var done []segment
	for _, s := range ss.unsettled {
		isCrowded := ss.pinned() > ss.quota/2 || s.isLogs && ss.openLogs > ss.quota/LogShare/2
		if s.state == growing && (ss.now()-s.number >= length.Milliseconds() || isCrowded && s.waiting == 0) {
			s.state = complete
		}
		if s.state == complete && s.waiting <= 0 {
			done = append(done, *s)
		}
	}
	ss.mu.Unlock()
	ss.writeSummaries(false)
	for _, s := range done {
		ss.rename(s)
	}
}

// rename takes a copy of the segment. It keeps the file open across the rename, for whoever is reading it.
func (ss *segments) rename(was segment) {
	now := was
	now.state, now.file = settled, nil
	var err error
	if was.file == nil {
		was.file, err = ss.disk.Open(was.name())
	}
	if err == nil && was.isDirty {
		err = syncAll(was.file)
	}
	if err == nil {
		ss.update(was.number, func(s *segment) { s.file = was.file })
		err = ss.disk.Rename(was.name(), now.name())
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		ss.fail(err)
		return
	}
	ss.update(was.number, func(s *segment) {
		ss.unsettled = without(ss.unsettled, s)
		ss.weigh(s, -s.size)
		ss.weigh(&now, s.size)
		ss.dropped += now.dropped - s.dropped
		now.summary, now.summaryBytes = s.summary, s.summaryBytes
		*s = now
		if err != nil {
			ss.forget(s)
		}
	})
	if err != nil {
		ss.remove(fileName(summarySuffix, was.number))
	}
	if was.file != nil {
		_ = was.file.Close() // Sync has reported what it would
	}
}

func (ss *segments) update(number int64, change func(*segment)) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	change(ss.get(number))
}

// forget takes a settled segment off the list. It is called with the lock held.
func (ss *segments) forget(s *segment) {
	ss.all = without(ss.all, s)
	ss.settled -= s.summaryBytes
	ss.weigh(s, -s.size)
	ss.dropped -= s.dropped
	if s.dropped > 0 && ss.KeepFor > 0 {
		ss.gap = max(ss.gap, s.settledAt)
	}
}

// removeOldest deletes the oldest settled segment, or the oldest of logs, if it is due, and reports whether it did.
func (ss *segments) removeOldest(ofLogs bool, isDue func(*segment) bool) bool {
	ss.mu.Lock()
	i := slices.IndexFunc(ss.all, func(s *segment) bool { return s.state == settled && (s.isLogs || !ofLogs) })
	if i < 0 || !isDue(ss.all[i]) {
		ss.mu.Unlock()
		return false
	}
	s := *ss.all[i]
	ss.forget(ss.all[i])
	ss.mu.Unlock()
	if s.summaryBytes > 0 {
		ss.remove(fileName(summarySuffix, s.number))
	}
	ss.remove(s.name())
	return true
}

// checkNewest begins another segment if somebody has deleted the one that is growing, and reports whether that was so.
func (ss *segments) checkNewest(isLogs bool) bool {
	var name string
	ss.mu.Lock()
	s := ss.newest(isLogs)
	if s != nil {
		name = s.name()
	}
	ss.mu.Unlock()
	if s == nil || !ss.isDeleted(name) {
		return false
	}
	ss.update(s.number, func(s *segment) {
		if s.state == growing {
			s.state = complete
		}
	})
	ss.noteDamage(name, fs.ErrNotExist, 0)
	return true
}

func (ss *segments) sync() (err error) {
	var files []File
	ss.mu.Lock()
	for _, s := range ss.unsettled {
		if s.isDirty {
			files, s.isDirty = append(files, s.file), false
		}
	}
	ss.mu.Unlock()
	return syncAll(files...)
}

// syncAll leaves out a file that has been closed meanwhile.
func syncAll(files ...File) error {
	for _, file := range files {
		if err := file.Sync(); err != nil && !errors.Is(err, os.ErrClosed) {
			return err
		}
	}
	return nil
}
