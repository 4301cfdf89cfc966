package window

import (
	"fmt"
	"os"
	"unsafe"
)

// tempListBytes is how much of a tempList waits in memory for the next write.
const tempListBytes = 128 << 10

// tempList is a list that grows with a job's input, and is only ever read from start to end. So it lies in a temporary
// file, unless it is short. Where that file cannot be written, the list goes on in memory. T must hold no pointer.
type tempList[T any] struct {
	file *os.File
	// written items are in the file, and tail has the rest.
	written int
	tail    []T
	// failure is why no more is written.
	failure error
}

func bytesOf[T any](items []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(items))), len(items)*int(unsafe.Sizeof(*new(T))))
}

func (l *tempList[T]) len() int { return l.written + len(l.tail) }

// bytes is its memory, with as much again for the garbage that Go lets grow beside it.
func (l *tempList[T]) bytes() int { return 2 * len(bytesOf(l.tail[:cap(l.tail)])) }

func (l *tempList[T]) append(items ...T) {
	l.tail = append(l.tail, items...)
	if len(bytesOf(l.tail)) >= tempListBytes && l.failure == nil {
		l.failure = l.write()
	}
}

func (l *tempList[T]) write() (err error) {
	if l.file == nil {
		if l.file, err = os.CreateTemp("", "tailbatch-"); err != nil {
			return err
		}
		_ = os.Remove(l.file.Name()) // so that nothing is left after a kill; where an open file must stay, close removes it
	}
	if _, err := l.file.Write(bytesOf(l.tail)); err != nil {
		return err
	}
	l.written += len(l.tail)
	l.tail = l.tail[:0]
	return nil
}

// each visits every item, in order.
func (l *tempList[T]) each(visit func(*T)) error {
	piece := make([]T, min(l.written, tempListBytes/int(unsafe.Sizeof(*new(T)))))
	for at := 0; at < l.written; at += len(piece) {
		piece = piece[:min(len(piece), l.written-at)]
		if _, err := l.file.ReadAt(bytesOf(piece), int64(at)*int64(unsafe.Sizeof(piece[0]))); err != nil {
			return fmt.Errorf("read the job's temporary file: %w", err)
		}
		for i := range piece {
			visit(&piece[i])
		}
	}
	for i := range l.tail {
		visit(&l.tail[i])
	}
	return nil
}

// explain adds to an error about memory, if the list takes more than it should.
func (l *tempList[T]) explain(err error) error {
	if err == nil || l.failure == nil {
		return err
	}
	return fmt.Errorf("%w; the ids that were read are in memory because a temporary file could not be written, so set TMPDIR: %w", err, l.failure)
}

func (l *tempList[T]) close() {
	if l.file != nil {
		l.file.Close()
		_ = os.Remove(l.file.Name()) // it has gone already, on most systems
	}
	*l = tempList[T]{}
}
