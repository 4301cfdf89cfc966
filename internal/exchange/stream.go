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
	// opened is closed once the stream is known to be this run's.
	opened  chan struct{}
	retired atomic.Bool
}

func newStream(o *NATSOptions, c *connection) *stream {
	return &stream{connection: c, opened: make(chan struct{}), config: jetstream.StreamConfig{
		Name: streamPrefix + o.Name, Subjects: []string{subjectOf(o.Name)},
		Storage: jetstream.MemoryStorage, Replicas: o.Replicas, MaxAge: o.MaxAge, MaxBytes: o.MaxBytes,
	}}
}

func (s *stream) subject() string { return s.config.Subjects[0] }

// open adopts the stream as it is, or creates it.
func (s *stream) open(ctx context.Context) (jetstream.Stream, error) {
	js, doing := s.client.Load().js, "open"
	opened, err := js.Stream(ctx, s.config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) && !s.retired.Load() {
		// If another member wins the race to create it, the next attempt adopts that.
		doing = "create"
		opened, err = s.create(ctx, rand.Uint64())
	} else if err == nil && s.options.Lease > 0 && !s.wasOpened() {
		if info := opened.CachedInfo(); expired(info) && info.State.LastSeq > baseOf(info) {
			doing = "reuse"
			opened, err = s.startAnew(ctx, info)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s stream %s: %w", doing, s.config.Name, err)
	}
	s.maxMessage.Store(opened.CachedInfo().Config.MaxMsgSize)
	if !s.wasOpened() {
		close(s.opened)
	}
	return opened, nil
}

func (s *stream) wasOpened() bool {
	select {
	case <-s.opened:
		return true
	default:
		return false
	}
}

func (s *stream) metadata(epoch uint64) map[string]string {
	metadata := map[string]string{epochKey: strconv.FormatUint(epoch, 16)}
	if s.options.Lease > 0 {
		metadata[leaseKey] = s.options.Lease.String()
	}
	return metadata
}

// awaitWritable waits until the stream answers, as it does once a leaf node has reconnected, and reports whether
// it has a quorum. A leader that has lost that goes on answering for 10 to 20 s.
func (s *stream) awaitWritable(ctx context.Context) bool {
	for ctx.Err() == nil {
		opened, err := s.client.Load().js.Stream(ctx, s.config.Name)
		if err == nil {
			return hasQuorum(opened.CachedInfo())
		}
		pause(ctx, retryPause)
	}
	return false
}

func hasQuorum(info *jetstream.StreamInfo) bool {
	if info.Cluster == nil {
		return true
	}
	heard := 1
	for _, follower := range info.Cluster.Replicas {
		if follower.Active > 0 && follower.Active < requestTimeout { // a follower answers its leader every second
			heard++
		}
	}
	return info.Cluster.Leader != "" && heard > info.Config.Replicas/2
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
	config.Metadata = s.metadata(epochOf(info))
	if asked, ok := info.Config.Metadata[askedKey]; ok {
		config.Metadata[askedKey] = asked
	}
	_, err := s.client.Load().js.UpdateStream(ctx, config)
	return err
}
