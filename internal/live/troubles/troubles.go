// Package troubles turns a node's counters into what has gone wrong lately. It has no clock.
package troubles

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/tailbatch/tailbatch/internal/secret"
	"github.com/tailbatch/tailbatch/internal/status"
)

const (
	// lasts is how long a trouble is told of once its counter has stopped.
	lasts = time.Minute
	// longestCause keeps a report small, whatever a backend answers.
	longestCause = 600
)

// Tracker is safe for concurrent use. The zero value is ready.
type Tracker struct {
	mu   sync.Mutex
	last map[status.TroubleKind]counter
}

type counter struct {
	// total is the last reading, which rose at rose. recent is the rise since the last quiet minute.
	total, recent int64
	rose          time.Time
	cause         string
}

// Count takes a counter's reading. cause may be nil.
func (t *Tracker) Count(now time.Time, kind status.TroubleKind, total int64, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.last[kind]
	if total <= c.total {
		return
	}
	if now.Sub(c.rose) >= lasts {
		c.recent = 0
	}
	if t.last == nil {
		t.last = map[status.TroubleKind]counter{}
	}
	t.last[kind] = counter{total: total, recent: c.recent + total - c.total, rose: now, cause: Of(kind, cause).Cause}
}

// Restart says that the counters begin at zero again.
func (t *Tracker) Restart() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for kind, c := range t.last {
		c.total = 0
		t.last[kind] = c
	}
}

// List has those whose counters rose lately.
func (t *Tracker) List(now time.Time) []status.Trouble {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := []status.Trouble{}
	for kind, c := range t.last {
		if now.Sub(c.rose) < lasts {
			list = append(list, status.Trouble{Kind: kind, Count: c.recent, Cause: c.cause})
		}
	}
	slices.SortFunc(list, func(a, b status.Trouble) int { return cmp.Compare(a.Kind, b.Kind) })
	return list
}

// Of returns one that counts nothing. cause may be nil.
func Of(kind status.TroubleKind, cause error) status.Trouble {
	if cause == nil {
		return status.Trouble{Kind: kind}
	}
	return status.Trouble{Kind: kind, Cause: status.Clip(secret.Hide(cause.Error()), longestCause)}
}
