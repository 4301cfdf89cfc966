package host

import (
	"context"
	"os"
	"runtime/debug"
	"sync"
	"time"
)

// Go lets the heap grow to twice what is in use, and a component has no say in that. A window of small traces is nearly all
// tables, which lie on the heap, so the process would grow by three times max_memory_mib, where the manual promises two.
// GOMEMLIMIT is no default that a component could set: it does not know what the other components need, and the
// runtime spends up to half the CPU on a limit that is too low. memory_limiter would refuse spans that the window has room for.

const (
	// tightPercent stands in for GOGC.
	tightPercent = 25
	lookEvery    = 100 * time.Millisecond
	// easeAfter outlasts the emptying of a small window, which makes the most garbage. Each change also stops the world.
	easeAfter = 10 * time.Second
)

// LimitGarbage has Go collect sooner while a window is nearly full, until stop is called. It does nothing if the operator has set GOGC.
func LimitGarbage(nearlyFull func() bool) (stop func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		var lastFull time.Time
		tight, ticks := false, time.Tick(lookEvery)
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-ticks:
			}
			if nearlyFull() {
				lastFull = time.Now()
			}
			if want := time.Since(lastFull) <= easeAfter; want != tight {
				tight = want
				countFullWindow(tight)
			}
		}
		if tight {
			countFullWindow(false)
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// countFullWindow adds one, or takes one away. They all share the process's one setting.
func countFullWindow(add bool) {
	process.Lock()
	defer process.Unlock()
	if process.fullWindows == 0 {
		process.usualGCPercent = debug.SetGCPercent(tightPercent)
	}
	if add {
		process.fullWindows++
	} else {
		process.fullWindows--
	}
	if process.fullWindows == 0 {
		debug.SetGCPercent(process.usualGCPercent)
	}
}
