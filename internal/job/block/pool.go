package block

import (
	"os"
	"sync"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/offheap"
)

const (
	// slabSize is how much memory a pool takes at a time: enough for huge pages.
	slabSize = 8 << 20
	// heapBytes of slabs come from Go's heap, which keeps the garbage collector from running all
	// the time. Any more there would only be matched by as much garbage.
	heapBytes = 16 << 20
	// typicalLine sizes a block's index, which grows if its lines are shorter.
	typicalLine = 240
)

// Pool reuses blocks, the latest released first, since that is likeliest to be
// in cache. It never holds more than were in use at once.
type Pool struct {
	size   int
	mu     sync.Mutex
	free   []*Block
	slab   []byte
	onHeap int
}

// NewPool returns a pool of blocks with room for size bytes.
func NewPool(size int) *Pool { return &Pool{size: size} }

// Warm makes the system hand over that many bytes of blocks now, for a job that
// is waiting to begin anyway.
func (p *Pool) Warm(bytes int) {
	for range bytes / p.size {
		b := p.get(p.size)
		defer b.Release()
		for i := 0; i < len(b.buf); i += os.Getpagesize() {
			b.buf[i] = 1
		}
		clear(b.IDs[:cap(b.IDs)])
		clear(b.Extents[:cap(b.Extents)])
	}
}

// get returns a block with one reference and room for at least size bytes.
func (p *Pool) get(size int) *Block {
	p.mu.Lock()
	defer p.mu.Unlock()
	var b *Block
	switch last := len(p.free) - 1; {
	case size > p.size:
		b = &Block{buf: make([]byte, size+2*line.Padding), pool: p}
	case last >= 0:
		b, p.free = p.free[last], p.free[:last]
	default:
		b = p.carve()
	}
	b.refs.Store(1)
	return b
}

func (p *Pool) carve() *Block {
	n := p.size + 2*line.Padding
	if len(p.slab) < n {
		p.slab = p.newSlab(min(max(slabSize/p.size, 1), 512) * n) // tiny blocks are mostly padding
	}
	b := &Block{buf: p.slab[:n:n], pool: p}
	b.Extents, b.IDs = make([]line.Extent, 0, n/typicalLine), make([]pcommon.TraceID, 0, n/typicalLine)
	p.slab = p.slab[n:]
	return b
}

func (p *Pool) newSlab(size int) []byte {
	if p.onHeap >= heapBytes {
		return offheap.Bytes(p, size) // every block points to p
	}
	p.onHeap += size
	slab := make([]byte, size)
	offheap.PreferHugePages(slab)
	return slab
}
