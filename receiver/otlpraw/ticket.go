package otlpraw

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/internal/live/engine"
)

const (
	// unpackerBytes is the window of a usual zstd encoder.
	unpackerBytes = 8 << 20
	// drainBytes is confighttp's default for the size of a body.
	drainBytes = 20 << 20
)

// hungryEncodings take megabytes inside confighttp before they yield a byte.
var hungryEncodings = []string{"zstd", "snappy", "lz4"}

type ticketKey struct{}

func enter(door *engine.Door, w http.ResponseWriter, r *http.Request) *engine.Ticket {
	return door.Enter(r.Context(), func() {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now()) // a middleware may hide the connection; then read_timeout has to do
	})
}

// earlyTicket is the one from reserveForUnpacker, or nil.
func earlyTicket(r *http.Request) *engine.Ticket {
	ticket, _ := r.Context().Value(ticketKey{}).(*engine.Ticket)
	return ticket
}

// reserveForUnpacker goes around all of confighttp's handlers.
func reserveForUnpacker(door *engine.Door, path string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != path || !slices.Contains(hungryEncodings, r.Header.Get("Content-Encoding")) {
			next.ServeHTTP(w, r)
			return
		}
		ticket := enter(door, w, r)
		defer ticket.Close()
		if err := ticket.Grow(min(unpackerBytes, door.Limit()/8)); err != nil {
			_, _ = io.CopyN(io.Discard, r.Body, drainBytes) // so that a sender that is still writing sees the answer
			writeStatus(w, mediaType(r) != protobufType, http.StatusServiceUnavailable, status.Convert(statusOf(err)))
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), ticketKey{}, ticket)))
	})
}
