package exchange

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

// JetStream expires messages, but never a stream, whose whole max_bytes stays reserved. So a job's stream has a
// lease, which every write renews. Once that has run out, any other job removes it, or one of the same id starts it anew.

// JobPrefix begins the name of a job's log.
const JobPrefix = "job-"

const (
	leaseKey = "tailbatch.lease"
	// baseKey has the last sequence of the earlier runs, which readers skip.
	baseKey = "tailbatch.base"
)

// Removable is a log that would outlast its members.
type Removable interface {
	// Retire keeps this connection from creating the log again, once another member has removed it.
	Retire()
	// Remove deletes the log, or logs why it could not.
	Remove(ctx context.Context)
}

func (l *natsLog) Retire() { l.stream.retired.Store(true) }

func (l *natsLog) Remove(ctx context.Context) {
	err := l.connection.jetStream().DeleteStream(ctx, l.stream.config.Name)
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) && !l.connection.denials.has(removeStreams) {
		l.connection.options.Logger.Warn("Could not remove the job's stream from NATS; a later job will", zap.String("stream", l.stream.config.Name), zap.Error(err))
	}
}

// expired goes by the server's clock alone. A stream without a lease never expires.
func expired(info *jetstream.StreamInfo) bool {
	lease, _ := time.ParseDuration(info.Config.Metadata[leaseKey]) // 0 if there is none
	return lease > 0 && info.State.Consumers == 0 && info.TimeStamp.Sub(info.Created) > lease && info.TimeStamp.Sub(info.State.LastTime) > lease
}

func baseOf(info *jetstream.StreamInfo) uint64 {
	base, _ := strconv.ParseUint(info.Config.Metadata[baseKey], 10, 64) // 0 if there is none
	return base
}

// reuse hides what a dead job left in the stream. Members that race all write the same, where
// deleting the stream could take one that another member has just made.
func (s *stream) reuse(ctx context.Context, info *jetstream.StreamInfo) (jetstream.Stream, error) {
	config := info.Config
	config.Metadata = s.metadata(epochOf(info))
	config.Metadata[baseKey] = strconv.FormatUint(info.State.LastSeq, 10)
	return s.jetStream().UpdateStream(ctx, config)
}

// removeExpired clears away other jobs' streams: at once, often while this one may be waiting for their room, and then once a minute.
func removeExpired(ctx context.Context, s *stream) {
	for every := retryPause; ctx.Err() == nil && !s.denials.has(listStreams) && !s.denials.has(removeStreams); every = min(2*every, time.Minute) {
		for _, id := range s.otherLogs(ctx, JobPrefix) {
			if info := s.infoOf(ctx, JobPrefix+id); info != nil && expired(info) {
				_ = s.jetStream().DeleteStream(ctx, info.Config.Name) // the next round tries again
			}
		}
		if !s.wasOpened() {
			every = min(every, time.Second)
		}
		sleep(ctx, every)
	}
}
