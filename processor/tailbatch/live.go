package tailbatch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// liveTick is how often open batches are sealed and evidence is published.
const liveTick = 100 * time.Millisecond

// liveShell joins the stages of live work. Receivers' goroutines judge and
// encode spans, the log's reader brings evidence, one goroutine keeps time, one
// takes kept spans out of batches, and one exports them. Only the last ever waits.
type liveShell struct {
	config   *Config
	logger   *zap.Logger
	host     component.Host
	next     consumer.Traces
	policies *policy.Set
	log      exchange.Log
	node     string
	channel  uint64
	started  time.Time

	identity identity
	disk     *disk // nil without storage
	reload   *reloadWatch
	// restoring is set, and restored open, while an earlier run's window is read back.
	restoring atomic.Bool
	restored  chan struct{}
	// unread releases wait for the storage to answer.
	unread []window.LiveRelease[*liveBatch]
	// unpacked is reused from one release to the next.
	unpacked []byte

	ingest
	exports *exportQueue
	counts  counts
	clocks  policyClocks
	recent  status.Recent
	// unwatch stops the metrics and the status page.
	unwatch func()

	moved       chan struct{} // the window may have something to release
	stopRunning context.CancelFunc
	running     sync.WaitGroup

	mu     sync.Mutex
	window *window.Live[*liveBatch]
}

func startLive(ctx context.Context, p *tailbatch, host component.Host, from exchange.Connector) (*liveShell, error) {
	c := p.config
	policies, err := policy.Compile(c.Policies, c.policyOptions(p.settings.TelemetrySettings))
	if err != nil {
		return nil, err
	}
	s := &liveShell{
		config:   c,
		logger:   p.settings.Logger,
		host:     host,
		next:     p.next,
		policies: policies,
		channel:  wire.Hash(p.settings.ID.String()),
		started:  time.Now(),
		ingest:   newIngest(c),
		clocks:   newPolicyClocks(policies),
		moved:    make(chan struct{}, 1),
	}
	if from != nil {
		s.node = from.Node()
	}
	if s.disk, err = openDisk(ctx, s, p.settings.ID); err != nil {
		return nil, err
	}
	earlier := takeParked(p.settings.ID)
	s.identity = s.identify(earlier)
	s.window = window.NewLive[*liveBatch](window.LiveConfig{
		Member:         s.identity.member,
		Node:           s.node,
		Counter:        s.identity.counter(),
		Journal:        s.disk != nil,
		Policies:       policies,
		Wait:           c.DecisionWait,
		Heartbeat:      c.heartbeat(),
		PeerTimeout:    c.peerTimeout(),
		Remember:       c.verdictTTL(),
		MaxBytes:       c.MaxMemoryMiB << 20,
		AllSummaries:   c.Summaries == summariesAll,
		ReleaseDropped: c.DryRun,
		MaxLinks:       c.MaxLinkedTraces,
		MaxKeptRate:    float64(c.MaxKeptSpansPerSecond),
	}, 0)
	if s.log, err = connect(from); err != nil {
		return nil, errors.Join(err, s.disk.close(ctx))
	}
	s.exports = startExports(s)
	if s.unwatch, err = s.watch(p.settings); err != nil {
		s.exports.stop(ctx, 0)
		s.log.Close()
		return nil, errors.Join(err, s.disk.close(ctx))
	}
	s.describePolicies()
	s.reload = watchReload(p.settings.ID)
	s.restore(earlier)
	running, stop := context.WithCancel(context.Background())
	s.stopRunning = stop
	s.log.Follow(s.hear)
	s.running.Go(func() { s.keepTime(running) })
	s.running.Go(func() { s.releaseAsMoved(running) })
	return s, nil
}

func connect(from exchange.Connector) (exchange.Log, error) {
	if from == nil {
		return exchange.NewLocal(), nil
	}
	return from.Connect()
}

// now is the window's clock.
func (s *liveShell) now() time.Duration { return time.Since(s.started) }

func (s *liveShell) describePolicies() {
	if len(s.config.Policies) == 0 {
		s.logger.Warn("There are no policies, so no trace is kept")
	}
	for _, d := range s.policies.Describe() {
		name := zap.String("policy", d.Name)
		if d.Exact {
			s.logger.Info("Policy is exact", name)
		} else {
			s.logger.Info("Policy is exact under a condition", name, zap.String("condition", d.Condition))
		}
		if d.NominatesAll {
			s.logger.Info("Policy nominates nearly every trace, so the exchange grows with the traffic", name)
		}
	}
}

func (s *liveShell) keepTime(ctx context.Context) {
	ticker := time.NewTicker(liveTick)
	defer ticker.Stop()
	health := health{shell: s}
	for {
		s.sealAll()
		s.mu.Lock()
		if !s.restoring.Load() {
			s.window.Tick(s.now())
		}
		// While the log is away, evidence stays in the window, where it is bounded and merges.
		if s.log.Backlog() == 0 {
			s.publish(false)
		}
		peers := s.window.Peers()
		s.mu.Unlock()
		nudge(s.moved)
		health.check(peers)
		s.reload.poll()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// publish is called with mu held, which keeps the messages in order.
func (s *liveShell) publish(leaving bool) {
	defer s.counts.exchanging.Since(time.Now())
	for _, m := range s.window.Messages(s.now(), leaving) {
		m.Tick.Channel = s.channel
		if s.restoring.Load() {
			m.Tick.Seen = wire.Place{} // more evidence follows
		}
		data := wire.Encode(m)
		s.counts.sentBytes.Add(int64(len(data)))
		s.log.Publish(data)
	}
}

func (s *liveShell) hear(e exchange.Entry) {
	defer s.counts.exchanging.Since(time.Now())
	s.counts.heardBytes.Add(int64(len(e.Data)))
	m, err := wire.Decode(e.Data)
	ours := &m
	if err != nil {
		s.counts.unreadable.Add(1)
	}
	if err != nil || m.Tick == nil || m.Tick.Channel != s.channel {
		ours = nil
	}
	s.mu.Lock()
	s.window.Hear(s.now(), e.Place, e.Age, ours)
	s.mu.Unlock()
	if ours != nil && len(m.Tick.Verdicts) > 0 {
		nudge(s.moved)
	}
}
