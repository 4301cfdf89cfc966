package exchange

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	requestTimeout = 2 * time.Second
	retryPause     = 100 * time.Millisecond
	// Members hear their own heartbeats, so a consumer this long silent is lost.
	silenceLimit = 3 * time.Second
	epochKey     = "tailbatch.epoch"
)

// NATSOptions says where the log is, and how to create it if it is not there yet.
type NATSOptions struct {
	URLs    []string
	Connect []nats.Option
	// Name tells this log from others on the same NATS. It must be valid in a subject.
	Name     string
	Replicas int
	MaxAge   time.Duration
	MaxBytes int64
}

// natsLog is a JetStream stream with one subject.
type natsLog struct {
	*outbox
	conn    *nats.Conn
	js      jetstream.JetStream
	stream  jetstream.StreamConfig
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// broken tells the reader to check the epoch and make a new consumer.
	broken chan error

	mu sync.Mutex
	// err is why reading stopped, and writeErr why the last write failed.
	err, writeErr error
}

// NewNATS returns a log on NATS. It connects, and reconnects, in the background.
func NewNATS(o NATSOptions) (Log, error) {
	l := &natsLog{
		outbox: newOutbox(),
		broken: make(chan error, 1),
		err:    errors.New("not yet connected"),
		stream: jetstream.StreamConfig{
			Name:     "tailbatch-" + o.Name,
			Subjects: []string{"tailbatch." + o.Name},
			Storage:  jetstream.MemoryStorage,
			Replicas: o.Replicas,
			MaxAge:   o.MaxAge,
			MaxBytes: o.MaxBytes,
		},
	}
	var err error
	l.conn, err = nats.Connect(strings.Join(o.URLs, ","), append([]nats.Option{
		nats.MaxReconnects(-1),
		nats.RetryOnFailedConnect(true),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(retryPause),
		nats.PingInterval(time.Second),
		nats.MaxPingsOutstanding(3),
		nats.ReconnectBufSize(-1), // the outbox is the only queue
		nats.DisconnectErrHandler(func(*nats.Conn, error) { l.interrupt(nats.ErrDisconnected) }),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { l.setErr(err) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { l.interrupt(err) }),
	}, o.Connect...)...)
	if err != nil {
		return nil, err
	}
	if l.js, err = jetstream.New(l.conn, jetstream.WithDefaultTimeout(requestTimeout)); err != nil {
		l.conn.Close()
		return nil, err
	}
	l.ctx, l.stop = context.WithCancel(context.Background())
	l.running.Go(func() { l.drain(l.ctx, l.write) })
	return l, nil
}

// write waits for each acknowledgement, since that alone keeps the order across retries.
func (l *natsLog) write(data []byte) bool {
	_, err := l.js.Publish(l.ctx, l.stream.Subjects[0], data, jetstream.WithRetryAttempts(0))
	l.mu.Lock()
	l.writeErr = err
	l.mu.Unlock()
	if err != nil {
		l.pause()
	}
	return err == nil
}

func (l *natsLog) pause() {
	select {
	case <-time.After(retryPause):
	case <-l.ctx.Done():
	}
}

func (l *natsLog) Follow(hear func(Entry)) {
	l.running.Go(func() {
		var last wire.Place
		for l.ctx.Err() == nil {
			if l.conn.IsConnected() {
				l.setErr(l.read(&last, hear))
			} else if err := l.conn.LastError(); err != nil {
				l.setErr(err)
			}
			l.pause()
		}
	})
}

// read follows the log from last on one consumer, until anything goes wrong.
// An ordered consumer would not do: when NATS restarts empty it resumes at its
// old sequence and silently hears nothing.
func (l *natsLog) read(last *wire.Place, hear func(Entry)) error {
	select {
	case <-l.broken: //nolint:errcheck // whatever broke, it was the last consumer
	default:
	}
	stream, err := l.openStream()
	if err != nil {
		return fmt.Errorf("open stream %s: %w", l.stream.Name, err)
	}
	info := stream.CachedInfo()
	if epoch := epochOf(info); epoch != last.Epoch {
		*last = wire.Place{Epoch: epoch}
	} else if info.State.LastSeq < last.Sequence {
		// A cluster can keep a stream's description and lose its messages. Renaming
		// the epoch tells the readers that cannot see this for themselves.
		return errors.Join(errors.New("the log was emptied"), l.renewEpoch(info))
	}
	consumer, err := stream.CreateConsumer(l.ctx, jetstream.ConsumerConfig{
		DeliverPolicy:     jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:       last.Sequence + 1,
		AckPolicy:         jetstream.AckNonePolicy,
		InactiveThreshold: 10 * silenceLimit,
		MemoryStorage:     true,
		Replicas:          1,
	})
	if err != nil {
		return fmt.Errorf("create consumer: %w", err)
	}
	silence := time.AfterFunc(silenceLimit, func() { l.interrupt(errors.New("the log fell silent")) })
	defer silence.Stop()
	messages, err := consumer.Messages(jetstream.PullMaxMessages(256))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(l.ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel(nil)
	watcher.Go(func() {
		select {
		case err := <-l.broken:
			cancel(err)
		case <-ctx.Done():
		}
		messages.Stop()
	})
	l.setErr(nil)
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
		last.Sequence = meta.Sequence.Stream
		hear(Entry{Place: *last, Age: max(info.TimeStamp.Sub(meta.Timestamp), 0), Data: msg.Data()})
		silence.Reset(silenceLimit)
	}
}

// openStream adopts the stream as it is, or creates it.
func (l *natsLog) openStream() (jetstream.Stream, error) {
	stream, err := l.js.Stream(l.ctx, l.stream.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		// If another member wins the race to create it, the next attempt adopts that.
		config := l.stream
		config.Metadata = map[string]string{epochKey: strconv.FormatUint(rand.Uint64(), 16)}
		return l.js.CreateStream(l.ctx, config)
	}
	return stream, err
}

func epochOf(info *jetstream.StreamInfo) uint64 {
	if name, ok := info.Config.Metadata[epochKey]; ok {
		return wire.Hash(name)
	}
	return uint64(info.Created.UnixNano())
}

// renewEpoch derives the new epoch from the old, so members that race agree.
func (l *natsLog) renewEpoch(info *jetstream.StreamInfo) error {
	config := info.Config
	config.Metadata = map[string]string{epochKey: strconv.FormatUint(epochOf(info), 16)}
	_, err := l.js.UpdateStream(l.ctx, config)
	return err
}

func (l *natsLog) interrupt(err error) {
	select {
	case l.broken <- err:
	default:
	}
}

func (l *natsLog) setErr(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = err
}

func (l *natsLog) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil && l.writeErr != nil {
		return fmt.Errorf("write to stream %s: %w", l.stream.Name, l.writeErr)
	}
	return l.err
}

func (l *natsLog) Close() {
	l.stop()
	l.running.Wait()
	l.conn.Close()
}
