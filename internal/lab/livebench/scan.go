package livebench

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/bench"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

const scanName = "scan"

// compareScan times the scan beside pdata's unmarshal, in this process, on the same requests.
func compareScan(cfg Config) error {
	const passes = 50
	var bodies [][]byte
	spans := 0
	for _, td := range replay.Batched(cfg.Requests, 400) {
		body, _ := new(ptrace.ProtoMarshaler).MarshalTraces(td) // it has no way to fail
		bodies, spans = append(bodies, body), spans+td.SpanCount()
	}
	// each returns nanoseconds and allocations a span.
	each := func(count func([]byte) (int, error)) (nanos, allocations float64, err error) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		began, seen := time.Now(), 0
		for i := 0; i < passes*len(bodies) && err == nil; i++ {
			var n int
			n, err = count(bodies[i%len(bodies)])
			seen += n
		}
		nanos = float64(time.Since(began).Nanoseconds())
		runtime.ReadMemStats(&after)
		if err == nil && seen != passes*spans {
			err = fmt.Errorf("wrong answer: %d spans of %d", seen, passes*spans)
		}
		return nanos / float64(seen), float64(after.Mallocs-before.Mallocs) / float64(seen), err
	}
	fmt.Fprintf(cfg.Out, "\n%s: one core, medians of %d\n", scanName, 3*cfg.Runs)
	for _, keys := range [][]string{nil, {"url.path", "service.name"}} {
		scanner := otlp.NewScanner(keys)
		var ours, theirs, ratios, allocations []float64
		for range 3 * cfg.Runs {
			scan, allocated, scanErr := each(func(body []byte) (n int, err error) {
				_, _, err = scanner.Scan(body, math.MaxInt, func(*otlp.Span) error {
					n++
					return nil
				})
				return n, err
			})
			unmarshal, _, err := each(func(body []byte) (int, error) {
				td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(body)
				if err != nil {
					return 0, err
				}
				return td.SpanCount(), nil
			})
			if err = errors.Join(scanErr, err); err != nil {
				return err
			}
			ours, theirs, ratios, allocations = append(ours, scan), append(theirs, unmarshal), append(ratios, unmarshal/scan), append(allocations, allocated)
		}
		fmt.Fprintf(cfg.Out, "finding %d attributes: %.0f ns and %.3f allocations a span; pdata %.0f ns; %.1f times as fast\n",
			len(keys), bench.Median(ours), bench.Median(allocations), bench.Median(theirs), bench.Median(ratios))
	}
	return nil
}
