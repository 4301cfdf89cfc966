// Package garbage has Go collect sooner while some window is nearly full.
//
// Go lets the heap grow to twice what is in use. A window of small traces is nearly all tables, which
// lie on the heap. Doubled, they and the requests under way would take far more than twice the limit.
package garbage

import (
	"os"
	"runtime/debug"
	"sync"
	"time"
)

const (
	// tightPercent stands in for GOGC.
	tightPercent = 40
	// easeAfter outlasts the emptying of a small window, which makes the most garbage. Each change also stops the world.
	easeAfter = 10 * time.Second
)

// process counts the windows that are nearly full, since they share one setting.
var process struct {
	sync.Mutex
	tight, usualPercent int
}

// Guard follows one window. It does nothing if the operator has set GOGC. It is not safe for concurrent use.
type Guard struct {
	tight    bool
	lastFull time.Time
}

// Follow takes the present size of the window, with its requests under way.
func (g *Guard) Follow(now time.Time, used, limit int) {
	switch {
	case used > limit/8*5:
		g.lastFull = now
		g.tighten()
	case now.Sub(g.lastFull) > easeAfter:
		g.Ease()
	}
}

func (g *Guard) tighten() {
	if g.tight || os.Getenv("GOGC") != "" {
		return
	}
	process.Lock()
	defer process.Unlock()
	g.tight = true
	process.tight++
	if process.tight == 1 {
		process.usualPercent = debug.SetGCPercent(tightPercent)
	}
}

// Ease says that the window has room again, or is gone.
func (g *Guard) Ease() {
	if !g.tight {
		return
	}
	process.Lock()
	defer process.Unlock()
	g.tight = false
	process.tight--
	if process.tight == 0 {
		debug.SetGCPercent(process.usualPercent)
	}
}
