package memory

import "sync/atomic"

// Account is a live node's one account of memory. Whoever allocates reserves first, and releases what it has freed.
// It is safe for concurrent use, and takes no lock.
//
// Invariant: Used is the memory that the node holds, and is at most Limit, but for spans that an
// earlier run acknowledged. New spans stop short of the limit, and so does what peers tell of, so
// that a full node can still decide the spans that it has.
type Account struct {
	limit int64
	used  atomic.Int64
}

// NewAccount returns an empty account.
func NewAccount(limit int) *Account { return &Account{limit: int64(limit)} }

// Limit is max_memory_mib, in bytes.
func (a *Account) Limit() int { return int(a.limit) }

// Used is the sum of what is reserved.
func (a *Account) Used() int { return int(a.used.Load()) }

// InputLimit is how far Reserve fills the account.
func (a *Account) InputLimit() int { return int(a.limit - a.limit/8) }

// Reserve is for new spans. It reports whether they fit.
func (a *Account) Reserve(bytes int) bool {
	for used := a.used.Load(); int(used)+bytes <= a.InputLimit(); used = a.used.Load() {
		if a.used.CompareAndSwap(used, used+int64(bytes)) {
			return true
		}
	}
	return false
}

// Spare reports whether there is room to Force bytes for work that the node can do without, at a cost.
func (a *Account) Spare(bytes int) bool { return a.used.Load()+int64(bytes) <= a.limit-a.limit/16 }

// Force is for what the node owes to spans that it has acknowledged.
func (a *Account) Force(bytes int) { a.used.Add(int64(bytes)) }

// Release gives bytes back.
func (a *Account) Release(bytes int) { a.used.Add(-int64(bytes)) }
