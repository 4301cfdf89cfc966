package exchange

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	streamPrefix = "tailbatch-"
	epochKey     = "tailbatch.epoch"
)

// stream is the log's description in JetStream.
type stream struct {
	*connection
	config jetstream.StreamConfig
	// maxMessage is its max_msg_size, if that is positive.
	maxMessage atomic.Int32
}

func newStream(o *NATSOptions, c *connection) *stream {
	return &stream{connection: c, config: jetstream.StreamConfig{
		Name: streamPrefix + o.Name, Subjects: []string{subjectOf(o.Name)},
		Storage: jetstream.MemoryStorage, Replicas: o.Replicas, MaxAge: o.MaxAge, MaxBytes: o.MaxBytes,
	}}
}

func (s *stream) subject() string { return s.config.Subjects[0] }

// open adopts the stream as it is, or creates it.
func (s *stream) open(ctx context.Context) (jetstream.Stream, error) {
	js, doing := s.client.Load().js, "open"
	opened, err := js.Stream(ctx, s.config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		// If another member wins the race to create it, the next attempt adopts that.
		config := s.config
		config.Metadata, doing = map[string]string{epochKey: strconv.FormatUint(rand.Uint64(), 16)}, "create"
		opened, err = js.CreateStream(ctx, config)
	}
	if err != nil {
		return nil, fmt.Errorf("%s stream %s: %w", doing, s.config.Name, err)
	}
	s.maxMessage.Store(opened.CachedInfo().Config.MaxMsgSize)
	return opened, nil
}

func epochOf(info *jetstream.StreamInfo) uint64 {
	if name, ok := info.Config.Metadata[epochKey]; ok {
		return wire.Hash(name)
	}
	return uint64(info.Created.UnixNano())
}

// renewEpoch derives the new epoch from the old, so members that race agree.
func (s *stream) renewEpoch(ctx context.Context, info *jetstream.StreamInfo) error {
	config := info.Config
	config.Metadata = map[string]string{epochKey: strconv.FormatUint(epochOf(info), 16)}
	_, err := s.client.Load().js.UpdateStream(ctx, config)
	return err
}
