package audit

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/tailbatch/tailbatch/internal/secret"
	"github.com/tailbatch/tailbatch/internal/status"
)

const (
	// problemLasts is how long a problem is listed once its counter has stopped.
	problemLasts = time.Minute
	// longestCause keeps a report small, whatever a backend answers.
	longestCause = 600
)

// RecentProblems turns a node's counters into what has gone wrong lately. It is safe for concurrent use. The zero value is ready.
type RecentProblems struct {
	mu   sync.Mutex
	last map[status.ProblemKind]problemCounter
}

type problemCounter struct {
	// total is the last reading, which rose at rose. recent is the rise since the last quiet minute.
	total, recent int64
	rose          time.Time
	cause         string
}

// Count takes a counter's reading. cause may be nil.
func (t *RecentProblems) Count(now time.Time, kind status.ProblemKind, total int64, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.last[kind]
	if total <= c.total {
		return
	}
	if now.Sub(c.rose) >= problemLasts {
		c.recent = 0
	}
	if t.last == nil {
		t.last = map[status.ProblemKind]problemCounter{}
	}
	t.last[kind] = problemCounter{total: total, recent: c.recent + total - c.total, rose: now, cause: NewProblem(kind, cause).Cause}
}

// Restart says that the counters begin at zero again.
func (t *RecentProblems) Restart() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for kind, c := range t.last {
		c.total = 0
		t.last[kind] = c
	}
}

// List has those whose counters rose lately.
func (t *RecentProblems) List(now time.Time) []status.Problem {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := []status.Problem{}
	for kind, c := range t.last {
		if now.Sub(c.rose) < problemLasts {
			list = append(list, status.Problem{Kind: kind, Count: c.recent, Cause: c.cause, Ago: status.In(now.Sub(c.rose).Truncate(time.Second))})
		}
	}
	slices.SortFunc(list, func(a, b status.Problem) int { return cmp.Compare(a.Kind, b.Kind) })
	return list
}

// NewProblem returns one that counts nothing. cause may be nil.
func NewProblem(kind status.ProblemKind, cause error) status.Problem {
	if cause == nil {
		return status.Problem{Kind: kind}
	}
	return status.Problem{Kind: kind, Cause: status.Clip(secret.Hide(cause.Error()), longestCause)}
}
