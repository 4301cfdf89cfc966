package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const identityName = "identity"

// Identity lets each run on a journal carry on as the same member of its fleet.
type Identity struct {
	ID uint64
	// Runs counts them, this one too.
	Runs uint64
}

// Options are for Open.
type Options struct {
	Limits
	// Clock gives the time of day.
	Clock func() time.Time
	// Simulated starts no goroutine. ID, if it is not 0, is for a journal that is new.
	Simulated bool
	ID        uint64
}

// Open takes over what a disk has, and reads only the names and the newest notes. It fails if a later release wrote that,
// or if the disk cannot be written. A disk that is only full is no error, but a Failure in the Stats.
func Open(disk Disk, o Options) (*Journal, error) {
	f := &folder{disk: disk, clock: o.Clock, inline: o.Simulated, Limits: o.Limits}
	j := &Journal{folder: f, segments: &segments{folder: f}, Owed: &OwedFiles{folder: f}}
	j.Appender = &Appender{folder: f, segments: j.segments}
	j.LogAppender = &Appender{folder: f, segments: j.segments, isLogs: true}
	j.Notes = &Notes{folder: f, segments: j.segments, owedList: j.Owed}
	f.evict = func() bool { return j.segments.removeOldest(false, func(*segment) bool { return true }) }

	sizes, err := disk.List()
	if err != nil {
		return nil, err
	}
	if j.identity, err = j.readIdentity(); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		j.addFile(name, sizes)
	}
	j.readState()
	f.ahead = max(f.last-f.now(), 0)
	j.measureSpace()

	if j.identity.ID == 0 {
		j.identity.ID = o.ID
	}
	if j.identity.ID == 0 {
		j.identity.ID = rand.Uint64() | 1
	}
	j.identity.Runs++
	if err := j.saveIdentity(); isNoSpace(err) {
		// The next run could not tell this one's messages from its own, so this one is a new member.
		j.identity.ID += j.identity.Runs + uint64(f.now())
		j.fail(err)
	} else if err != nil {
		return nil, err
	}
	return j, nil
}

// readIdentity returns the zero value if there is none that can be read.
func (j *Journal) readIdentity() (identity Identity, err error) {
	err = j.use(identityName, func(file File) error {
		start := make([]byte, len(magic))
		if _, err := file.ReadAt(start, 0); err != nil {
			return err
		}
		body, err := readFrame(file, int64(len(magic)))
		if err != nil {
			return err
		}
		// The version is in the body too, where a checksum tells it from damage.
		in := fields{data: body}
		if version := in.bytes(1)[0]; version != magic[len(magic)-1] {
			return fmt.Errorf("%w, in version %d of the format", ErrLaterFormat, version)
		}
		identity = Identity{ID: in.fixed(), Runs: in.fixed()}
		return in.err
	})
	if !IsDamage(err) {
		return identity, err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		j.noteDamage(identityName, err, 0)
	}
	return Identity{}, nil
}

func (i Identity) encode() []byte {
	return wholeFile(le.AppendUint64(le.AppendUint64([]byte(magic[len(magic)-1:]), i.ID), i.Runs))
}

func (j *Journal) saveIdentity() error {
	j.mu.Lock()
	identity := j.identity
	j.mu.Unlock()
	if err := j.writeWhole(identityName, identity.encode(), true); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.savedIdentity, j.hasNewNames = identity, true
	return nil
}

// addFile is called in the order of the names. It leaves a stranger's files alone.
func (j *Journal) addFile(name string, sizes map[string]int64) {
	size := sizes[name]
	if n, isLogs := parseEither(name, openSuffix, openLogsSuffix, 1); n != nil {
		j.segments.add(&segment{number: n[0], isLogs: isLogs, size: size, written: size, summaryBytes: sizes[fileName(summarySuffix, n[0])]})
		j.last = max(j.last, n[0])
	} else if n, isLogs := parseEither(name, settledSuffix, settledLogsSuffix, 3); n != nil {
		j.segments.add(&segment{number: n[0], isLogs: isLogs, size: size, written: size, state: settled, dropped: n[1], settledAt: n[2], summaryBytes: sizes[fileName(summarySuffix, n[0])]})
		j.last = max(j.last, n[0], n[2])
	} else if n, isLogs := parseEither(name, owedSuffix, owedLogsSuffix, 3); n != nil && n[1] > 0 && n[1] <= math.MaxInt32 {
		j.Owed.all = append(j.Owed.all, Owed{Number: n[0], IsLogs: isLogs, Spans: int32(n[1]), Tenant: uint64(n[2]), Bytes: int32(min(size, math.MaxInt32))})
		j.owed += j.Owed.all[len(j.Owed.all)-1].blocks()
		j.last = max(j.last, n[0])
	} else if n := parseName(name, notesSuffix, 1); n != nil {
		f := &notesFile{folder: j.folder, number: n[0], end: n[0] + 1, size: size, indexSize: sizes[fileName(indexSuffix, n[0])]}
		if before := j.Notes.files; len(before) > 0 {
			before[len(before)-1].end = f.number
		}
		j.Notes.files = append(j.Notes.files, f)
		j.notes += f.size + f.indexSize
		j.last = max(j.last, n[0])
	} else if n := parseName(name, summarySuffix, 1); n != nil && j.segments.get(n[0]) == nil { // its segment's name comes first
		j.remove(name)
	} else if n := parseName(name, indexSuffix, 1); n != nil && sizes[fileName(notesSuffix, n[0])] == 0 || strings.HasPrefix(name, halfWritten) {
		j.remove(name)
	}
}

// readState finds the last state, and counts the files that it lists and that are gone. If one cannot be read, an earlier one will do.
func (j *Journal) readState() {
	var last *state
	for _, f := range slices.Backward(j.Notes.files) {
		_ = f.read(false, func(_ int64, n note) error {
			f.end, j.last = max(f.end, n.posted+1), max(j.last, n.posted)
			if s, err := decodeState(n.content); n.kind == stateNote && err == nil {
				last = &s
			}
			return nil
		})
		if last != nil {
			break
		}
	}
	if last == nil {
		return
	}
	j.Notes.saved, j.Notes.needed, j.Notes.lastTick, j.gap = *last, last.needed, j.last, max(j.gap, last.gap)
	for _, was := range last.open {
		if s := j.segments.get(was.number); s == nil {
			j.noteDamage(fileName(openSuffix, was.number), fs.ErrNotExist, j.last)
		} else {
			s.written = max(s.written, was.size) // the replay counts what is missing
		}
	}
	if missing := last.owed - int64(len(j.Owed.all)); missing > 0 {
		j.noteDamage(fmt.Sprintf("%d of the %s files", missing, owedSuffix), fs.ErrNotExist, 0)
		j.damaged += missing - 1
	}
}
