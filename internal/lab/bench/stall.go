package bench

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// staller holds back a share of range requests for a second, or until the client gives up.
//
// The choice depends on the seed, the file, the range and how often that range was asked for, not on the
// order of requests. So two runs meet the same stalls, and a repeated request gets a fresh chance.
type staller struct {
	seed              uint64
	share             float64
	requests, stalled atomic.Int64

	mu       sync.Mutex
	attempts map[string]int
}

// wrap returns next with stalls. It leaves sendfile in place.
func (s *staller) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		span := r.Header.Get("Range")
		if span == "" || !s.stalls(r.URL.Path+" "+span) || testbed.Sleep(r.Context(), time.Second) == nil {
			next.ServeHTTP(w, r)
		}
	})
}

func (s *staller) stalls(read string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attempts == nil {
		s.attempts = map[string]int{}
	}
	s.attempts[read]++
	s.requests.Add(1)
	hash := sha256.Sum256(fmt.Appendf(nil, "%d %s %d", s.seed, read, s.attempts[read]))
	if float64(binary.BigEndian.Uint32(hash[:]))/(1<<32) >= s.share {
		return false
	}
	s.stalled.Add(1)
	return true
}
