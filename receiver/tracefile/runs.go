package tracefile

import (
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/tailbatch/tailbatch/internal/job/line"
)

// runBytes is the least that is read again for one line, unless the stream ends sooner.
const runBytes = 1 << 20

// blockRun is some whole blocks of a stream, which can be read again by themselves.
type blockRun struct {
	// offset and length are in the unpacked stream. lines and spans count those before it.
	offset, length int64
	lines, spans   int64
	digest         uint64
}

// runList divides a stream into runs as it is read.
type runList struct {
	runs []blockRun
	// hasher has the bytes of the last run. It is nil if no digests are made.
	hasher *xxh3.Hasher
}

// add takes the stream's next block, and returns the number of its run.
func (l *runList) add(b *line.Block) int {
	if n := len(l.runs); n == 0 || l.runs[n-1].length >= runBytes-runBytes/8 {
		next := blockRun{lines: b.FirstLine - 1, spans: b.SpansBefore}
		if n > 0 {
			next.offset = l.runs[n-1].offset + l.runs[n-1].length
		}
		l.runs = append(l.runs, next)
		l.resetDigest()
	}
	last := &l.runs[len(l.runs)-1]
	last.length += int64(len(b.Bytes()))
	last.digest = l.digest(b)
	return len(l.runs) - 1
}

func (l *runList) resetDigest() {
	if l.hasher != nil {
		l.hasher.Reset()
	}
}

// digest returns that of the blocks since the last reset, or 0 if none are made.
func (l *runList) digest(b *line.Block) uint64 {
	if l.hasher == nil {
		return 0
	}
	_, _ = l.hasher.Write(b.Bytes()) // it never fails
	return l.hasher.Sum64()
}

func (l *runList) bytes() int { return 2 * cap(l.runs) * int(unsafe.Sizeof(blockRun{})) }
