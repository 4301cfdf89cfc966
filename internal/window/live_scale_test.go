package window_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/window"
)

const scaleSpansPerTrace = 10

// exchangeRate runs a fleet with the default heartbeat, checks that it kept every error trace whole,
// and returns the bytes and messages a second in the log, all of which every node reads.
func exchangeRate(t testing.TB, nodes, spansPerNode, oneIn int, policies ...string) (bytes, messages float64) {
	const warmUp, measured = 3 * time.Second, 2 * time.Second
	set, random := compile(t, policies...), rand.New(rand.NewPCG(1, 1))
	f := fleetOf(t, nodes, func(c *window.LiveConfig) {
		c.Policies, c.Wait, c.Heartbeat, c.Remember = set, time.Second, time.Second, time.Second
	})
	failed := 0
	run := func(d time.Duration) {
		f.traffic(d, nodes*spansPerNode/scaleSpansPerTrace/10, scaleSpansPerTrace, random, func(span ptrace.Span, place int) {
			if failOneIn(oneIn, random)(span, place); span.Status().Code() == ptrace.StatusCodeError {
				failed++
			}
		})
	}
	run(warmUp)
	bytesBefore, messagesBefore := f.bytes, len(f.log)
	run(measured)
	bytes, messages = float64(f.bytes-bytesBefore)/measured.Seconds(), float64(len(f.log)-messagesBefore)/measured.Seconds()
	f.run(5 * time.Second)
	f.requireWhole(scaleSpansPerTrace)
	require.Len(t, f.kept, failed*scaleSpansPerTrace)
	require.Positive(t, failed)
	return bytes, messages
}

func TestHundredNodesKeepWholeTraces(t *testing.T) {
	exchangeRate(t, 100, 50, 100, keepErrors, dropHealth)
}

// BenchmarkExchange reports what each node reads, when each receives 1,000 spans a second. Two tiers
// would send about 105 bytes a span, so that is where B/span stops paying.
func BenchmarkExchange(b *testing.B) {
	const spansPerNode = 1000
	for _, c := range []struct {
		name     string
		oneIn    int
		policies []string
	}{
		{"errors=1%", 100, []string{keepErrors}},
		{"errors=10%", 10, []string{keepErrors}},
		{"errors=1%+drop", 100, []string{keepErrors, dropHealth}},
	} {
		for _, nodes := range []int{3, 10, 100, 1000} {
			if nodes/c.oneIn > 10 {
				continue // a thousand windows of that would need tens of gigabytes
			}
			b.Run(fmt.Sprintf("%s/nodes=%d", c.name, nodes), func(b *testing.B) {
				for b.Loop() {
					bytes, messages := exchangeRate(b, nodes, spansPerNode, c.oneIn, c.policies...)
					b.ReportMetric(bytes/1000, "kB/s")
					b.ReportMetric(messages, "msgs/s")
					b.ReportMetric(bytes/spansPerNode, "B/span")
				}
			})
		}
	}
}
