package memory

import (
	"cmp"
	"sync/atomic"
)

// Account is a live node's one account of memory. Whoever allocates reserves first, and releases what it has freed.
// It is safe for concurrent use, and takes no lock.
//
// Invariant: Used is the memory that the node holds, and is at most Limit, but for spans that an
// earlier run acknowledged. New spans stop short of the limit, and so does what peers tell of, so
// that a full node can still decide the spans that it has.
type Account struct {
	limit int64
	used  atomic.Int64
	// whole is nil unless this is a share of it.
	whole *Account
}

// NewAccount returns an empty account.
func NewAccount(limit int) *Account { return &Account{limit: int64(limit)} }

// Share returns an account that may take up to limit of this one. Whatever it has is in both.
func (a *Account) Share(limit int) *Account { return &Account{limit: int64(limit), whole: a} }

// Limit is max_memory_mib, or a share of it, in bytes.
func (a *Account) Limit() int { return int(a.limit) }

// WholeLimit is that of the account which this is a share of, or else its own.
func (a *Account) WholeLimit() int { return cmp.Or(a.whole, a).Limit() }

// Used is the sum of what is reserved.
func (a *Account) Used() int { return int(a.used.Load()) }

// InputLimit is how far Reserve fills the account.
func (a *Account) InputLimit() int { return int(a.limit - a.limit/8) }

// Reserve is for new spans. It reports whether they fit.
func (a *Account) Reserve(bytes int) bool {
	for used := a.used.Load(); int(used)+bytes <= a.InputLimit(); used = a.used.Load() {
		if !a.used.CompareAndSwap(used, used+int64(bytes)) {
			continue
		}
		if a.whole == nil || a.whole.Reserve(bytes) {
			return true
		}
		a.used.Add(-int64(bytes))
		break
	}
	return false
}

// Spare reports whether there is room to Force bytes for work that the node can do without, at a cost.
func (a *Account) Spare(bytes int) bool {
	return a.used.Load()+int64(bytes) <= a.limit-a.limit/16 && (a.whole == nil || a.whole.Spare(bytes))
}

// Force is for what the node owes to spans that it has acknowledged.
func (a *Account) Force(bytes int) {
	for ; a != nil; a = a.whole {
		a.used.Add(int64(bytes))
	}
}

// Attribute counts in a share what the whole has already. A negative number takes that back.
func (a *Account) Attribute(bytes int) { a.used.Add(int64(bytes)) }

// Release gives bytes back.
func (a *Account) Release(bytes int) { a.Force(-bytes) }
