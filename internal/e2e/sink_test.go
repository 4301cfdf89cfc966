//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// sink is an OTLP/HTTP endpoint that keeps what it accepts.
type sink struct {
	// refusal, unless zero, is the status of every answer. refused counts those answers.
	refusal, refused atomic.Int64

	mu       sync.Mutex
	accepted []received
}

type received struct {
	ptrace.Span
	resource pcommon.Resource
}

func (s *sink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if status := s.refusal.Load(); status != 0 {
		s.refused.Add(1)
		w.WriteHeader(int(status))
		return
	}
	traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, rs := range traces.ResourceSpans().All() {
		for _, ss := range rs.ScopeSpans().All() {
			for _, span := range ss.Spans().All() {
				s.accepted = append(s.accepted, received{span, rs.Resource()})
			}
		}
	}
}

func (s *sink) spans() []received {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.accepted)
}

// otlpHTTP is the config of a synchronous exporter that retries for ever.
func otlpHTTP(port int) string {
	return fmt.Sprintf(`exporters::otlp_http:
  endpoint: http://%s
  compression: none
  timeout: %v
  sending_queue: {enabled: false}
  retry_on_failure: {initial_interval: 10ms, max_interval: 20ms, max_elapsed_time: 0s}`, loopback(port), patience)
}
