package exchange_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tailbatch/tailbatch/internal/exchange"
)

const (
	fleetName  = exchange.FleetPrefix + "production"
	streamName = "tailbatch-" + fleetName
)

// configured is a NATS server on loopback, run from a config file as an operator's is.
type configured struct {
	*server.Server
	t   *testing.T
	dir string
}

// serve starts a server. In config, STORE stands for a directory of its own.
func serve(t *testing.T, config string) *configured {
	s := &configured{t: t, dir: t.TempDir()}
	options, err := server.ProcessConfigFile(s.write(config))
	require.NoError(t, err)
	options.NoSigs, options.NoLog = true, true
	s.Server, err = server.NewServer(options)
	require.NoError(t, err)
	t.Cleanup(s.stop)
	s.Start()
	require.True(t, s.ReadyForConnections(patience))
	return s
}

// withJetStream goes in a server's config.
const withJetStream = "jetstream {store_dir: STORE}\n"

func (s *configured) write(config string) string {
	path := filepath.Join(s.dir, "nats.conf")
	config = "listen: \"127.0.0.1:-1\"\n" + strings.ReplaceAll(config, "STORE", fmt.Sprintf("%q", s.dir))
	require.NoError(s.t, os.WriteFile(path, []byte(config), 0o600))
	return path
}

func (s *configured) reload(config string) {
	s.write(config)
	require.NoError(s.t, s.Reload())
}

func (s *configured) stop() {
	s.Shutdown()
	s.WaitForShutdown()
}

// admin is a client with which a test looks at, or changes, JetStream.
func (s *configured) admin(options ...nats.Option) jetstream.JetStream {
	conn, err := nats.Connect(s.ClientURL(), append(options, nats.Timeout(patience))...)
	require.NoError(s.t, err)
	s.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	require.NoError(s.t, err)
	return js
}

// setting changes how a member joins.
type setting func(*exchange.NATSOptions)

func named(name string) setting { return func(o *exchange.NATSOptions) { o.Name = name } }

func inDomain(domain string) setting { return func(o *exchange.NATSOptions) { o.Domain = domain } }

func with(option nats.Option) setting {
	return func(o *exchange.NATSOptions) { o.Connect = append(o.Connect, option) }
}

func (s *configured) join(settings ...setting) *member {
	core, logs := observer.New(zap.DebugLevel)
	o := exchange.NATSOptions{URLs: []string{s.ClientURL()}, Name: fleetName, Replicas: 1, MaxAge: time.Hour, MaxBytes: 64 << 20, Logger: zap.New(core)}
	for _, set := range settings {
		set(&o)
	}
	log, err := exchange.NewNATS(o)
	require.NoError(s.t, err)
	m := follow(s.t, log)
	m.logs = logs
	return m
}

// requireEcho checks that what m says comes, whole and in order, to itself and to others.
func (m *member) requireEcho(texts []string, others ...*member) {
	m.t.Helper()
	m.say(texts...)
	for _, reader := range append(others, m) {
		for i, text := range reader.texts(len(texts)) {
			require.True(m.t, text == texts[i], "message %d came as %.20q, of %d bytes", i, text, len(text))
		}
	}
}

func (m *member) listen(id uint64) <-chan string {
	heard := make(chan string, 1000)
	m.Listen(id, func(data []byte) { heard <- string(data) })
	return heard
}

// requireDirect sends text until it is heard, since a direct message may be lost.
func (m *member) requireDirect(to uint64, heard <-chan string, text string) {
	m.t.Helper()
	require.Eventually(m.t, func() bool {
		for len(heard) > 0 {
			if <-heard == text {
				return true
			}
		}
		m.Send(to, []byte(text))
		return false
	}, patience, 10*poll, "a direct message of %d bytes never came", len(text))
}

func (m *member) awaitWarning(text string) observer.LoggedEntry {
	m.t.Helper()
	require.Eventually(m.t, func() bool { return m.logs.FilterMessageSnippet(text).Len() > 0 }, patience, poll, text)
	return m.logs.FilterMessageSnippet(text).All()[0]
}

// numbered returns a text of each size. No two texts are alike, and no two parts of one.
func numbered(prefix string, sizes ...int) (texts []string) {
	for i, size := range sizes {
		var text []byte
		for len(text) < size {
			text = fmt.Appendf(text, "%s%d:%d ", prefix, i, len(text))
		}
		texts = append(texts, string(text[:size]))
	}
	return texts
}

// cable is a dialer that a test can unplug.
type cable struct {
	mu        sync.Mutex
	conn      net.Conn
	unplugged bool
}

func (c *cable) Dial(network, address string) (conn net.Conn, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unplugged {
		return nil, errors.New("unplugged")
	}
	c.conn, err = net.Dial(network, address)
	return c.conn, err
}

func (c *cable) unplug() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unplugged = true
	_ = c.conn.Close()
}

func (c *cable) plug() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unplugged = false
}
