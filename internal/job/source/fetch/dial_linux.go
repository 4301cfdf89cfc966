package fetch

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxBlocking bounds the connections that have a thread each.
const maxBlocking = 16

// readBlocking takes the first connections of t out of Go's poller. That wakes a thread for every packet, even
// while nobody waits for one, which at a few GB/s costs a tenth of a reader's CPU.
func readBlocking(t *http.Transport) {
	dial, open := t.DialContext, new(atomic.Int64)
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		tcp, ok := conn.(*net.TCPConn)
		if !ok {
			return conn, err
		}
		if open.Add(1) <= maxBlocking {
			if blocking, err := newBlockingConn(tcp, open); err == nil {
				return blocking, nil
			}
		}
		open.Add(-1)
		return conn, nil
	}
}

// blockingConn has no deadlines. net/http ends a wait by closing the connection.
type blockingConn struct {
	*os.File
	local, remote net.Addr
	close         func() error
	closed        atomic.Bool
}

// newBlockingConn closes conn, unless it fails.
func newBlockingConn(conn *net.TCPConn, open *atomic.Int64) (*blockingConn, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	if err := raw.Control(func(own uintptr) { fd, dupErr = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) }); err != nil || dupErr != nil {
		return nil, errors.Join(err, dupErr)
	}
	if err := unix.SetNonblock(fd, false); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	c := &blockingConn{File: os.NewFile(uintptr(fd), "tcp "+conn.RemoteAddr().String()), local: conn.LocalAddr(), remote: conn.RemoteAddr()}
	c.close = sync.OnceValue(func() error {
		defer open.Add(-1)
		c.closed.Store(true)
		_ = unix.Shutdown(fd, unix.SHUT_RDWR) // only this wakes a read; it fails if the peer has gone already
		return c.File.Close()
	})
	_ = conn.Close() // the socket lives on in fd
	return c, nil
}

// Read keeps the end of file, with which Close wakes it, from passing for the server's.
func (c *blockingConn) Read(p []byte) (int, error) {
	n, err := c.File.Read(p)
	if err != nil && c.closed.Load() {
		err = net.ErrClosed
	}
	return n, err
}

func (c *blockingConn) LocalAddr() net.Addr  { return c.local }
func (c *blockingConn) RemoteAddr() net.Addr { return c.remote }
func (c *blockingConn) Close() error         { return c.close() }
