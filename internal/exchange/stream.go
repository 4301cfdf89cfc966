package exchange

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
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
	js, doing := s.jetStream(), "open"
	opened, err := js.Stream(ctx, s.config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) && !s.retired.Load() {
		// If another member wins the race to create it, the next attempt adopts that.
		doing = "create"
		opened, err = s.create(ctx, rand.Uint64())
	} else if err == nil && s.options.Lease > 0 && !s.wasOpened() {
		if info := opened.CachedInfo(); expired(info) && info.State.LastSeq > baseOf(info) {
			doing = "reuse"
			opened, err = s.reuse(ctx, info)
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

// awaitOpened waits until the stream has been opened, or ctx ends.
func (s *stream) awaitOpened(ctx context.Context) {
	select {
	case <-s.opened:
	case <-ctx.Done():
	}
}

// otherLogs lists the other logs whose names have a prefix, without it. If the request fails, so does this log, which says why.
func (s *stream) otherLogs(ctx context.Context, prefix string) (names []string) {
	for name := range s.jetStream().StreamNames(ctx, jetstream.WithStreamListSubject(subjectOf("*"))).Name() {
		if rest, ok := strings.CutPrefix(name, streamPrefix+prefix); ok && name != s.config.Name {
			names = append(names, rest)
		}
	}
	return names
}

// infoOf returns nil unless it finds the named log's stream. It lists that one stream, which takes no permission
// that names it. A list of them all could be over max_payload, and a leaf node would hang up on that.
func (s *stream) infoOf(ctx context.Context, name string) (found *jetstream.StreamInfo) {
	for info := range s.jetStream().ListStreams(ctx, jetstream.WithStreamListSubject(subjectOf(name))).Info() {
		if info.Config.Name == streamPrefix+name {
			found = info
		}
	}
	return found
}

// awaitWritable waits until the stream answers, as it does once a leaf node has reconnected, and reports whether
// it has a quorum. A leader that has lost that goes on answering for 10 to 20 s.
func (s *stream) awaitWritable(ctx context.Context) bool {
	for ctx.Err() == nil {
		opened, err := s.jetStream().Stream(ctx, s.config.Name)
		if err == nil {
			return hasQuorum(opened.CachedInfo())
		}
		sleep(ctx, retryPause)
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
	_, err := s.jetStream().UpdateStream(ctx, config)
	return err
}
