package testbed

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// Proxy relays TCP connections to another address. It counts their bytes, and can cut them off.
type Proxy struct {
	Address string
	// Bytes counts what has been relayed, both ways.
	Bytes atomic.Int64

	cut   atomic.Bool
	mu    sync.Mutex
	conns []net.Conn
}

// Proxy starts a proxy to an address. It ends with the fleet.
func (f *Fleet) Proxy(to string) (*Proxy, error) {
	listener, err := net.Listen("tcp", Loopback(0))
	if err != nil {
		return nil, err
	}
	f.closers = append(f.closers, func() { listener.Close() })
	p := &Proxy{Address: listener.Addr().String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.connect(client, to)
		}
	}()
	return p, nil
}

func (p *Proxy) connect(client net.Conn, to string) {
	server, err := net.Dial("tcp", to)
	if err != nil {
		client.Close()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = append(p.conns, client, server)
	go p.relay(client, server)
	go p.relay(server, client)
}

func (p *Proxy) relay(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err == nil && !p.cut.Load() {
			p.Bytes.Add(int64(n))
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

// Cut makes all bytes vanish, while the connections stay open.
func (p *Proxy) Cut() { p.cut.Store(true) }

// Restore ends a cut. It closes the connections so far, since they have lost bytes.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		conn.Close()
	}
	p.conns = nil
	p.cut.Store(false)
}
