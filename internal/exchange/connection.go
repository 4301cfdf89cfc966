package exchange

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// connection is a NATS client that never gives up. The client reconnects by itself, but closes for good
// after some of the server's errors, such as a payload over a max_payload that has just been lowered.
type connection struct {
	options *NATSOptions
	client  atomic.Pointer[client]
	denials *denials
	// broken has why deliveries may have been missed, and dialErr is why the last attempt to connect failed.
	broken  chan error
	dialErr lastError

	// mu is held to dial. subscribe is nil unless a member listens.
	mu        sync.Mutex
	subscribe func(*nats.Conn)
}

type client struct {
	*nats.Conn
	js jetstream.JetStream
}

func connect(o *NATSOptions) (*connection, error) {
	for i, address := range o.URLs {
		if !isURL(address) {
			return nil, fmt.Errorf("urls::%d is not a valid URL", i)
		}
	}
	c := &connection{options: o, denials: newDenials(o), broken: make(chan error, 1)}
	if err := c.dial(); err != nil {
		return nil, err
	}
	return c, nil
}

// isURL comes before the client's own parsing, whose error would quote any password.
func isURL(address string) bool {
	if !strings.Contains(address, "://") {
		address = "nats://" + address
	}
	_, err := url.Parse(address)
	return err == nil && !strings.Contains(address, ",")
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
		nats.ErrorHandler(c.onAsyncError),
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
	c.client.Store(&client{conn, js})
	if c.subscribe != nil {
		c.subscribe(conn)
	}
	return nil
}

func (c *connection) onAsyncError(_ *nats.Conn, sub *nats.Subscription, err error) {
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		c.denials.add(err)
	case errors.Is(err, nats.ErrMaxSubscriptionsExceeded):
		c.denials.addFull()
	case sub == nil || !strings.HasPrefix(sub.Subject, subjectOf(c.options.Name)):
		c.interrupt(err)
	}
}

// redial dials again if that could help, and returns why there is no connection. A subscription that was denied is not tried again otherwise.
func (c *connection) redial() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.client.Load()
	if old.IsClosed() || c.denials.takeLostSubscription() {
		old.Close()
		if old.LastError() != nil {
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

// keepSubscribed calls subscribe with this client, and with each that replaces it.
func (c *connection) keepSubscribed(subscribe func(*nats.Conn)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subscribe = subscribe
	subscribe(c.client.Load().Conn)
}

func (c *connection) jetStream() jetstream.JetStream { return c.client.Load().js }

func (c *connection) close() { c.client.Load().Close() }
