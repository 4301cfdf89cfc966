package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// searchedSpans are 15 minutes of 20,000 a second. One in each rareEvery has the customer who is looked for.
const searchedSpans, rareEvery = 18_000_000, 1_000_000

// measureSearch fills a journal, and searches it at a tenth of its size and at its full size. The node starts anew for each, so its peak memory is theirs.
func measureSearch(ctx context.Context, b Live) {
	b.Window, b.SpansPerSecond = 2*time.Second, floodRate/2
	table := newTable(b.Out, "spans\tpage cache\ta trace by id\tone customer\tthe newest 20\tthe worst search\tpeak RSS")
	onRig(ctx, time.Hour, func(r *testbed.Rig) {
		r.Use(b.traffic(load{large: true}, 1))
		n := b.deploy(r, oneGateway.withEnv("RECALL_KEEP_FOR=1h", "RECALL_MIB=65536")).entries[0]
		rare := replay.Single(b.Requests[:1])[0]
		for span := range replay.Spans(rare) {
			span.Attributes().PutStr("customer", "acme")
		}
		customers := 0
		for _, spans := range []float64{b.Size * searchedSpans / 10, b.Size * searchedSpans} {
			playUntil(r, "the spans to be sent", func() bool {
				sent := r.Traffic().Acknowledged.Load()
				if sent >= int64(customers)*rareEvery && float64(sent) < spans {
					one := testbed.Must(replay.New([]ptrace.Traces{rare}, uint64(100+customers), replay.Traffic{Targets: []string{n.URL}}))
					if one.Flood(1).Send(r.Ctx) == nil { // or else it is refused, and tried again
						customers++
					}
				}
				return float64(sent) >= spans
			})
			testbed.Check(testbed.AwaitEmpty(r.Ctx, []*testbed.Node{n}))
			unwritten := r.Sum([]*testbed.Node{n}, "unwritten_spans")
			testbed.Require(unwritten == 0, "the disk did not keep up, so %.0f spans are not in the journal", unwritten)
			testbed.Check(n.Stop(r.Ctx))
			testbed.Check(n.Start(r.Ctx))
			evict(journalFiles(n, "*"))
			cold := timeSearches(r.Ctx, n, customers)
			warm := timeSearches(r.Ctx, n, customers)
			fmt.Fprintf(table, "%d\tempty\t%s\t\n%[1]d\tfull\t%[3]s\t%[4]d MiB\n", r.Traffic().Acknowledged.Load(), cold, warm, n.Kill().PeakRSS/mib)
			testbed.Check(n.Start(r.Ctx))
		}
	})
	testbed.Check(table.Flush())
}

// timeSearches checks each answer, and returns the times as cells of a table.
func timeSearches(ctx context.Context, n *testbed.Node, customers int) string {
	var answer struct {
		Traces []struct {
			ID string `json:"trace_id"`
		}
		StoppedEarly bool `json:"stopped_early"`
	}
	timed := func(route string, traces int) time.Duration {
		began := time.Now()
		text := testbed.Must(n.Call(ctx, http.MethodGet, route, ""))
		took := time.Since(began).Round(time.Millisecond)
		answer.Traces = nil
		testbed.Check(json.Unmarshal(text, &answer))
		testbed.Require(len(answer.Traces) == traces && !answer.StoppedEarly, "%s found %d traces of %d, in %v", route, len(answer.Traces), traces, took)
		return took
	}
	customer := timed("/search.json?limit=1000&attribute=customer=acme", customers)
	byID := timed("/trace.json?trace="+answer.Traces[0].ID, 0)
	// No summary says how short spans are, so the last has to scan every one.
	return fmt.Sprintf("%v\t%v\t%v\t%v", byID, customer, timed("/search.json", 20), timed("/search.json?kind=consumer&max_duration=1ns", 0))
}
