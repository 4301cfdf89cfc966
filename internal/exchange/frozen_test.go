package exchange_test

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/exchange"
)

// The engine calls these with its lock held, and a client holds its own lock while a write waits for the socket.
func TestFrozenServerHoldsUpNoCaller(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	out, err := net.Dial("tcp", s.Addr().String())
	require.NoError(t, err)
	defer out.Close()
	var frozen atomic.Bool
	thaw := make(chan struct{})
	defer close(thaw)
	go func() {
		in, err := listener.Accept()
		if err != nil {
			return
		}
		defer in.Close()
		go func() { _, _ = io.Copy(in, out) }()
		for buf := make([]byte, 4096); err == nil && !frozen.Load(); {
			var n int
			if n, err = in.Read(buf); err == nil {
				_, err = out.Write(buf[:n])
			}
		}
		<-thaw
	}()
	m := s.join(func(o *exchange.NATSOptions) { o.URLs = []string{"nats://" + listener.Addr().String()} })
	m.requireEcho([]string{"a"})
	frozen.Store(true)

	// Many times what a socket's buffers take.
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		ticker := time.NewTicker(time.Millisecond)
		defer ticker.Stop()
		for range 500 {
			<-ticker.C
			m.Send(7, make([]byte, min(m.MaxMessage(), 100_000)))
			_, _ = m.Backlog(), m.Err()
		}
	}()
	select {
	case <-returned:
	case <-time.After(30 * time.Second):
		require.Fail(t, "a call waits for the socket")
	}
}
