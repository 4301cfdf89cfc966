// Package traffic counts all the spans that a node acknowledges, kept or not: span metrics, and the edges of a service graph.
// Its names, labels and buckets are those of contrib's span_metrics and service_graph connectors. It has no goroutine, socket or clock.
package traffic

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// The series may take one part in seriesShare of max_memory_mib, and the waiting halves one in halfShare.
const seriesShare, halfShare = 4, 6

// Config says what is counted. Spans and Graph may be nil.
type Config struct {
	Spans *SpanMetrics
	Graph *ServiceGraph
	// Wait is decision_wait.
	Wait time.Duration
}

// IsOn reports whether anything is counted.
func (c *Config) IsOn() bool { return c.Spans != nil || c.Graph != nil }

// clock is the time of the last tick.
type clock struct {
	time time.Time
	// elapsed counts from the counter's start, across reloads.
	elapsed time.Duration
}

// Counter is one node's counts. It outlasts a reload, and is safe for concurrent use.
type Counter struct {
	config Config
	// instance tells this node's series from its peers', wherever they are pushed.
	instance string

	mu                   sync.Mutex
	clock                clock
	seriesRoom, halfRoom *share
	// spans is nil without span metrics. edges and router are nil without a graph.
	spans, edges *table
	router       *router
	blame        error
}

// NewCounter takes over the counts of an earlier run, which may be nil, as far as they still have the same labels and buckets, and fit.
func NewCounter(c Config, earlier *Counter, account *memory.Account, self uint64, now time.Time) *Counter {
	if earlier == nil {
		earlier = &Counter{instance: uuid.NewString(), clock: clock{time: now}}
	}
	earlier.mu.Lock()
	defer earlier.mu.Unlock()
	n := &Counter{config: c, instance: earlier.instance, clock: earlier.clock, seriesRoom: newShare(account, seriesShare), halfRoom: newShare(account, halfShare)}
	if s := c.Spans; s != nil {
		shape := tableShape{buckets: s.Histogram.Explicit.Buckets, histograms: 1, overflowValues: 3, mostOfService: s.AggregationCardinalityLimit}
		was := earlier.config.Spans
		n.spans = n.takeOver(shape, earlier.spans, was != nil && slices.Equal(was.Dimensions, s.Dimensions) && slices.Equal(was.ExcludeDimensions, s.ExcludeDimensions))
	}
	if g := c.Graph; g != nil {
		isSame := earlier.config.Graph != nil && slices.Equal(earlier.config.Graph.Dimensions, g.Dimensions)
		n.edges = n.takeOver(tableShape{buckets: g.LatencyHistogramBuckets, histograms: 2, overflowValues: 2}, earlier.edges, isSame)
		n.router = newRouter(newPairs(g, n.edges, n.halfRoom))
		if isSame {
			n.router = earlier.router
			n.halfRoom.force(earlier.halfRoom.used)
			p := n.router.pairs
			p.config, p.edges, p.room, p.unpaired = g, n.edges, n.halfRoom, Unpaired{}
		}
		n.router.self, n.router.dimensions = self, uint32(wire.Hash(strings.Join(g.Dimensions, "\x00")))
	}
	earlier.spans, earlier.edges, earlier.router = nil, nil, nil
	return n
}

func (c *Counter) takeOver(shape tableShape, earlier *table, hasSameLabels bool) *table {
	if !hasSameLabels || !slices.Equal(earlier.buckets, shape.buckets) || earlier.bytes > c.seriesRoom.limit+c.seriesRoom.limit/8 {
		return newTable(shape, c.seriesRoom)
	}
	earlier.tableShape, earlier.room, earlier.overflown = shape, c.seriesRoom, 0
	c.seriesRoom.force(earlier.bytes)
	return earlier
}

// Add counts spans that are sure to be acknowledged. The reading can then take the rest of their request.
func (c *Counter) Add(r *Reading) {
	c.mu.Lock()
	defer c.mu.Unlock()
	start := 0
	for _, span := range r.spans {
		c.spans.observe(c.spans.seriesFor(r.keys[start:span.keyEnd], c.clock), c.clock, span.weight, span.duration)
		start = span.keyEnd
	}
	for some := range slices.Chunk(r.halves, 512) {
		c.router.pairs.waiting.warm(some)
		for _, h := range some {
			c.router.pairs.add(h, c.clock)
		}
	}
	r.keys, r.spans, r.halves = r.keys[:0], r.spans[:0], r.halves[:0]
}

// NoteExported takes exemplars from well-formed TracesData that the backend has taken whole.
func (c *Counter) NoteExported(data []byte, now time.Time) {
	if c.config.Spans == nil || !c.config.Spans.Exemplars.Enabled {
		return
	}
	reader, reading, found := c.NewReader(nil), new(Reading), []exemplar{}
	_, _, _ = otlp.NewScanner(reader.Keys).Scan(data, math.MaxInt, func(span *otlp.Span) error { // a span that it cannot show is no exemplar
		reader.readResource(reading, span)
		if !span.TraceID.IsEmpty() {
			reading.keys = reader.appendKey(reading.keys, reading, span)
			reading.spans = append(reading.spans, spanCount{keyEnd: len(reading.keys)})
			found = append(found, exemplar{span.TraceID, span.SpanID, span.Duration(), min(pcommon.Timestamp(span.End), pcommon.NewTimestampFromTime(now))})
		}
		return nil
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	start := 0
	for i := 0; i < len(found) && c.spans != nil; i++ {
		c.spans.setExemplar(reading.keys[start:reading.spans[i].keyEnd], found[i])
		start = reading.spans[i].keyEnd
	}
}

// PairsCalls reports whether peers may send this node their halves.
func (c *Counter) PairsCalls() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.router != nil && !c.router.isLeaving
}

// Tick takes, in order, the ids of the members that pair calls. It gives send what is due to them.
func (c *Counter) Tick(now time.Time, members []uint64, send func(to uint64, data []byte)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock = clock{now, c.clock.elapsed + max(now.Sub(c.clock.time), 0)}
	if c.router != nil {
		c.router.tick(members, cmp.Or(c.config.Graph.Store.TTL, c.config.Wait), c.clock)
		c.router.send(c.clock, send)
	}
}

// Receive takes a message that was sent to this node alone.
func (c *Counter) Receive(m *wire.Message, send func(to uint64, data []byte)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch r := c.router; {
	case r == nil:
	case m.HalvesReceipt != nil:
		r.takeReceipt(m.Member, m.Counter)
	case m.Halves != nil && r.takeHalves(m.Member, m.Counter, m.Halves, c.clock):
		send(m.Member, wire.Encode2(wire.Message{Member: r.self, Counter: m.Counter, HalvesReceipt: new(wire.Receipt)}))
	}
}

// Leave makes the node pass its waiting halves on to its peers, and take no more of theirs. With no peer, their wait is over.
func (c *Counter) Leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.router
	if r == nil {
		return
	}
	r.isLeaving = true
	if !r.hasPeers() {
		r.pairs.removeWhere(func(_ uint64, h waitingHalf) bool {
			r.pairs.expire(h, c.clock)
			return true
		})
	}
}

// HasHalvesForPeers reports whether a node that leaves has yet to pass some on.
func (c *Counter) HasHalvesForPeers() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.router
	return r != nil && (len(r.outboxes) > 0 || !r.pairs.isEmpty() && r.hasPeers())
}

// Stats is a counter at one moment.
type Stats struct {
	Series int64
	// Overflown counts the spans and calls that had no room for a series of their own.
	Overflown int64
	Unpaired  Unpaired
	// These name the service that was last to blame for Overflown, and for Unpaired.NoRoom.
	SeriesBlame, HalvesBlame error
}

// Stats is for one goroutine at a time.
func (c *Counter) Stats() (s Stats) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range []*table{c.edges, c.spans} {
		if t != nil {
			s.Series, s.Overflown = s.Series+int64(len(t.all)), s.Overflown+t.overflown
			c.blame = cmp.Or(t.takeBlame(), c.blame)
		}
	}
	s.SeriesBlame = c.blame
	if c.router != nil {
		s.Unpaired, s.HalvesBlame = c.router.pairs.unpaired, c.router.pairs.blame
	}
	return s
}
