// Package memory holds the parts of a job to one max_memory_mib.
package memory

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/dustin/go-humanize"
)

// Use is what some memory is for.
type Use int

// Each use has one owner, which tells the account its size whenever that changes.
const (
	Readers Use = iota
	Lines
	Traces
	Checksums
	uses
)

var names = [uses]string{"open sources", "the window's lines", "kept ids and summaries", "the checksum exporter's lines and results"}

// Account is safe for concurrent use.
type Account struct {
	limit int
	used  [uses]atomic.Int64
}

// NewAccount returns one with room for so many bytes.
func NewAccount(limit int) *Account { return &Account{limit: limit} }

// Limit is the room that the account began with.
func (a *Account) Limit() int { return a.limit }

// Beside is the memory of all uses but one.
func (a *Account) Beside(use Use) (bytes int) {
	for other := range uses {
		if other != use {
			bytes += int(a.used[other].Load())
		}
	}
	return bytes
}

// Set records what a use takes now, and fails if all together pass the limit.
func (a *Account) Set(use Use, bytes int) error {
	a.used[use].Store(int64(bytes))
	if bytes+a.Beside(use) <= a.limit {
		return nil
	}
	return fmt.Errorf("the job needs more than max_memory_mib (%d), with %s; raise that, or keep fewer traces", a.limit>>20, a)
}

// String lists what the memory went to.
func (a *Account) String() string {
	var parts []string
	for use, name := range names {
		if bytes := a.used[use].Load(); bytes > 0 {
			parts = append(parts, humanize.IBytes(uint64(bytes))+" for "+name)
		}
	}
	return strings.Join(parts, ", ")
}
