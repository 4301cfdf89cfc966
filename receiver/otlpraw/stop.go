package otlpraw

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// These count from the start of a stop or a reload.
const (
	// cutOffAfter is when requests that have not been read are refused. Those that have are given until closeAfter to be answered.
	cutOffAfter = time.Second
	closeAfter  = 1750 * time.Millisecond
	// giveUpAfter ends the wait for handlers that something else holds up. They can acknowledge nothing, having no connection.
	giveUpAfter = 2 * time.Second
)

// Shutdown stops both servers at once, when the first signal stops.
func (s *servers) Shutdown(ctx context.Context) error {
	s.stopOnce.Do(func() { s.stop(ctx) })
	return nil
}

func (s *servers) stop(ctx context.Context) {
	defer s.forget()
	ctx, cancel := context.WithTimeout(ctx, giveUpAfter)
	defer cancel()
	if s.http != nil {
		s.serving.Go(func() { _ = s.http.Shutdown(ctx) }) // what it leaves open is closed below
	}
	if s.grpc != nil {
		s.serving.Go(s.grpc.GracefulStop)
	}
	done := make(chan struct{})
	go func() {
		s.serving.Wait()
		close(done)
	}()
	await := func(most time.Duration) {
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(most):
		}
	}
	await(cutOffAfter)
	s.cutOffNow()
	await(closeAfter - cutOffAfter)
	for _, l := range s.listeners {
		l.closeConnections()
	}
	await(giveUpAfter - closeAfter)
}

// trackingListener can close the connections that it has accepted. The servers cannot be left to: gRPC first waits
// two minutes for one that has not shaken hands, and TLS five seconds for each peer that does not read.
// It does not wrap them, since both servers look for a connection's own type.
type trackingListener struct {
	net.Listener

	mu      sync.Mutex
	sockets []socket
	// pruneAt is the length at which the sockets that have been closed are next forgotten.
	pruneAt int
	closed  bool
}

type socket interface {
	net.Conn
	syscall.Conn
}

func (l *trackingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	under := conn
	if secured, ok := conn.(*tls.Conn); ok {
		under = secured.NetConn()
	}
	if s, ok := under.(socket); ok {
		l.track(s)
	}
	return conn, err
}

func (l *trackingListener) track(s socket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		_ = s.Close()
		return
	}
	if len(l.sockets) >= l.pruneAt {
		l.sockets = slices.DeleteFunc(l.sockets, isClosed)
		l.pruneAt = 2*len(l.sockets) + 16
	}
	l.sockets = append(l.sockets, s)
}

func isClosed(s socket) bool {
	raw, err := s.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

func (l *trackingListener) closeConnections() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.sockets {
		_ = s.Close() // most have been closed already
	}
	l.sockets = nil
	l.closed = true
}
