package testbed

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// Staller holds back a share of range requests before it answers them.
//
// The choice depends on the seed, the file, the range and how often that range was asked for, not on the
// order of requests. So two runs meet the same stalls, and a repeated request gets a fresh chance.
type Staller struct {
	Seed uint64
	// Share is the chance that a range request stalls, from 0 to 1.
	Share float64
	// Delay is how long a stall lasts, unless the client gives up first.
	Delay time.Duration

	mu                sync.Mutex
	attempts          map[string]int
	requests, stalled int
}

// Wrap returns next with stalls. It leaves sendfile in place.
func (s *Staller) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if span := r.Header.Get("Range"); span != "" && s.stalls(r.URL.Path+" "+span) {
			select {
			case <-time.After(s.Delay):
			case <-r.Context().Done():
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// Counts returns how many range requests have come, and how many of them stalled.
func (s *Staller) Counts() (requests, stalled int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests, s.stalled
}

func (s *Staller) stalls(read string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attempts == nil {
		s.attempts = map[string]int{}
	}
	s.attempts[read]++
	s.requests++
	hash := sha256.Sum256(fmt.Appendf(nil, "%d %s %d", s.Seed, read, s.attempts[read]))
	if float64(binary.BigEndian.Uint32(hash[:]))/(1<<32) >= s.Share {
		return false
	}
	s.stalled++
	return true
}
