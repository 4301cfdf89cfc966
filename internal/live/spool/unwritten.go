package spool

import (
	"time"

	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// unwrittenTraces has a bit set for each trace that has lately had spans dropped which were in no segment.
// Its size is fixed, so the longer a disk fails, the more other traces it takes for such ones.
type unwrittenTraces struct {
	bits [1 << 10]uint64
	// until is when it forgets them all.
	until time.Duration
}

func (u *unwrittenTraces) bitOf(id pcommon.TraceID) (word *uint64, mask uint64) {
	hash := xxh3.Hash(id[:])
	return &u.bits[hash/64%uint64(len(u.bits))], 1 << (hash % 64)
}

// add remembers a trace for at least ttl.
func (u *unwrittenTraces) add(now, ttl time.Duration, id pcommon.TraceID) {
	if now > u.until {
		clear(u.bits[:])
	}
	word, mask := u.bitOf(id)
	*word |= mask
	u.until = now + ttl
}

func (u *unwrittenTraces) mayHave(now time.Duration, id pcommon.TraceID) bool {
	word, mask := u.bitOf(id)
	return now <= u.until && *word&mask != 0
}
