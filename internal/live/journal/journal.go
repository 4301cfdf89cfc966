// Package journal is a live node's spans on disk. It knows nothing of policies, peers or backends, and is safe for concurrent use.
//
// Nothing in it is ever rewritten. There are three kinds of file:
//
//   - A segment has requests as they came. It is open until each of its spans has a [Fate], and then settled.
//     A start reads back the open ones. The settled ones are for recall, and are the first to give way. A summary beside each lets a search skip most of it.
//   - The [Notes] have the fates, with an index by trace id, and the node's verdicts.
//   - An [Owed] file has kept spans that the backend did not take in time.
//
// Any method may take as long as the disk does, unless it says otherwise.
package journal

import (
	"errors"
	"math/bits"
	"time"
)

// Limits say how much is kept.
type Limits struct {
	// KeepFor is how long dropped spans stay. With 0 they go as soon as their segment is settled.
	KeepFor time.Duration
	// MaxBytes bounds the files. They also take at most half of the space that there would be without them.
	MaxBytes int64
	// TableBytes is the memory for the newest index, and FilterBytes that for the filters of the ones before it.
	TableBytes, FilterBytes int
}

// tableBuckets is a power of two, since the table doubles as it grows.
func (l *Limits) tableBuckets() int {
	return 1 << (bits.Len(uint(max(l.TableBytes/bucketBytes, 1))) - 1)
}

// Journal outlasts a reload. Each run begins with [Journal.Begin].
type Journal struct {
	// Appender takes spans, and LogAppender log records, which have segments of their own.
	Appender, LogAppender *Appender
	Notes                 *Notes
	Owed                  *OwedFiles

	*folder
	segments *segments
	// The folder's lock guards the rest. savedIdentity is what its file has.
	identity, savedIdentity Identity
	// checkedAt is when the disk was last asked for its free space.
	checkedAt int64
}

// Disk is the one that the journal was opened on.
func (j *Journal) Disk() Disk { return j.disk }

// Read returns a record. Unless IsDamage is true of the error, another try may succeed.
func (j *Journal) Read(at Position) (Record, error) { return j.segments.read(at) }

// Has reports whether a record's segment is still there. It does not use the disk.
func (j *Journal) Has(at Position) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.segments.get(at.Segment) != nil
}

// NoteGap says that spans have just been dropped which are in no segment. It does not use the disk.
func (j *Journal) NoteGap() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.notedGap = max(j.notedGap, j.now())
}

// NoteHang says that some use of the disk has taken too long, so that new spans should stay in memory. It does not use the disk.
func (j *Journal) NoteHang() { j.fail(ErrHangs) }

// Flush writes the notes that have been posted, and does what follows from them and from the time: it settles segments,
// completes indexes, and deletes what is sent, expired or over the quota. Call it at least once a second.
func (j *Journal) Flush() error {
	j.Notes.busy.Lock()
	defer j.Notes.busy.Unlock()
	// A file goes only after a state that does not list it, so that a start can tell if one is missing.
	sent := j.Owed.takeSent()
	err := j.Notes.flush()
	j.Owed.removeAll(sent)
	j.segments.settle()
	if err == nil {
		err = j.Notes.flush()
	}
	j.check()
	j.Notes.roll(false)
	j.Notes.expire()
	for j.segments.removeOldest(true, j.hasTooManyLogs) || j.segments.removeOldest(false, j.isOver) {
		j.Notes.expire()
	}
	j.Notes.recount()
	return err
}

// isOver keeps some of the quota free, so that a request seldom has to wait for a deletion.
func (j *Journal) isOver(s *segment) bool {
	return j.now()-s.settledAt >= j.KeepFor.Milliseconds() || j.used() > j.inputQuota()
}

// hasTooManyLogs lets dropped ones stay only while all their segments take half of a share.
func (j *Journal) hasTooManyLogs(*segment) bool { return j.logs > j.quota/LogShare/2 }

// check looks, once a second, at the free space, at whether the newest files are still there, and at whether a disk that failed works again.
func (j *Journal) check() {
	j.mu.Lock()
	isDue := j.now()-j.checkedAt >= time.Second.Milliseconds()
	if isDue {
		j.checkedAt = j.now()
	}
	j.mu.Unlock()
	if !isDue {
		return
	}
	j.measureSpace()
	lacksSpans, lacksLogs, lacksNotes := j.segments.checkNewest(false), j.segments.checkNewest(true), j.Notes.checkNewest()

	j.mu.Lock()
	failedAt := j.failedAt
	hasRoom := !errors.Is(j.failure, errNoSpace) || j.pinned() < j.inputQuota()/2 && j.quota >= min(j.MaxBytes, leastQuota)
	mayWork := j.failure != nil && hasRoom && j.now()-failedAt >= time.Second.Milliseconds() && !j.Appender.isWriting && !j.LogAppender.isWriting
	mustSave := j.identity != j.savedIdentity || lacksSpans || lacksLogs || lacksNotes
	j.mu.Unlock()
	if !mayWork && !mustSave {
		return
	}
	if err := j.saveIdentity(); err != nil {
		j.fail(err)
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if mayWork && j.failedAt == failedAt {
		j.failure = nil
	}
}

// leastQuota keeps a disk that is nearly full from being tried and given up again and again.
const leastQuota = 16 << 20

func (j *Journal) measureSpace() {
	free, err := j.disk.Free()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.quota = j.MaxBytes
	if err == nil { // otherwise the writes will tell
		j.quota = min(j.quota, (free+j.used())/2)
	}
}

// Sync makes all that has been written outlast a power cut. It may be called beside Flush.
func (j *Journal) Sync() error {
	j.mu.Lock()
	notes, hasNewNames := j.Notes.dirty, j.hasNewNames
	j.Notes.dirty, j.hasNewNames = nil, false
	j.mu.Unlock()
	err := j.segments.sync()
	if err == nil && notes != nil {
		err = syncAll(notes)
	}
	if err == nil && hasNewNames {
		err = j.disk.Sync()
	}
	if err != nil {
		j.fail(err)
	}
	return err
}

// Save is Flush and Sync for the end of a run. It waits for at most patience.
func (j *Journal) Save(patience time.Duration) error {
	return j.within(patience, func() error {
		err := errors.Join(j.Flush(), j.Sync())
		j.Notes.busy.Lock()
		defer j.Notes.busy.Unlock()
		j.segments.writeSummaries(true)
		return err
	})
}

// Close writes nothing, and lets another process have the disk. It waits for at most patience.
func (j *Journal) Close(patience time.Duration) error {
	return j.within(patience, func() error {
		j.Notes.busy.Lock()
		defer j.Notes.busy.Unlock()
		j.mu.Lock()
		j.failure, j.failedAt = errors.New("the journal is closed"), 1<<62
		files := []File{}
		for _, s := range j.segments.unsettled {
			files = append(files, s.file)
		}
		j.mu.Unlock()
		if g := j.Notes.newest; g != nil {
			files = append(files, g.file)
		}
		for _, file := range files {
			if file != nil {
				_ = file.Close() // Save has reported what it would
			}
		}
		return j.disk.Close()
	})
}

// Stats is a journal at one moment.
type Stats struct {
	// Bytes is the size of the files, and OwedBytes that of the owed ones. Room is how many more could be undecided or owed.
	Bytes, OwedBytes, Quota, Room int64
	OwedFiles                     int
	// OpenLogBytes is the size of the segments of logs that are not settled.
	OpenLogBytes int64
	// Dropped counts the dropped spans in the segments. MemoryBytes is for the indexes.
	Dropped, MemoryBytes int64
	// SinceOldest is the age of the oldest segment, and SinceGap the time since spans were dropped that are now missing.
	SinceOldest, SinceGap time.Duration
	// SinceUnknownGap leaves out the gaps that this run has noted itself, and so knows the traces of.
	SinceUnknownGap time.Duration
	// Failure is why the disk takes no spans, until it does again.
	Failure error
	// Damaged counts the times that bytes were corrupt, cut short or missing. Damage is the last of them.
	Damaged int64
	Damage  error
}

// Stats does not use the disk.
func (j *Journal) Stats() Stats {
	j.mu.Lock()
	defer j.mu.Unlock()
	since := func(then int64) time.Duration { return time.Duration(max(j.now()-then, 0)) * time.Millisecond }
	s := Stats{
		Bytes: j.used(), OpenLogBytes: j.openLogs, OwedBytes: j.owed, OwedFiles: len(j.Owed.all), Quota: j.quota, Room: j.inputQuota() - j.pinned(), Dropped: j.segments.dropped, MemoryBytes: j.Notes.memory,
		SinceGap: since(max(j.gap, j.notedGap)), SinceUnknownGap: since(j.gap), Failure: j.failure, Damaged: j.damaged, Damage: j.damage,
	}
	if all := j.segments.all; len(all) > 0 {
		s.SinceOldest = since(all[0].number)
	}
	return s
}
