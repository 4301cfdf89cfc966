package exchange

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
)

const (
	requestTimeout = 2 * time.Second
	retryPause     = 100 * time.Millisecond
)

// NATSOptions says where the log is, and how to create it if it is not there yet.
type NATSOptions struct {
	URLs    []string
	Connect []nats.Option
	// Domain is JetStream's, or empty for that of the server that is connected to.
	Domain string
	// Name tells this log from others on the same NATS. It must be valid in a subject.
	Name string
	// Replicas is also given to a stream that exists. 0 means three where NATS has the servers and the room, else one.
	Replicas int
	MaxAge   time.Duration
	MaxBytes int64
	// Lease, if set, is how long the log may go unwritten and unread before it counts as a dead job's.
	Lease time.Duration
	// MaxMessage, if set, is a limit beside the server's own.
	MaxMessage int
	// Logger gets what is worth a warning, but does not stop the log. It may be nil.
	Logger *zap.Logger
}

// natsLog is a JetStream stream with one subject. Each member also has a plain subject, under that one.
type natsLog struct {
	*outbox
	connection *connection
	stream     *stream
	writer     *writer
	reader     *reader
	direct     *direct

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// NewNATS returns a log on NATS. It connects, and reconnects, in the background.
func NewNATS(o NATSOptions) (Log, error) {
	o.Logger = cmp.Or(o.Logger, zap.NewNop())
	c, err := connect(&o)
	if err != nil {
		return nil, err
	}
	s := newStream(&o, c)
	l := &natsLog{outbox: newOutbox(), connection: c, stream: s, writer: &writer{stream: s, configuredLimit: o.MaxMessage}, reader: newReader(s), direct: newDirect(c)}
	l.ctx, l.stop = context.WithCancel(context.Background())
	l.running.Go(l.write)
	if o.Lease > 0 {
		l.running.Go(func() { removeExpired(l.ctx, s) })
	}
	l.running.Go(func() { l.direct.drain(l.ctx, l.writer.limit) })
	l.running.Go(func() { keepReplicas(l.ctx, s) })
	l.running.Go(func() { watchNames(l.ctx, s) })
	return l, nil
}

func (l *natsLog) write() {
	if l.connection.options.Lease > 0 {
		l.stream.awaitOpened(l.ctx) // a write to a dead job's stream would renew its lease
	}
	l.drain(l.ctx, func(data []byte) bool { return l.writer.write(l.ctx, data) })
}

func subjectOf(name string) string { return "tailbatch." + name }

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func (l *natsLog) Follow(hear func(Entry)) { l.running.Go(func() { l.reader.follow(l.ctx, hear) }) }

func (l *natsLog) MaxMessage() int { return l.writer.lastLimit() }

func (l *natsLog) Listen(member uint64, hear func([]byte)) { l.direct.listen(member, hear) }

func (l *natsLog) Send(member uint64, data []byte) { l.direct.send(member, data) }

func (l *natsLog) Err() error {
	// What NATS denies, it does not answer, so the others are only timeouts then.
	return withRemedy(cmp.Or(l.connection.denials.err(), l.reader.err.get(), l.writer.err.get()))
}

func (l *natsLog) Close() {
	l.stop()
	l.running.Wait()
	l.connection.close()
}
