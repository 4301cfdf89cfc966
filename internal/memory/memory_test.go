package memory_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tailbatch/tailbatch/internal/memory"

	"github.com/stretchr/testify/assert"
)

func TestAFullNodeHasRoomLeftToDecide(t *testing.T) {
	account := memory.NewAccount(1600)
	assert.True(t, account.Reserve(1400))
	assert.False(t, account.Reserve(1), "new spans stop at seven eighths")
	assert.True(t, account.Spare(100))
	assert.False(t, account.Spare(101), "peers' evidence stops at fifteen sixteenths")
	account.Force(500)
	assert.Equal(t, 1900, account.Used())
	account.Release(501)
	assert.True(t, account.Reserve(1))
}

func TestReservationsSideBySideNeverPassTheLimit(t *testing.T) {
	account := memory.NewAccount(80_000)
	var granted atomic.Int64
	var senders sync.WaitGroup
	for range 8 {
		senders.Go(func() {
			for account.Reserve(7) {
				granted.Add(7)
			}
		})
	}
	senders.Wait()
	assert.EqualValues(t, 70_000, granted.Load())
	assert.Equal(t, 70_000, account.Used())
}

func TestMemoryOutsideTheHeapStartsAsZerosAndIsGivenBack(t *testing.T) {
	before := memory.Mapped()
	block, owned := memory.MakeOffHeap[uint64](1000), memory.NewOwned[byte](1<<20)
	assert.Equal(t, make([]uint64, 1000), block.Items)
	assert.Len(t, owned.Items, 1<<20)
	if runtime.GOOS != "windows" {
		assert.EqualValues(t, memory.RoundToPages(8000)+1<<20, memory.Mapped()-before)
	}
	for range 2 { // a second Free does nothing
		block.Free()
		owned.Free()
		assert.Equal(t, before, memory.Mapped())
	}
	assert.Empty(t, block.Items)
}
