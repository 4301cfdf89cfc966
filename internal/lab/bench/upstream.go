package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// upstreamJob spares upstream all that it can: spans carry only their raw line, and nothing is hashed.
// Its wait is in seconds of the wall clock, so it cannot promise whole traces, and only their ids are checked.
const upstreamJob = `yaml:
receivers:
  tracefile: {sources: [%q, %q], emit: spans, attributes: raw_line}
processors:
  tail_sampling:
    decision_wait: 1s
    num_traces: 1000000
    num_shards: 2
    policies: [{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}]
exporters:
  otlp_http: {endpoint: %q, compression: none, sending_queue: {block_on_overflow: true, sizer: items, queue_size: 100000, batch: {min_size: 2000}}}
service:
  pipelines: {traces: {receivers: [tracefile], processors: [tail_sampling], exporters: [otlp_http]}}
  telemetry: {metrics: {level: none}}`

// Upstream compares preset:files with tracefile feeding upstream's tail_sampling. Both clocks run from process start to exit.
func Upstream(ctx context.Context, cfg Config, baseline string) error {
	want, err := prepare(ctx, cfg)
	if err != nil {
		return err
	}
	ours := func(ctx context.Context) (sample, error) { return runFiles(ctx, cfg, want) }
	theirs := func(ctx context.Context) (sample, error) { return runUpstream(ctx, cfg, baseline, want) }
	return compare(ctx, cfg, side{"tailbatch", ours}, side{"tail_sampling", theirs})
}

func runUpstream(ctx context.Context, cfg Config, baseline string, want gen.Answers) (sample, error) {
	var mu sync.Mutex
	kept, wanted := map[string]bool{}, map[string]bool{}
	for id := range want {
		wanted[strings.TrimLeft(strings.ToLower(id), "0")] = true
	}
	sink, err := testbed.Serve(0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		td, err := replay.Decode(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for span := range replay.Spans(td) {
			kept[strings.TrimLeft(span.TraceID().String(), "0")] = true
		}
	}))
	if err != nil {
		return sample{}, err
	}
	defer sink.Close()

	files, started := gen.ContestFiles(cfg.Dir), time.Now()
	process, err := testbed.Start(testbed.ProcessSpec{
		Name: "tail_sampling", Path: baseline, Env: []string{gcTraceEnv()},
		Args: []string{"--config", fmt.Sprintf(upstreamJob, files[0], files[1], "http://"+testbed.Loopback(sink.Port))},
	})
	if err != nil {
		return sample{}, err
	}
	defer process.Kill()
	err = testbed.Until(ctx, "the end of the files", func() (bool, error) {
		select {
		case <-process.Done():
			return false, errors.Join(errors.New("it has exited"), process.Wait().Failure())
		default:
			return strings.Contains(process.Stderr(), "Read every source"), nil
		}
	})
	if err = errors.Join(err, process.Signal(syscall.SIGTERM)); err != nil {
		return sample{}, err
	}
	exit := process.Wait()
	elapsed := time.Since(started)
	mu.Lock()
	defer mu.Unlock()
	err = exit.Failure()
	if err == nil && !maps.Equal(kept, wanted) {
		err = fmt.Errorf("it kept %d traces, which are not the right %d", len(kept), len(wanted))
	}
	return sample{elapsed: elapsed, exits: []testbed.Exit{exit}}, err
}
