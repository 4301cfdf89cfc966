package job

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/dustin/go-humanize"
)

// MemoryUse is what some memory is for.
type MemoryUse int

// Each use has one owner, which tells the account its size whenever that changes.
const (
	ForSources MemoryUse = iota
	ForLines
	ForTraces
	ForHistory
	ForChecksums
	memoryUses
)

var memoryUseNames = [memoryUses]string{"open sources", "the window's lines", "kept ids and summaries", "the ids that were read", "the checksum exporter's lines and results"}

// MemoryAccount holds the parts of a job to one max_memory_mib. It is safe for concurrent use.
type MemoryAccount struct {
	limit int
	used  [memoryUses]atomic.Int64
}

// NewMemoryAccount returns an account with room for so many bytes.
func NewMemoryAccount(limit int) *MemoryAccount { return &MemoryAccount{limit: limit} }

// Free is how much of the limit is not in use.
func (a *MemoryAccount) Free() int { return a.limit - a.Except(memoryUses) }

// Except returns the memory of all uses but one.
func (a *MemoryAccount) Except(use MemoryUse) (bytes int) {
	for other := range memoryUses {
		if other != use {
			bytes += int(a.used[other].Load())
		}
	}
	return bytes
}

// Set records what a use takes now, and fails if all together pass the limit.
func (a *MemoryAccount) Set(use MemoryUse, bytes int) error {
	a.used[use].Store(int64(bytes))
	if bytes+a.Except(use) <= a.limit {
		return nil
	}
	return fmt.Errorf("the job needs more than max_memory_mib (%d), with %s; raise that, or keep fewer traces", a.limit>>20, a)
}

// String lists what the memory went to.
func (a *MemoryAccount) String() string {
	var parts []string
	for use, name := range memoryUseNames {
		if bytes := a.used[use].Load(); bytes > 0 {
			parts = append(parts, humanize.IBytes(uint64(bytes))+" for "+name)
		}
	}
	return strings.Join(parts, ", ")
}
