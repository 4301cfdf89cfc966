package sim_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/policy"
)

const scaleSpansPerTrace = 10

// exchangeRate runs a fleet with the default heartbeat, checks that it kept every error trace whole,
// and returns the bytes and messages a second in the log, all of which every node reads.
func exchangeRate(t testing.TB, nodes, spansPerNode, oneIn int, policies ...string) (bytes, messages float64) {
	const warmUp, measured = 3 * time.Second, 2 * time.Second
	set, random := compile(policy.Options{}, policies...), rand.New(rand.NewPCG(1, 1))
	f := fleetOf(t, nodes, func(c *core.Config) {
		c.Policies, c.Wait, c.Member.Heartbeat, c.TTL = set, time.Second, time.Second, time.Second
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
	bytesBefore, messagesBefore := f.Bytes, f.Messages
	run(measured)
	bytes, messages = float64(f.Bytes-bytesBefore)/measured.Seconds(), float64(f.Messages-messagesBefore)/measured.Seconds()
	f.Run(5 * time.Second)
	f.requireWhole(scaleSpansPerTrace)
	require.Len(t, f.spans(), failed*scaleSpansPerTrace)
	require.Positive(t, failed)
	return bytes, messages
}

func TestHundredNodesKeepWholeTraces(t *testing.T) {
	exchangeRate(t, 100, 50, 100, keepErrors, dropHealthPath)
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
		{"errors=1%+drop", 100, []string{keepErrors, dropHealthPath}},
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
