package line

import (
	"os"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/memory"
)

const (
	// slabSize is how much memory a pool takes at a time: enough for huge pages.
	slabSize = 8 << 20
	// typicalLine sizes a block's index, which grows if its lines are shorter.
	typicalLine = 240
)

// BlockPool reuses blocks, the latest released first, since that is likeliest to be
// in cache. It never holds more than were in use at once. They lie outside
// Go's heap, where they would be matched by as much garbage.
type BlockPool struct {
	// MaxLong, unless it is 0, bounds the blocks that are made for lines too long for the pool's own. Set it before the first use.
	MaxLong int
	long    atomic.Int64

	size int
	mu   sync.Mutex
	free []*Block
	// These are what is left of the last slabs.
	text    []byte
	extents []Extent
	ids     []pcommon.TraceID
}

// NewBlockPool returns a pool of blocks with room for size bytes.
func NewBlockPool(size int) *BlockPool { return &BlockPool{size: size} }

// Warm makes the system hand over that many bytes of blocks now, for a job that
// is waiting to begin anyway.
func (p *BlockPool) Warm(bytes int) {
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

// Trim gives the memory of the free blocks back to the system.
func (p *BlockPool) Trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.free {
		memory.Discard(b.buf)
		memory.Discard(b.IDs[:cap(b.IDs)])
		memory.Discard(b.Extents[:cap(b.Extents)])
	}
}

// hasRoom reports whether get may be asked for size bytes.
func (p *BlockPool) hasRoom(size int) bool {
	return size <= p.size || p.MaxLong == 0 || int(p.long.Load())+size <= p.MaxLong
}

// get returns a block with one reference and room for at least size bytes.
func (p *BlockPool) get(size int) *Block {
	p.mu.Lock()
	defer p.mu.Unlock()
	var b *Block
	switch last := len(p.free) - 1; {
	case size > p.size:
		b = &Block{buf: make([]byte, size+2*Padding), pool: p}
		p.long.Add(int64(size))
	case last >= 0:
		b, p.free = p.free[last], p.free[:last]
	default:
		b = p.carve()
	}
	b.refs.Store(1)
	return b
}

func (p *BlockPool) carve() *Block {
	n := p.size + 2*Padding
	lines := n / typicalLine
	if len(p.text) < n {
		// The slabs last as long as p, to which every block points. The count is bounded since tiny blocks are mostly padding.
		blocks := min(max(slabSize/p.size, 1), 512)
		p.text = memory.OffHeapSlice[byte](p, blocks*n)
		p.extents, p.ids = memory.OffHeapSlice[Extent](p, blocks*lines), memory.OffHeapSlice[pcommon.TraceID](p, blocks*lines)
	}
	b := &Block{buf: p.text[:n:n], pool: p}
	b.Extents, b.IDs = p.extents[:0:lines], p.ids[:0:lines]
	p.text, p.extents, p.ids = p.text[n:], p.extents[lines:], p.ids[lines:]
	return b
}
