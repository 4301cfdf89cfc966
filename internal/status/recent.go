package status

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// RecentTraces is how many are listed.
const RecentTraces = 20

const longestText = 200

// Kept is a trace of which this node handed on spans.
type Kept struct {
	// ID is in lower-case hex.
	ID string    `json:"id"`
	At time.Time `json:"at"`
	// Service and Name are those of one of its spans.
	Service string `json:"service"`
	Name    string `json:"name"`
	Policy  string `json:"policy"`
}

// Recent holds the last few kept traces. The zero value is ready, and safe for concurrent use.
type Recent struct {
	mu   sync.Mutex
	kept []Kept // newest first
}

// Add notes a trace, unless it is listed. It copies the span's
// text, so a request is not held in memory for it.
func (r *Recent) Add(k Kept) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.kept, func(old Kept) bool { return old.ID == k.ID }) {
		return
	}
	k.Service, k.Name = clip(k.Service), clip(k.Name)
	r.kept = slices.Insert(r.kept[:min(len(r.kept), RecentTraces-1)], 0, k)
}

// List returns a copy, newest first.
func (r *Recent) List() []Kept {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]Kept{}, r.kept...)
}

func clip(text string) string {
	if len(text) <= longestText {
		return strings.Clone(text)
	}
	return strings.ToValidUTF8(text[:longestText], "") + "…"
}
