package livebench

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	floodSpans   = 2_000_000
	floodSenders = 8
	// floodWindow is short, so that the window turns over while the flood lasts.
	floodWindow = 2 * time.Second
	// floodRate sizes tail_sampling's tables.
	floodRate = 400_000
)

// flood is a comparison at saturation: a fixed number of spans, sent as fast as they are taken. Its first layout samples nothing.
type flood struct {
	name, about string
	// spans is the least in a request, or 0 to send the sample's requests as they are.
	spans   int
	grpc    bool
	layouts []layout
}

const usualSet = "[{name: slow, type: latency, latency: {threshold_ms: 500}}, " + commonPolicies + "]"

var (
	errorsOnly = []layout{receiveOnly, raw("otlp_raw, tailbatch"), alone("otlp, tailbatch"), upstream()}
	floods     = []flood{
		{"flood", "HTTP, errors only", 400, false, append(slices.Clip(errorsOnly), profiled)},
		{"flood-small", "HTTP, errors only, the sample's own requests", 0, false, errorsOnly},
		{"flood-grpc", "gRPC and gzip; errors, latency, 5% and a drop", 400, true, []layout{
			receiveOnly, raw("otlp_raw, tailbatch", "processors::tailbatch::policies: "+usualSet), alone("otlp, tailbatch", "processors::tailbatch::policies: "+usualSet),
		}},
		{"flood-gateway", "HTTP, preset:gateway", 400, false, []layout{receiveOnly, gateway("gateway", ""), gateway("with span metrics", "preset:span-metrics")}},
	}
	// profiled records every wait for a lock.
	profiled = layout{name: "otlp_raw, tailbatch, locks profiled", start: func(ctx context.Context, r *run) error {
		port, err := testbed.FreePort()
		r.profile = testbed.Loopback(port)
		if err != nil {
			return err
		}
		return raw("", fmt.Sprintf("extensions::pprof: {endpoint: %q, mutex_profile_fraction: 1}", r.profile), "service::extensions: [pprof]").start(ctx, r)
	}}
)

type floodCost struct {
	// micros is CPU time a span, and waited the share of that again that was spent waiting for locks, or -1.
	micros, perSecond, waited float64
}

func (f flood) run(ctx context.Context, cfg Config) error {
	requests := cfg.Requests
	if f.spans > 0 {
		requests = replay.Batched(requests, f.spans)
	}
	player, err := replay.New(requests, 1, replay.Traffic{ErrorShare: 0.01})
	if err != nil {
		return err
	}
	recording, spans := player.Record(floodSpans, f.grpc), 0
	for _, td := range requests {
		spans += td.SpanCount()
	}
	cfg.Window, cfg.SpansPerSecond = floodWindow, floodRate
	fmt.Fprintf(cfg.Out, "\n%s: %s; %d spans, %d a request, a window of %v, medians of %d\n", f.name, f.about, recording.Spans, spans/len(requests), cfg.Window, cfg.Runs)
	costs, err := inTurn(ctx, f.name, cfg.Runs, f.layouts, func(l layout) (floodCost, error) { return f.measure(ctx, cfg, l, recording) })
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(cfg.Out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "layout\tCPU a span\tx receiving\tspans a second\twaiting for locks")
	for i, l := range f.layouts {
		median := medianOf(costs, i)
		waited := ""
		if share := median(func(own, _ floodCost) float64 { return own.waited }); share >= 0 {
			waited = fmt.Sprintf("%.2f%%", 100*share)
		}
		fmt.Fprintf(table, "%s\t%.2f µs\t%.2f\t%.0f\t%s\n", l.name, median(func(own, _ floodCost) float64 { return own.micros }),
			median(func(own, base floodCost) float64 { return own.micros / base.micros }), median(func(own, _ floodCost) float64 { return own.perSecond }), waited)
	}
	return table.Flush()
}

// measure counts CPU until the last window has passed, so that it has all the work that the spans cause.
func (f flood) measure(ctx context.Context, cfg Config, l layout, recording *replay.Recording) (c floodCost, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	r, stop, err := begin(ctx, cfg, l, recording)
	if err != nil {
		return c, err
	}
	defer stop()
	n := r.entries[0]
	address := map[bool]string{false: strings.TrimPrefix(n.URL, "http://"), true: n.GRPC}[f.grpc]
	before, beforeErr := n.Usage()
	began := time.Now()
	err = errors.Join(beforeErr, recording.Flood(ctx, address, floodSenders))
	c.perSecond, c.waited = float64(recording.Spans)/time.Since(began).Seconds(), -1
	if err == nil && !l.samplesNothing {
		err = testbed.Sleep(ctx, cfg.Window+1500*time.Millisecond)
	}
	after, afterErr := n.Usage()
	c.micros = float64((after.CPU - before.CPU).Microseconds()) / float64(recording.Spans)
	err = errors.Join(err, afterErr)
	if err == nil && r.profile != "" {
		c.waited, err = lockWait(r.profile)
		c.waited /= (after.CPU - before.CPU).Seconds()
	}
	if err != nil || l.samplesNothing {
		return c, err
	}
	return c, r.checkAnswer(ctx, recording.Replay)
}

// lockWait sums the seconds in a process's mutex profile.
func lockWait(address string) (seconds float64, err error) {
	response, err := http.Get("http://" + address + "/debug/pprof/mutex?debug=1")
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var perSecond float64
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		var cycles, count float64
		if _, err := fmt.Sscanf(lines.Text(), "%f %f @", &cycles, &count); err == nil {
			seconds += cycles / perSecond
		} else if perSecond == 0 {
			_, _ = fmt.Sscanf(lines.Text(), "cycles/second=%f", &perSecond) // it is on one of the first lines
		}
	}
	if perSecond == 0 {
		return 0, errors.New("the mutex profile has no clock rate")
	}
	return seconds, nil
}
