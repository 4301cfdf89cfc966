package journal

import (
	"bytes"
	"io"
	"io/fs"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// mostUnwrittenTicks bounds the bytes of verdicts that wait for a disk which fails. Fates are bounded by the window that it had.
const mostUnwrittenTicks = 4 << 20

// Notes has what is known about the spans: their fates, which can be found by trace id, and the node's verdicts.
type Notes struct {
	*folder
	segments *segments
	owedList *OwedFiles

	// The folder's lock guards these. posted wait for the next Flush. The ticks among them, and in the tail, take unwritten bytes.
	posted    []note
	unwritten int
	// needed is as in a state. lastTick is when the newest was posted.
	needed, lastTick int64
	// dirty is the file that the next Sync is for, or nil. memory is the bytes of the table and the filters.
	dirty  File
	memory int64
	// replay keeps every file, until it has ended.
	replay *Replay

	// busy is held while the disk is used, and guards the rest.
	busy sync.Mutex
	// files are oldest first, and newest follows them unless it is nil.
	files  []*notesFile
	newest *growingNotes
	// saved is the last state that was added.
	saved state
}

// Post does not wait for the disk. It empties fates. A tick reaches the disk no later than the fates that are posted with it.
func (n *Notes) Post(ticks [][]byte, fates *Fates) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.failure != nil && n.unwritten > mostUnwrittenTicks {
		ticks = nil
	}
	n.post(ticks, fates.records)
	*fates = Fates{}
}

func (n *Notes) post(ticks, fates [][]byte) {
	if len(ticks)+len(fates) == 0 {
		return
	}
	now := n.stamp()
	for _, tick := range ticks {
		n.posted = append(n.posted, note{tickNote, now, tick})
		n.unwritten += len(tick)
		n.lastTick = now
	}
	for _, some := range fates {
		n.posted = append(n.posted, note{fatesNote, now, some})
	}
}

// ReplaceTicks posts ticks that make all earlier ones needless.
func (n *Notes) ReplaceTicks(ticks [][]byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.needed = n.stamp()
	n.post(ticks, nil)
}

// ForgetTicks says that the next start does not need those that are older than age.
func (n *Notes) ForgetTicks(age time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.needed = max(n.needed, n.now()-age.Milliseconds())
}

// flush writes what has been posted, and the state if that has changed. It is called with busy held, as is every method below but Find.
func (n *Notes) flush() error {
	n.mu.Lock()
	posted, ticks := n.posted, n.unwritten
	now := state{needed: n.needed, gap: max(n.gap, n.notedGap), owed: int64(len(n.owedList.all))}
	for _, s := range n.segments.unsettled {
		now.open = append(now.open, openSegment{s.number, s.written})
	}
	hasOutlivedTicks := n.saved.needed <= n.lastTick && n.lastTick < n.needed
	if len(posted) > 0 || hasOutlivedTicks || now.differs(&n.saved) {
		posted = append(posted, note{stateNote, n.stamp(), now.encode()})
		n.saved = now
	}
	n.posted = nil
	n.mu.Unlock()

	for _, one := range posted {
		n.add(one)
		n.count(one)
	}
	if n.newest == nil || len(n.newest.tail) == 0 {
		return nil
	}
	if err := n.withRoom(0, n.newest.write); err != nil {
		n.fail(err)
		if !isNoSpace(err) && n.newest.file != nil {
			n.moveTail()
		}
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dirty, n.unwritten = n.newest.file, n.unwritten-ticks
	return nil
}

func (n *Notes) add(one note) {
	if n.newest == nil {
		n.newest = &growingNotes{notesFile: notesFile{folder: n.folder, number: one.posted, size: int64(len(magic))}, table: newTable(), written: int64(len(magic))}
		n.mu.Lock()
		n.notes += n.newest.size
		n.mu.Unlock()
	}
	n.newest.end = one.posted + 1
	offset := n.newest.add(one)
	if one.kind != fatesNote {
		return
	}
	isIndexed := n.isIndexed()
	_ = decodeFates(one.content, func(f *Fate) { // these bytes have never left memory
		if isIndexed(f) {
			n.newest.table.addFate(f, offset)
		}
	})
}

// moveTail gives the notes that could not be written to a new file, since the newest one may never take another byte.
func (n *Notes) moveTail() {
	g := n.newest
	_ = g.file.Close() // it has failed already
	g.table.all.Free()
	n.locked(func() { n.notes -= int64(len(g.tail)) })
	g.size, n.newest = g.written, nil
	if g.written > int64(len(magic)) {
		n.files = append(n.files, new(g.notesFile))
	} else {
		g.delete()
	}
	placeFrames(g.tail, int64(len(magic)))
	_ = readNotes(io.MultiReader(strings.NewReader(magic), bytes.NewReader(g.tail)), func(_ int64, one note) error { // these bytes have never left memory
		n.add(one)
		return nil
	}, nil)
}

// count tells the segments of a note's fates.
func (n *Notes) count(one note) {
	if one.kind != fatesNote {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	var s *segment
	_ = decodeFates(one.content, func(f *Fate) {
		if s == nil || s.number != f.At.Segment {
			s = n.segments.get(f.At.Segment)
		}
		n.segments.count(s, f, one.posted)
	})
}

// roll completes the newest file, if it is due or forced, and has been written.
func (n *Notes) roll(forced bool) {
	g := n.newest
	if g == nil || len(g.tail) > 0 {
		return
	}
	n.mu.Lock()
	// The table is rolled a little before it would double.
	isDue := g.table.entries >= n.tableBuckets()*(usualSlots-2) || g.size >= min(n.quota/filesPerQuota, mostFileBytes) ||
		n.now()-g.number >= max(n.KeepFor/filesPerReach, 10*time.Second).Milliseconds()
	n.mu.Unlock()
	if !isDue && !forced {
		return
	}
	f := new(g.notesFile)
	n.files, n.newest = append(n.files, f), nil
	if err := f.writeIndex(g.table); err != nil {
		n.fail(err)
	}
	g.table.all.Free()
	if err := syncAll(g.file); err != nil {
		n.fail(err)
	}
	_ = g.file.Close() // it has been synced
}

// checkNewest begins another file if somebody has deleted the newest, and reports whether that was so.
func (n *Notes) checkNewest() bool {
	if g := n.newest; g == nil || len(g.tail) > 0 || !n.isDeleted(g.name()) {
		return false
	}
	n.noteDamage(n.newest.name(), fs.ErrNotExist, n.newest.end)
	n.roll(true)
	return true
}

// oldestNeeded is the time from which a start would read the notes. It is called with the folder's lock held.
func (n *Notes) oldestNeeded() int64 {
	if open := n.segments.unsettled; len(open) > 0 {
		return min(n.needed, open[0].number)
	}
	return n.needed
}

// expire deletes the files that no segment and no start needs. Those that say which spans are owed go only for want of room.
func (n *Notes) expire() {
	for len(n.files) > 0 {
		n.mu.Lock()
		before := n.oldestNeeded()
		if all := n.segments.all; len(all) > 0 {
			before = min(before, all[0].number)
		}
		if owed := n.owedList.all; len(owed) > 0 && n.used() <= n.inputQuota() {
			before = min(before, owed[0].Number)
		}
		isOver := n.files[0].end <= before && n.replay == nil
		n.mu.Unlock()
		if !isOver {
			return
		}
		n.files[0].delete()
		n.files = n.files[1:]
	}
}

// recount gives filters to the newest files, and brings the sums up to date.
func (n *Notes) recount() {
	n.mu.Lock()
	from, room, recalls, isFailing := n.oldestNeeded(), int64(n.FilterBytes), n.KeepFor > 0, n.failure != nil
	n.mu.Unlock()
	var needed, memory int64
	if g := n.newest; g != nil {
		needed, memory = g.size, int64(g.table.buckets*bucketBytes)
	}
	for _, f := range slices.Backward(n.files) {
		if f.end > from {
			needed += f.size + f.indexSize
		}
		if f.filter == nil && f.indexSize/4 < room && recalls && !isFailing {
			if err := f.loadFilter(); err != nil {
				n.fail(err)
			}
		}
		room -= max(f.indexSize/4, filterBucketBytes)
		if room <= 0 || !recalls {
			f.dropFilter()
		} else if f.filter != nil {
			memory += int64(f.buckets * filterBucketBytes)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.neededNotes, n.memory = needed, memory
}

// Find returns the fates of a trace, oldest first, as far as they have been flushed. With everywhere set it reads a bucket
// of every index. Otherwise it looks only as far back as the filters reach, and a miss seldom reads the disk.
// If the note of a recall is damaged, the drops before it are left out, since those spans may have been sent.
func (n *Notes) Find(id pcommon.TraceID, everywhere bool) (fates []Fate, err error) {
	n.busy.Lock()
	defer n.busy.Unlock()
	first := len(n.files)
	n.mu.Lock()
	room := int64(n.FilterBytes)
	n.mu.Unlock()
	if everywhere {
		room = math.MaxInt64
	}
	for ; first > 0 && n.files[first-1].indexSize/4 < room; first-- {
		room -= max(n.files[first-1].indexSize/4, filterBucketBytes)
	}
	for _, f := range n.files[first:] {
		if fates, err = f.find(fates, id); err != nil {
			return nil, err
		}
	}
	if g := n.newest; g != nil {
		return g.readFates(fates, g, g.table.findNotes(id), id)
	}
	return fates, nil
}
