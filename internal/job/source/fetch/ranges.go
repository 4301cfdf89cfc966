package fetch

import (
	"context"
	"io"
	"sync"
)

// ranges reads the rest of a resource as consecutive ranges, several at once, and delivers
// them in order. It asks for a new range only when the caller has used one up, so a caller
// that pauses holds it back. The resource must have a validator and a size.
type ranges struct {
	ctx      context.Context
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	res      *resource
	hedger   *hedger // nil if hedging is off
	unhedged unhedgedReads
	free     chan []byte

	next    int64                // the first byte not yet asked for
	pending chan (<-chan result) // in file order
	current []byte               // the buffer being delivered
	unread  []byte               // the rest of current
}

// result is a whole range in a buffer from ranges.buffer, or an error.
type result struct {
	data []byte
	err  error
}

func newRanges(ctx context.Context, res *resource, h *hedger, offset int64) *ranges {
	ctx, cancel := context.WithCancel(ctx)
	parallel := res.client.cfg.Ranges.Parallel
	r := &ranges{
		ctx: ctx, cancel: cancel, res: res, hedger: h, next: offset,
		free:    make(chan []byte, parallel+1),
		pending: make(chan (<-chan result), parallel),
	}
	if h != nil {
		r.workers.Go(r.hedgeSlowReads)
	}
	return r
}

// Read must not be called again after an error.
func (r *ranges) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		r.recycle(r.current)
		r.current = nil
		r.request()
		if len(r.pending) == 0 {
			return 0, io.EOF
		}
		got := <-<-r.pending // a worker answers at once when r.ctx ends
		if got.err != nil {
			return 0, got.err
		}
		r.current, r.unread = got.data, got.data
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// request starts as many ranges as there is room for.
func (r *ranges) request() {
	for len(r.pending) < cap(r.pending) && r.next < r.res.version.size {
		start := r.next
		end := min(start+int64(r.res.client.cfg.Ranges.Size), r.res.version.size)
		r.next = end
		done := make(chan result, 1)
		r.pending <- done
		r.workers.Go(func() {
			if r.hedger == nil {
				done <- r.fetch(r.ctx, start, end, false)
			} else {
				done <- r.fetchHedged(start, end)
			}
		})
	}
}

// fetch reads one range. With once set it gives up at the first failure.
func (r *ranges) fetch(ctx context.Context, start, end int64, once bool) result {
	s := stream{ctx: ctx, res: r.res, offset: start, end: end, part: true, once: once}
	defer s.close()
	data := r.buffer()[:end-start]
	if _, err := io.ReadFull(&s, data); err != nil {
		r.recycle(data)
		return result{err: err}
	}
	return result{data: data}
}

func (r *ranges) buffer() []byte {
	select {
	case buf := <-r.free:
		return buf
	default:
		return make([]byte, r.res.client.cfg.Ranges.Size)
	}
}

func (r *ranges) recycle(buf []byte) {
	if buf == nil {
		return
	}
	select {
	case r.free <- buf:
	default:
	}
}

func (r *ranges) close() {
	r.cancel()
	r.workers.Wait()
}
