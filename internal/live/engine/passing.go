package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/status"
)

// The requests of a signal that passes by have an account of one in passingShare of max_memory_mib, on top of it.
const passingShare, leastPassingBytes, usualMemory = 4, 16 << 20, 512 << 20

// Passing counts what goes wrong with the metrics and logs that a receiver hands straight to an exporter. It is safe for concurrent use.
type Passing struct {
	refusals Refusals

	mu sync.Mutex
	// notTaken counts the requests of signals that their backend does not know, and answers has the last for each.
	notTaken int64
	answers  map[string]string
}

// PassingMemory returns an account for one such signal, so that a slow backend holds up no other. beside may be nil.
func PassingMemory(beside *Input) *RequestMemory {
	m, limit := UnlimitedMemory(nil), usualMemory
	if beside != nil {
		m.refusals, limit = &beside.Passing.refusals, beside.Memory.Limit()
	}
	m.account = memory.NewAccount(max(limit/passingShare, leastPassingBytes))
	m.tooLarge = func(string) error {
		return &RefusalError{Reason: TooLarge, Cause: fmt.Sprintf("the request is too large for this signal's %d MiB, which follow from max_memory_mib (the gateway's MEMORY_LIMIT_MIB)", m.Limit()>>20)}
	}
	return m
}

// NoteRefusal takes a backend's.
func (p *Passing) NoteRefusal(signal string, isUnknownSignal bool, answer error) {
	if !isUnknownSignal {
		p.refusals.note(&RefusalError{Reason: Full, Cause: fmt.Sprintf("%s: %v", signal, answer)}, 0)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.answers == nil {
		p.answers = map[string]string{}
	}
	p.notTaken++
	p.answers[signal] = fmt.Sprintf("%s: %v", signal, answer)
}

func (p *Passing) report(count func(kind status.ProblemKind, total int64, cause error)) {
	p.refusals.reportAs(status.SignalFails, count)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.notTaken > 0 {
		count(status.SignalNotTaken, p.notTaken, errors.New(strings.Join(slices.Sorted(maps.Values(p.answers)), "; ")))
	}
}
