package exchange

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// maxPendingBytes bounds the messages to this member that wait to be heard, and those from it that wait to be sent.
const maxPendingBytes = 8 << 20

// connection is a NATS client that never gives up. The client reconnects by itself, but closes for good
// after some of the server's errors, such as a payload over a max_payload that has just been lowered.
type connection struct {
	options *NATSOptions
	client  atomic.Pointer[client]
	denials *denials
	// broken has why deliveries may have been missed, and dialErr is why the last attempt to connect failed.
	broken  chan error
	dialErr lastError

	// mu is held to dial. subscribe is nil unless there is a listener.
	mu        sync.Mutex
	subscribe func(*nats.Conn)

	// outgoing is why send never waits, where a client's Publish does for a slow socket.
	outgoing      chan *nats.Msg
	outgoingBytes atomic.Int64
	closed        chan struct{}
	sending       sync.WaitGroup
}

type client struct {
	*nats.Conn
	js jetstream.JetStream
}

func connect(o *NATSOptions) (*connection, error) {
	c := &connection{options: o, denials: newDenials(o), broken: make(chan error, 1), outgoing: make(chan *nats.Msg, 8192), closed: make(chan struct{})}
	if err := c.dial(); err != nil {
		return nil, err
	}
	c.sending.Go(func() {
		for {
			select {
			case m := <-c.outgoing:
				c.outgoingBytes.Add(-int64(len(m.Data)))
				_ = c.client.Load().PublishMsg(m) // the sender hears no receipt
			case <-c.closed:
				return
			}
		}
	})
	return c, nil
}

func (c *connection) dial() error {
	conn, err := nats.Connect(strings.Join(c.options.URLs, ","), append([]nats.Option{
		nats.MaxReconnects(-1),
		nats.RetryOnFailedConnect(true),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(retryPause),
		nats.PingInterval(time.Second),
		nats.MaxPingsOutstanding(3),
		nats.ReconnectBufSize(-1), // the outbox is the only queue
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { c.interrupt(errors.Join(nats.ErrDisconnected, err)) }),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { c.dialErr.set(err) }),
		nats.ErrorHandler(c.complain),
	}, c.options.Connect...)...)
	if err != nil {
		return err
	}
	var js jetstream.JetStream
	if timeout := jetstream.WithDefaultTimeout(requestTimeout); c.options.Domain == "" {
		js, err = jetstream.New(conn, timeout)
	} else {
		js, err = jetstream.NewWithDomain(conn, c.options.Domain, timeout)
	}
	if err != nil {
		conn.Close()
		return err
	}
	if c.client.Store(&client{conn, js}); c.subscribe != nil {
		c.subscribe(conn)
	}
	return nil
}

func (c *connection) complain(_ *nats.Conn, sub *nats.Subscription, err error) {
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		c.denials.add(err)
	case sub == nil || !strings.HasPrefix(sub.Subject, subjectOf(c.options.Name)):
		c.interrupt(err)
	}
}

// revive dials again if that could help, and returns why there is no connection. A subscription that was denied is not tried again otherwise.
func (c *connection) revive() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.client.Load()
	if old.IsClosed() || c.denials.takeSubscription() {
		if old.Close(); old.LastError() != nil {
			c.dialErr.set(old.LastError())
		}
		if err := c.dial(); err != nil {
			return err
		}
	}
	if now := c.client.Load(); !now.IsConnected() {
		if err := now.LastError(); err != nil {
			return err
		}
		return errors.Join(errors.New("not connected"), c.dialErr.get())
	}
	return nil
}

func (c *connection) interrupt(err error) {
	select {
	case c.broken <- err:
	default:
	}
}

func (c *connection) listen(subject string, hear func([]byte)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subscribe = func(conn *nats.Conn) {
		// Both fail only on a closed connection, and its successor subscribes again.
		if sub, err := conn.Subscribe(subject, func(m *nats.Msg) { hear(m.Data) }); err == nil {
			_ = sub.SetPendingLimits(-1, maxPendingBytes)
		}
	}
	c.subscribe(c.client.Load().Conn)
}

func (c *connection) send(subject string, data []byte) {
	if c.outgoingBytes.Load() > maxPendingBytes {
		return
	}
	select {
	case c.outgoing <- &nats.Msg{Subject: subject, Data: data}:
		c.outgoingBytes.Add(int64(len(data)))
	default:
	}
}

func (c *connection) close() {
	c.client.Load().Close()
	close(c.closed)
	c.sending.Wait()
}
