package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Patience is how long a write may take, before the node goes on without its disk. It is well within the 10 s that an SDK gives an export.
const Patience = 2 * time.Second

// LogShare says that log records may take one part in so many of the quota.
const LogShare = 4

var (
	// ErrFull refuses spans until some that are undecided or owed have left.
	ErrFull = errors.New("undecided and unsent spans fill the journal (max_disk_mib, or half of the disk's free space); try again later")
	// ErrTooLarge refuses spans for good.
	ErrTooLarge = errors.New("a request is over half of max_disk_mib")
	// ErrHangs is the failure of a disk that has taken too long.
	ErrHangs = errors.New("the disk does not answer")
	// ErrLaterFormat is a journal that only a later release can read.
	ErrLaterFormat = errors.New("a later release wrote it")

	errNoSpace = errors.New("half of the disk's free space is too little for the window")
)

// The kinds of file. Each name is one or three numbers in hex, and one of these.
const (
	openSuffix        = ".open"
	settledSuffix     = ".spans"
	openLogsSuffix    = ".open-logs"
	settledLogsSuffix = ".logs"
	summarySuffix     = ".summary"
	notesSuffix       = ".notes"
	indexSuffix       = ".index"
	owedSuffix        = ".owed"
	owedLogsSuffix    = ".owed-logs"
)

// HasSpans reports whether a file with this name is a segment. An owed file has only copies.
func HasSpans(name string) bool {
	return parseName(name, openSuffix, 1) != nil || parseName(name, settledSuffix, 3) != nil
}

func fileName(suffix string, number int64, more ...int64) string {
	name := fmt.Sprintf("%012x", number)
	for _, n := range more {
		name += "-" + strconv.FormatUint(uint64(n), 16)
	}
	return name + suffix
}

// parseName returns nil for a name that fileName would not give.
func parseName(name, suffix string, count int) (numbers []int64) {
	stem, ok := strings.CutSuffix(name, suffix)
	for text := range strings.SplitSeq(stem, "-") {
		n, _ := strconv.ParseUint(text, 16, 64)
		numbers = append(numbers, int64(n))
	}
	if !ok || len(numbers) != count || numbers[0] <= 0 || fileName(suffix, numbers[0], numbers[1:]...) != name {
		return nil
	}
	return numbers
}

// parseEither is parseName for a kind of file that has one suffix for spans, and one for logs.
func parseEither(name, ofSpans, ofLogs string, count int) (numbers []int64, isLogs bool) {
	if numbers = parseName(name, ofSpans, count); numbers != nil {
		return numbers, false
	}
	return parseName(name, ofLogs, count), true
}

// folder is what the parts of a journal share: the disk, the time, the quota, and what has gone wrong.
// Every time is in Unix milliseconds, but never goes back, even from one run to the next.
type folder struct {
	disk  Disk
	clock func() time.Time
	// inline says that no goroutine may be started.
	inline bool
	// evict deletes the oldest settled segment, and reports whether there was one.
	evict func() bool

	// mu guards the rest, and the lists of every part. Nobody holds it while using the disk.
	mu sync.Mutex
	Limits
	// ahead is added to the clock. last is the latest stamp.
	ahead, last int64
	// quota is MaxBytes, or half of the space that there is.
	quota int64
	// These are the bytes of each kind of file. neededNotes is the part of notes that a start would read.
	open, settled, notes, neededNotes, owed int64
	// logs is the part of open and settled that has log records, and openLogs the part of open.
	logs, openLogs int64
	// hasNewNames says that files have been made since the last Sync.
	hasNewNames bool

	// failure is why spans go to memory, until a write succeeds again.
	failure  error
	failedAt int64
	damaged  int64
	damage   error
	// gap is when the newest dropped spans that are missing were dropped, but for those of this run's NoteGap, which notedGap is for.
	gap, notedGap int64
}

func (f *folder) now() int64 { return f.clock().UnixMilli() + f.ahead }

// stamp is a time that has not been given out before. Files are numbered with it.
func (f *folder) stamp() int64 {
	f.last = max(f.now(), f.last+1)
	return f.last
}

func (f *folder) used() int64 { return f.open + f.settled + f.notes + f.owed }

// pinned is the bytes that cannot give way.
func (f *folder) pinned() int64 { return f.open + f.neededNotes + f.owed }

// inputQuota leaves room for notes, and for copying owed spans forward.
func (f *folder) inputQuota() int64 { return f.quota - f.quota/16 }

// The methods below are called without the lock.

func (f *folder) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failure, f.failedAt = err, f.now()
}

// noteDamage takes the time up to which dropped spans may be missing because of it.
func (f *folder) noteDamage(name string, err error, gap int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.damaged++
	f.damage, f.gap = fmt.Errorf("%s: %w", name, err), max(f.gap, min(gap, f.now()))
}

func isNoSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// withRoom gives up the oldest dropped spans until bytes more fit the quota, and for as long as the disk is too full for write.
func (f *folder) withRoom(bytes int, write func() error) error {
	for f.isOver(int64(bytes)) && f.evict() {
		continue
	}
	err := write()
	for isNoSpace(err) && f.evict() {
		err = write()
	}
	return err
}

func (f *folder) isOver(more int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.used()+more > f.quota
}

// create returns a file that has its magic.
func (f *folder) create(name string) (File, error) {
	file, err := f.disk.Create(name)
	if err != nil {
		return nil, err
	}
	if _, err := file.WriteAt([]byte(magic), 0); err != nil {
		return nil, errors.Join(err, file.Close(), f.disk.Remove(name))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hasNewNames = true
	return file, nil
}

// halfWritten begins the name of a file until it is complete.
const halfWritten = "new-"

// writeWhole gives a file its name only once it is complete, and if asked, synced.
func (f *folder) writeWhole(name string, data []byte, synced bool) error {
	return f.withRoom(len(data), func() error {
		file, err := f.disk.Create(halfWritten + name)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(data, 0)
		if err == nil && synced {
			err = file.Sync()
		}
		if err := errors.Join(err, file.Close()); err != nil {
			_ = f.disk.Remove(halfWritten + name) // the next start would
			return err
		}
		return f.disk.Rename(halfWritten+name, name)
	})
}

// use opens a file for one call.
func (f *folder) use(name string, read func(File) error) error {
	file, err := f.disk.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return read(file)
}

func (f *folder) isDeleted(name string) bool {
	return errors.Is(f.use(name, func(File) error { return nil }), fs.ErrNotExist)
}

// remove gives up on a file that will not go, which the next start finds again.
func (f *folder) remove(name string) {
	if err := f.disk.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.fail(err)
	}
}

// Within returns ErrHangs if work takes longer than patience, and leaves it running.
func Within[T any](patience time.Duration, work func() (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-time.After(patience):
		return none, ErrHangs
	}
}

func (f *folder) within(patience time.Duration, work func() error) error {
	if f.inline {
		return work()
	}
	_, err := Within(patience, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

// without returns a list that has all but one of the items. It leaves the old list as it is, for whoever is reading that.
func without[T comparable](list []T, item T) []T {
	if len(list) > 0 && list[0] == item {
		return list[1:]
	}
	return slices.DeleteFunc(slices.Clone(list), func(other T) bool { return other == item })
}

func (f *folder) locked(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}
