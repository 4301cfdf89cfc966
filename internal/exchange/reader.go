package exchange

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// Members hear their own heartbeats, so a consumer this long silent is lost.
	silenceLimit = 3 * time.Second
	// inactiveLimit is when the server removes the consumer of a node that could not do so itself.
	inactiveLimit = 5 * time.Second
	removeTimeout = 500 * time.Millisecond
)

// reader follows the stream, on one consumer after another.
type reader struct {
	stream *stream
	last   wire.Place
	joiner wire.Joiner
	// consumer is the name of one that is yet to be removed.
	consumer string
	// err is why reading stopped.
	err lastError
}

func newReader(s *stream) *reader {
	r := &reader{stream: s}
	r.err.set(errors.New("not yet connected"))
	return r
}

func (r *reader) follow(ctx context.Context, hear func(Entry)) {
	defer r.remove(context.WithoutCancel(ctx))
	for ctx.Err() == nil {
		err := r.stream.redial()
		if err == nil {
			r.remove(ctx)
			err = r.read(ctx, hear)
		}
		r.err.set(err)
		sleep(ctx, retryPause)
	}
}

func (r *reader) remove(ctx context.Context) {
	if r.consumer != "" && !r.stream.denials.has(removeConsumer) {
		ctx, cancel := context.WithTimeout(ctx, removeTimeout)
		defer cancel()
		_ = r.stream.jetStream().DeleteConsumer(ctx, r.stream.config.Name, r.consumer) // the server does otherwise
	}
	r.consumer = ""
}

// read follows the log on one consumer, until anything goes wrong. An ordered consumer would not
// do: when NATS restarts empty it resumes at its old sequence and silently hears nothing.
func (r *reader) read(ctx context.Context, hear func(Entry)) error {
	select {
	case <-r.stream.broken: //nolint:errcheck // whatever broke, it was the last consumer
	default:
	}
	opened, err := r.stream.open(ctx)
	if err != nil {
		return err
	}
	info := opened.CachedInfo()
	base := baseOf(info)
	if epoch := epochOf(info); epoch != r.last.Epoch {
		r.last = wire.Place{Epoch: epoch}
	} else if info.State.LastSeq < base+r.last.Sequence {
		// A cluster can keep a stream's description and lose its messages. Renaming
		// the epoch tells the readers that cannot see this for themselves.
		return errors.Join(errors.New("the log was emptied"), r.stream.renewEpoch(ctx, info))
	}
	consumer, err := opened.CreateConsumer(ctx, jetstream.ConsumerConfig{
		DeliverPolicy:     jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:       base + r.last.Sequence + 1,
		AckPolicy:         jetstream.AckNonePolicy,
		InactiveThreshold: inactiveLimit,
		MemoryStorage:     true,
		Replicas:          1,
	})
	if err != nil {
		return fmt.Errorf("create a consumer of stream %s: %w", r.stream.config.Name, err)
	}
	r.consumer = consumer.CachedInfo().Name
	messages, err := consumer.Messages(jetstream.PullMaxMessages(256))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel(nil)
	watcher.Go(func() {
		select {
		case err := <-r.stream.broken:
			cancel(err)
		case <-ctx.Done():
		}
		messages.Stop()
	})
	silence := time.AfterFunc(silenceLimit, func() { cancel(errors.New("the log fell silent")) })
	defer silence.Stop()
	// A new consumer proves nothing while entries wait: the first may be one that a leaf node hangs up on.
	if consumer.CachedInfo().NumPending == 0 {
		r.err.set(nil)
	}
	for delivered := uint64(1); ; delivered++ {
		msg, err := messages.Next()
		if err != nil {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return err
		}
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		if meta.Sequence.Consumer != delivered {
			return errors.New("a delivery was lost")
		}
		if delivered == 1 {
			r.err.set(nil)
		}
		r.last.Sequence = meta.Sequence.Stream - base
		data, whole := r.joiner.Join(msg.Data())
		hear(Entry{Place: r.last, Age: max(info.TimeStamp.Sub(meta.Timestamp), 0), Data: data, Partial: !whole})
		silence.Reset(silenceLimit)
	}
}
