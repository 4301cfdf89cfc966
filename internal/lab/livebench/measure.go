package livebench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// cost is one run, over all its processes.
type cost struct {
	// micros is CPU time a span, and between is bytes a span that the processes sent each other, both ways.
	micros, between float64
	// rss is the peak while it was measured.
	rss        float64
	collectors int
}

// run is what a layout sets up.
type run struct {
	Config
	*testbed.Fleet
	backend string
	// entries take the traffic, and helpers are the processes that are no collectors.
	entries  []*testbed.Node
	helpers  []*testbed.Process
	between  counter
	usageErr error
	// profile is where pprof is served, if it is.
	profile string
}

// begin starts a layout, with a backend.
func begin(ctx context.Context, cfg Config, l layout, backend http.Handler) (r *run, stop func(), err error) {
	sink, err := testbed.Serve(0, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		time.Sleep(l.latency)
		backend.ServeHTTP(w, request)
	}))
	if err != nil {
		return nil, nil, err
	}
	r = &run{Config: cfg, backend: "http://" + testbed.Loopback(sink.Port)}
	stop = func() {
		r.Close()
		sink.Close()
	}
	if r.Fleet, err = testbed.NewFleet(); err == nil {
		err = l.start(ctx, r)
	}
	if err != nil {
		stop()
	}
	return r, stop, err
}

// underLoad calls watch once a layout has warmed up, and sends it spans until that returns. Then it checks what was kept.
func underLoad(ctx context.Context, cfg Config, l layout, errorShare float64, watch func(*run, *replay.Replay) error) error {
	ctx, cancel := context.WithTimeout(ctx, 5*cfg.Window+cfg.Measure+2*time.Minute)
	defer cancel()
	requests := cfg.Requests
	if l.spans > 0 {
		requests = replay.Batched(requests, l.spans)
	}
	player, err := replay.New(requests, 1, replay.Traffic{SpansPerSecond: cfg.SpansPerSecond, ErrorShare: errorShare})
	if err != nil {
		return err
	}
	r, stop, err := begin(ctx, cfg, l, player)
	if err != nil {
		return err
	}
	defer stop()
	targets := testbed.URLs(r.entries)
	for i := 0; l.grpc && i < len(targets); i++ {
		targets[i] = "http://" + r.entries[i].GRPC
	}
	player.Change(func(t *replay.Traffic) { t.Targets, t.GRPC = targets, l.grpc })

	// A heap settles once the window has filled, and has then been replaced in part.
	warmUp := cfg.Window + min(cfg.Window, 20*time.Second)
	if l.samplesNothing {
		warmUp = 3 * time.Second
	}
	var watchErr error
	done := make(chan struct{})
	go func() {
		defer close(done)
		watchErr = testbed.Sleep(ctx, warmUp)
		if watchErr == nil {
			watchErr = watch(r, player)
		}
	}()
	if err := player.Play(ctx, done); err != nil {
		return err
	}
	if watchErr != nil || l.samplesNothing {
		return watchErr
	}
	return r.checkAnswer(ctx, player)
}

func measure(ctx context.Context, cfg Config, l layout, errorShare float64) (measured cost, err error) {
	err = underLoad(ctx, cfg, l, errorShare, func(r *run, player *replay.Replay) (err error) {
		measured, err = r.watch(ctx, player, l)
		return err
	})
	return measured, err
}

// usage is that of all its processes.
func (r *run) usage() testbed.Usage {
	processes := slices.Clone(r.helpers)
	for _, n := range r.Nodes {
		processes = append(processes, n.Process)
	}
	return r.usageOf(processes)
}

// usageOf leaves any error in usageErr.
func (r *run) usageOf(processes []*testbed.Process) (total testbed.Usage) {
	for _, p := range processes {
		u, err := p.Usage()
		total.CPU, total.RSS, r.usageErr = total.CPU+u.CPU, total.RSS+u.RSS, errors.Join(r.usageErr, err)
	}
	return total
}

func (r *run) watch(ctx context.Context, player *replay.Replay, l layout) (c cost, err error) {
	c.collectors = len(r.Nodes)
	began, first, spansBefore, bytesBefore := time.Now(), r.usage(), player.Acknowledged.Load(), r.between.Load()
	for err == nil && time.Since(began) < r.Measure {
		c.rss = max(c.rss, float64(r.usage().RSS))
		err = errors.Join(r.usageErr, testbed.Sleep(ctx, 100*time.Millisecond))
	}
	cpu, spans := r.usage().CPU-first.CPU, float64(player.Acknowledged.Load()-spansBefore)
	err = errors.Join(err, r.usageErr)
	c.micros, c.between = float64(cpu.Microseconds())/spans, float64(r.between.Load()-bytesBefore)/spans
	if rate := spans / time.Since(began).Seconds(); err == nil && rate < 0.9*r.SpansPerSecond {
		err = fmt.Errorf("it took only %.0f spans a second; lower --rate", rate)
	}
	if err == nil && l.mayLag {
		err = r.checkKeepsUp(ctx)
	}
	return c, err
}

// checkKeepsUp allows for two seconds of spans on their way to the backend.
func (r *run) checkKeepsUp(ctx context.Context) error {
	metrics, err := r.entries[0].Scrape(ctx)
	if err != nil {
		return err
	}
	kept, keptErr := metrics.Sum("spans", "outcome=kept")
	exported, err := metrics.Sum("spans", "outcome=exported")
	err = errors.Join(keptErr, err)
	if err == nil && kept-exported > 2*r.SpansPerSecond {
		err = fmt.Errorf("it does not keep up: %.0f kept spans wait for the backend", kept-exported)
	}
	return err
}

// checkAnswer stops the nodes, entries first, since a sampler that stops decides what it holds.
func (r *run) checkAnswer(ctx context.Context, player *replay.Replay) error {
	for _, n := range slices.Backward(r.Nodes) {
		if player.Tally(nil).Complete() {
			break
		}
		if err := n.Stop(ctx); err != nil {
			return err
		}
	}
	if t := player.Tally(nil); !t.Complete() || t.Whole == 0 || t.Duplicated+t.Foreign > 0 || player.Refused.Load() > 0 {
		return fmt.Errorf("wrong answer: %v; %d spans refused", t, player.Refused.Load())
	}
	return nil
}

// counter counts what is written to it.
type counter struct{ atomic.Int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// tap returns an address that leads to another, and counts the bytes that pass, until ctx ends.
func (r *run) tap(ctx context.Context, to string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	relay := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, io.TeeReader(from, &r.between)) // either end may hang up
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", to)
			if err != nil {
				client.Close()
				continue
			}
			go relay(client, server)
			go relay(server, client)
		}
	}()
	return listener.Addr().String(), nil
}
