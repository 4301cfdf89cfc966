package bench

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// upstreamJob gives upstream as little work as it can: spans carry only their raw line, and nothing is hashed.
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

func (j Job) upstream(r *testbed.Rig) sample {
	var mu sync.Mutex
	kept, wanted := map[string]bool{}, map[string]bool{}
	for id := range j.want {
		wanted[strings.TrimLeft(strings.ToLower(id), "0")] = true
	}
	backend := testbed.Must(r.Fleet.Serve(0, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		td, err := replay.Decode(request)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for span := range replay.Spans(td) {
			kept[strings.TrimLeft(span.TraceID().String(), "0")] = true
		}
	})))
	files := gen.ContestFiles(j.Dir)
	started := time.Now()
	process := testbed.Must(r.Fleet.Start(testbed.ProcessSpec{
		Name: "tail_sampling", Path: j.Baseline, Env: []string{gcTraceEnv()},
		Args: []string{"--config", fmt.Sprintf(upstreamJob, files[0], files[1], "http://"+testbed.Loopback(backend.Port))},
	}))
	testbed.Check(process.AwaitLog(r.Ctx, "Read every source", 1))
	testbed.Check(process.Stop(r.Ctx))
	elapsed := time.Since(started)
	mu.Lock()
	defer mu.Unlock()
	testbed.Require(maps.Equal(kept, wanted), "it kept %d traces, which are not the right %d", len(kept), len(wanted))
	return sample{elapsed: elapsed, exits: []testbed.Exit{process.Wait()}}
}
