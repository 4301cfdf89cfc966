package exchange_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tailbatch/tailbatch/internal/exchange"
)

// patience is how long only a failing test waits.
const patience = 25 * time.Second

const poll = 10 * time.Millisecond

func TestMain(m *testing.M) {
	// These tests mostly wait for timeouts, so more of them can run at once than there are cores.
	if err := flag.Set("test.parallel", "32"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// place is where a test's NATS runs, now and then. Its clients dial whichever
// server is there, so no port has to stay free in between.
type place struct {
	t       *testing.T
	mu      sync.Mutex
	server  *exchange.Server
	address string
}

func newPlace(t *testing.T) *place {
	p := &place{t: t}
	t.Cleanup(p.stop)
	return p
}

func (p *place) start() *place {
	options := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT}
	s, err := exchange.StartServer(options, zap.NewNop())
	require.NoError(p.t, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.server, p.address = s, fmt.Sprint("127.0.0.1:", options.Port)
	return p
}

func (p *place) stop() {
	p.mu.Lock()
	s := p.server
	p.server = nil
	p.mu.Unlock()
	if s != nil {
		require.NoError(p.t, s.Close())
	}
}

func (p *place) Dial(network, _ string) (net.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.server == nil {
		return nil, errors.New("nobody is there")
	}
	return net.Dial(network, p.address)
}

// member is a connection, and what it has heard.
type member struct {
	exchange.Log
	t     *testing.T
	heard chan exchange.Entry
	seen  map[string]bool
	logs  *observer.ObservedLogs
	leave func()
}

func follow(t *testing.T, log exchange.Log) *member {
	m := &member{Log: log, t: t, heard: make(chan exchange.Entry, 10_000), seen: map[string]bool{}}
	log.Follow(func(e exchange.Entry) { m.heard <- e })
	m.leave = sync.OnceFunc(log.Close)
	t.Cleanup(m.leave)
	return m
}

func (p *place) join(name string, options ...nats.Option) *member {
	log, err := exchange.NewNATS(exchange.NATSOptions{
		URLs: []string{"nats://place.invalid"}, Connect: append(options, nats.SetCustomDialer(p), nats.SkipHostLookup()),
		Name: name, Replicas: 1, MaxAge: time.Hour, MaxBytes: 2 << 20,
	})
	require.NoError(p.t, err)
	return follow(p.t, log)
}

// say publishes texts, and waits until the log has them.
func (m *member) say(texts ...string) {
	for _, text := range texts {
		m.Publish([]byte(text))
	}
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	defer cancel()
	require.NoError(m.t, m.Flush(ctx), "%v", m.Err())
	require.Zero(m.t, m.Backlog())
}

// next skips fragments, and the repeats that a write which timed out may leave.
func (m *member) next() exchange.Entry {
	for {
		select {
		case e := <-m.heard:
			if !e.Partial && !m.seen[string(e.Data)] {
				m.seen[string(e.Data)] = true
				return e
			}
		case <-time.After(patience):
			m.t.Fatalf("heard nothing: %v", m.Err())
		}
	}
}

func (m *member) texts(n int) (texts []string) {
	for range n {
		texts = append(texts, string(m.next().Data))
	}
	return texts
}

func (m *member) awaitErr(text string) {
	m.t.Helper()
	require.EventuallyWithT(m.t, func(t *assert.CollectT) { assert.Contains(t, fmt.Sprint(m.Err()), text) }, patience, poll)
}

func TestLocalLog(t *testing.T) {
	t.Parallel()
	log := exchange.NewLocal()
	log.Publish([]byte("early"))
	require.Equal(t, len("early"), log.Backlog())
	m := follow(t, log)
	m.say("late")
	for i, want := range []string{"early", "late"} {
		e := m.next()
		require.Equal(t, want, string(e.Data))
		require.EqualValues(t, i+1, e.Place.Sequence)
		require.NotZero(t, e.Place.Epoch)
	}
	require.NoError(t, m.Err())
}

func TestAllHearOneOrderAndALateMemberReplaysIt(t *testing.T) {
	t.Parallel()
	const each = 200
	p := newPlace(t).start()
	a, b, other := p.join("log"), p.join("log", p.server.InProcess()), p.join("other")
	for i := range each {
		a.Publish(fmt.Append(nil, "a", i))
		b.Publish(fmt.Append(nil, "b", i))
	}
	order, counts := a.texts(2*each), map[string]int{}
	for _, text := range order {
		require.Equal(t, fmt.Sprint(text[:1], counts[text[:1]]), text)
		counts[text[:1]]++
	}
	require.Equal(t, order, b.texts(2*each))

	late := p.join("log")
	first := late.next()
	require.EqualValues(t, 1, first.Place.Sequence)
	require.Positive(t, first.Age)
	require.Equal(t, order[1:], late.texts(2*each-1))
	a.say("fresh")
	require.Equal(t, []string{"fresh"}, late.texts(1))

	other.say("apart")
	require.Equal(t, []string{"apart"}, other.texts(1))
}

func TestMemberStartsBeforeTheServer(t *testing.T) {
	t.Parallel()
	p := newPlace(t)
	m := p.join("log")
	m.Publish([]byte("first"))
	m.awaitErr("nobody is there")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, m.Flush(ended), context.Canceled)

	p.start()
	m.say("second")
	require.Equal(t, []string{"first", "second"}, m.texts(2))
	m.awaitErr("<nil>")
}

func TestServerThatRestartsEmptyGivesANewEpoch(t *testing.T) {
	t.Parallel()
	p := newPlace(t).start()
	m := p.join("log")
	m.say("a", "b", "c")
	m.texts(2)
	before := m.next().Place

	p.stop()
	m.Publish([]byte("queued"))
	p.start()
	after := m.next()
	require.Equal(t, "queued", string(after.Data))
	require.NotEqual(t, before.Epoch, after.Place.Epoch)
	require.EqualValues(t, 1, after.Place.Sequence)
}

// lines is a dialer whose connections a test can cut.
type lines struct {
	*place
	opened chan net.Conn
}

func (l lines) Dial(network, address string) (net.Conn, error) {
	conn, err := l.place.Dial(network, address)
	if err == nil {
		l.opened <- conn
	}
	return conn, err
}

func TestBrokenConnectionResumesWhereItWas(t *testing.T) {
	t.Parallel()
	p := newPlace(t).start()
	dialer := lines{p, make(chan net.Conn, 1000)}
	log, err := exchange.NewNATS(exchange.NATSOptions{URLs: []string{"nats://" + p.address}, Connect: []nats.Option{nats.SetCustomDialer(dialer)}, Name: "log"})
	require.NoError(t, err)
	m, peer := follow(t, log), p.join("log")
	peer.say("before")
	last := m.next().Place

	require.NoError(t, (<-dialer.opened).Close())
	peer.say("after")
	for text := ""; text != "after"; {
		select {
		case e := <-m.heard:
			last.Sequence++
			require.Equal(t, last, e.Place)
			text = string(e.Data)
		case <-time.After(patience):
			t.Fatal("never resumed")
		}
	}
}

func TestDiscardedEntriesShowAsAGap(t *testing.T) {
	t.Parallel()
	p := newPlace(t).start()
	big := strings.Repeat("x", 900<<10)
	p.join("log").say("1"+big, "2"+big, "3"+big)
	require.Greater(t, p.join("log").next().Place.Sequence, uint64(1))
}

func TestDeletedStreamGivesANewEpoch(t *testing.T) {
	t.Parallel()
	p := newPlace(t).start()
	m := p.join("log")
	m.say("before")
	before := m.next().Place

	conn, err := nats.Connect("", p.server.InProcess(), nats.Timeout(patience))
	require.NoError(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	require.NoError(t, err)
	require.NoError(t, js.DeleteStream(t.Context(), "tailbatch-log"))
	m.say("after")
	require.NotEqual(t, before.Epoch, m.next().Place.Epoch)
}

func TestServerLeavesNoStore(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	stores := func() []os.DirEntry {
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		return entries
	}
	p := newPlace(t).start()
	require.Len(t, stores(), 1)
	p.stop()
	require.Empty(t, stores())

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	_, err = exchange.StartServer(&server.Options{Host: "127.0.0.1", Port: taken.Addr().(*net.TCPAddr).Port}, zap.NewNop())
	require.ErrorContains(t, err, "address already in use")
	require.Empty(t, stores())
}
