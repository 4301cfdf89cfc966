package bench

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// compareScan times the scan beside pdata's unmarshal, in this process, on the same requests.
func compareScan(_ context.Context, b Live) {
	var bodies [][]byte
	for _, td := range b.requests(load{large: true}) {
		bodies = append(bodies, testbed.Must(new(ptrace.ProtoMarshaler).MarshalTraces(td)))
	}
	spans := replay.SpanCount(b.Requests)
	fmt.Fprintf(b.Out, "medians of %d\n", 3*b.Runs)
	for _, keys := range [][]string{nil, {"url.path", "service.name"}} {
		scanner := otlp.NewScanner(keys)
		var ours, theirs, allocations series
		for range 3 * b.Runs {
			nanos, allocated := timeReading(bodies, spans, func(body []byte) (n int) {
				_, _, err := scanner.Scan(body, math.MaxInt, func(*otlp.Span) error {
					n++
					return nil
				})
				testbed.Check(err)
				return n
			})
			ours = append(ours, nanos)
			allocations = append(allocations, allocated)
			nanos, _ = timeReading(bodies, spans, func(body []byte) int {
				return testbed.Must(new(ptrace.ProtoUnmarshaler).UnmarshalTraces(body)).SpanCount()
			})
			theirs = append(theirs, nanos)
		}
		fmt.Fprintf(b.Out, "finding %d attributes: %.0f ns and %.3f allocations a span; pdata %.0f ns; %.1f times as fast\n",
			len(keys), ours.median(), allocations.median(), theirs.median(), theirs.over(ours).median())
	}
}

// timeReading has a reader count the spans of each body many times. It returns nanoseconds and allocations a span.
func timeReading(bodies [][]byte, spans int, count func(body []byte) int) (nanos, allocations float64) {
	const passes = 50
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	began := time.Now()
	seen := 0
	for i := range passes * len(bodies) {
		seen += count(bodies[i%len(bodies)])
	}
	elapsed := time.Since(began)
	runtime.ReadMemStats(&after)
	testbed.Require(seen == passes*spans, "wrong answer: %d spans of %d", seen, passes*spans)
	return float64(elapsed.Nanoseconds()) / float64(seen), float64(after.Mallocs-before.Mallocs) / float64(seen)
}
