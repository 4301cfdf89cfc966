package exchange

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// unknownLimit stands for max_payload until a server has told it. No limit is learnt below leastLimit.
	unknownLimit, leastLimit = 4096, 512
	// A message that gets no answer this often, from a stream that could take it, is taken to be too large.
	mostSilences = 3
)

// writer puts messages in the stream, in fragments if need be.
//
// The server that it talks to tells its max_payload. A hub does not, and hangs up on the leaf node that brings it
// too much. Nor is a change to the stream's max_msg_size told. So the limit is also learnt, from writes that fail.
type writer struct {
	stream *stream
	// These are 0 for none. served is the server's max_payload, as of the last write.
	ceiling        int
	learnt, served atomic.Int64
	// passed is the size of the largest write that was acknowledged.
	passed   int
	silences int
	err      lastError
}

// limit asks the client, which may wait for its socket.
func (w *writer) limit() int {
	w.served.Store(w.stream.client.Load().MaxPayload())
	return w.lastLimit()
}

// lastLimit never waits.
func (w *writer) lastLimit() int {
	limit := int(w.served.Load())
	if limit <= 0 {
		limit = unknownLimit
	}
	for _, other := range []int{w.ceiling, int(w.learnt.Load()), int(w.stream.maxMessage.Load())} {
		if other > 0 {
			limit = min(limit, other)
		}
	}
	return limit
}

// write waits for each acknowledgement, since that alone keeps the order across retries.
func (w *writer) write(ctx context.Context, message []byte) bool {
	for _, data := range wire.Split(message, w.limit()) {
		_, err := w.stream.client.Load().js.Publish(ctx, w.stream.subject(), data, jetstream.WithRetryAttempts(0))
		if err != nil {
			w.err.set(fmt.Errorf("write to stream %s: %w", w.stream.config.Name, err))
			w.learn(ctx, len(data), err)
			pause(ctx, retryPause)
			return false
		}
		w.passed = max(w.passed, len(data))
	}
	w.silences = 0
	w.err.set(nil)
	return true
}

// learn lowers the limit if err, from writing size bytes, shows that to be too many.
func (w *writer) learn(ctx context.Context, size int, err error) {
	if size <= leastLimit {
		return
	}
	if errors.Is(err, context.DeadlineExceeded) {
		w.silences++
		if w.stream.denials.err() != nil || !w.stream.awaitWritable(ctx) {
			w.silences = 0
		}
	}
	if codeOf(err) != codeTooLarge && w.silences < mostSilences {
		return
	}
	if w.passed >= size {
		w.passed = 0 // a limit has been lowered since
	}
	// Each wrong guess can cost the leaf node its connection, so this is a safe one and not a close one.
	limit := max(w.passed, min(size/2, unknownLimit), leastLimit)
	w.silences = 0
	w.learnt.Store(int64(limit))
	w.stream.options.Logger.Warn("NATS does not pass on a message that its max_payload allows; writing smaller ones. Set log::max_message_size to the least max_payload of its servers",
		zap.Int("bytes", size), zap.Int("limit", limit), zap.Error(err))
}
