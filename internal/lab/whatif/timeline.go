package whatif

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/recording"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

// A file is read ahead by leastAhead requests, and by up to mostAhead while they have fewer than lookaheadSpans spans.
const leastAhead, mostAhead, lookaheadSpans = 9, 101, 10_000

// arrival is a request, and the time at which it is taken to arrive. Its times are counted from 1970.
type arrival struct {
	recording.Request
	spans int
	// ended is when half of its spans had ended.
	ended time.Duration
	// at is ended, unless most of the requests read ahead are earlier: one service whose clock is fast must not end every window.
	at time.Duration
	// ahead counts the requests that were read ahead, and latest is the greatest of their times.
	ahead  int
	latest time.Duration
}

// track reads one file. It is open only while the timeline is within it, so rotated files cost nothing.
type track struct {
	recording.File
	begin time.Duration
	next  func() (recording.Request, error, bool)
	stop  func()
	ahead []arrival
}

func (t *track) open(read func(int)) error {
	t.next, t.stop = iter.Pull2(t.Requests(read))
	return t.fill()
}

func (t *track) close() {
	if t.stop != nil {
		t.stop()
	}
	*t = track{File: t.File, begin: t.begin}
}

// fill reads ahead, and sets begin to the time of the next request, if there is one.
func (t *track) fill() error {
	spans := 0
	for _, a := range t.ahead {
		spans += a.spans
	}
	for len(t.ahead) < leastAhead || len(t.ahead) < mostAhead && spans < lookaheadSpans {
		r, err, more := t.next()
		if err != nil {
			return err
		} else if !more {
			break
		}
		var ends []time.Duration
		for span := range replay.Spans(r.Traces) {
			ends = append(ends, time.Duration(min(max(span.StartTimestamp(), span.EndTimestamp()), math.MaxInt64/2)))
		}
		t.ahead = append(t.ahead, arrival{Request: r, ended: median(ends), spans: len(ends)})
		spans += len(ends)
	}
	if len(t.ahead) > 0 {
		ends, first := make([]time.Duration, len(t.ahead)), &t.ahead[0]
		for i := range t.ahead {
			ends[i] = t.ahead[i].ended
		}
		first.at = first.ended
		first.latest = slices.Max(ends)
		first.ahead = len(ends)
		if first.at > median(ends) {
			first.at = slices.Min(ends)
		}
		t.begin = first.at
	}
	return nil
}

// median sorts its argument.
func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[(len(times)-1)/2]
}

// timeline merges files by time, and keeps the order within each, which is the order of arrival.
type timeline struct {
	// tracks are in the order of their next requests.
	tracks []*track
	// empty are the files with no span.
	empty []string
	// read and size count bytes as they are stored. size is 0 if it is not known, because a file is a pipe.
	read, size int64
}

func (l *timeline) count(bytes int) { l.read += int64(bytes) }

// add opens each file to find when its traffic begins.
func (l *timeline) add(files []recording.File) error {
	sized := true
	for _, file := range files {
		size, isKnown, err := file.Size()
		if err != nil {
			return err
		}
		t, before := &track{File: file}, l.read
		if err := t.open(l.count); err != nil || len(t.ahead) == 0 {
			t.close()
			if err != nil {
				return err
			}
			l.empty = append(l.empty, file.Name)
			l.read = before
			continue
		}
		l.size += size
		if !isKnown {
			sized = false // A pipe stays open, since it cannot be read again.
		} else {
			t.close()
			l.read = before
		}
		l.insert(t)
	}
	if !sized {
		l.size = 0
	}
	return nil
}

func (l *timeline) insert(t *track) {
	i, _ := slices.BinarySearchFunc(l.tracks, t, func(a, b *track) int { return cmp.Or(cmp.Compare(a.begin, b.begin), cmp.Compare(a.Path, b.Path)) })
	l.tracks = slices.Insert(l.tracks, i, t)
}

// next reports false after the last request.
func (l *timeline) next() (_ arrival, more bool, err error) {
	for len(l.tracks) > 0 {
		t := l.tracks[0]
		if t.next == nil {
			err = t.open(l.count)
		}
		if err != nil {
			return arrival{}, false, err
		}
		if len(t.ahead) == 0 {
			t.close()
			l.tracks = l.tracks[1:]
			continue
		}
		a := t.ahead[0]
		t.ahead = slices.Delete(t.ahead, 0, 1)
		err = t.fill()
		l.tracks = slices.Delete(l.tracks, 0, 1)
		l.insert(t)
		return a, err == nil, err
	}
	return arrival{}, false, nil
}

func (l *timeline) showProgress(ctx context.Context) {
	if l.size > 0 {
		progress.Set(ctx, float64(l.read)/float64(l.size), size(l.read)+" of "+size(l.size)+" read")
	} else {
		progress.Set(ctx, progress.Unknown, size(l.read)+" read")
	}
}

func (l *timeline) close() {
	for _, t := range l.tracks {
		t.close()
	}
}
