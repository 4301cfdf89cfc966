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
	mostTimeouts = 3
)

// writer puts messages in the stream, in fragments if need be.
//
// The server that it talks to tells its max_payload. A hub does not, and hangs up on the leaf node that brings it
// too much. Nor is a change to the stream's max_msg_size told. So the limit is also learnt, from writes that fail.
type writer struct {
	stream *stream
	// Each of these limits is 0 if there is none. serverLimit is the server's max_payload, as of the last write.
	configuredLimit          int
	learntLimit, serverLimit atomic.Int64
	// largestAcked is the size of the largest write that was acknowledged.
	largestAcked int
	// timeouts counts the writes in a row that got no answer.
	timeouts int
	err      lastError
}

// limit asks the client, which may wait for its socket.
func (w *writer) limit() int {
	w.serverLimit.Store(w.stream.client.Load().MaxPayload())
	return w.lastLimit()
}

// lastLimit never waits.
func (w *writer) lastLimit() int {
	limit := int(w.serverLimit.Load())
	if limit <= 0 {
		limit = unknownLimit
	}
	for _, other := range []int{w.configuredLimit, int(w.learntLimit.Load()), int(w.stream.maxMessage.Load())} {
		if other > 0 {
			limit = min(limit, other)
		}
	}
	return limit
}

// write waits for each acknowledgement, since that alone keeps the order across retries.
func (w *writer) write(ctx context.Context, message []byte) bool {
	for _, data := range wire.Split(message, w.limit()) {
		_, err := w.stream.jetStream().Publish(ctx, w.stream.subject(), data, jetstream.WithRetryAttempts(0))
		if err != nil {
			w.err.set(fmt.Errorf("write to stream %s: %w", w.stream.config.Name, err))
			w.learn(ctx, len(data), err)
			sleep(ctx, retryPause)
			return false
		}
		w.largestAcked = max(w.largestAcked, len(data))
	}
	w.timeouts = 0
	w.err.set(nil)
	return true
}

// learn lowers the limit if err, from writing size bytes, shows that to be too many.
func (w *writer) learn(ctx context.Context, size int, err error) {
	if size <= leastLimit {
		return
	}
	if errors.Is(err, context.DeadlineExceeded) {
		w.timeouts++
		if w.stream.denials.err() != nil || !w.stream.awaitWritable(ctx) {
			w.timeouts = 0
		}
	}
	if codeOf(err) != codeTooLarge && w.timeouts < mostTimeouts {
		return
	}
	if w.largestAcked >= size {
		w.largestAcked = 0 // a limit has been lowered since
	}
	// Each wrong guess can cost the leaf node its connection, so this is a safe one and not a close one.
	limit := max(w.largestAcked, min(size/2, unknownLimit), leastLimit)
	w.timeouts = 0
	w.learntLimit.Store(int64(limit))
	w.stream.options.Logger.Warn("NATS does not pass on a message that its max_payload allows; writing smaller ones. Set log::max_message_size to the least max_payload of its servers",
		zap.Int("bytes", size), zap.Int("limit", limit), zap.Error(err))
}
