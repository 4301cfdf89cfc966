package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/live/spool"
)

const (
	diskSpans = 1_000_000
	// outageBytes counts OTLP. It is sent outagePace times as fast as the rate, and verdicts are forgotten that much sooner, so as many are held.
	outageBytes, outagePace = 5e9, 5
	singleSpans             = 300_000

	mib = 1 << 20
)

// journalFiles lists the files of a gateway's journal whose names match.
func journalFiles(n *testbed.Node, pattern string) []string {
	return testbed.Must(filepath.Glob(filepath.Join(n.Dir, "tailbatch", "journal-*", pattern)))
}

func sizeOf(paths []string) (bytes float64) {
	for _, path := range paths {
		bytes += float64(testbed.Must(os.Stat(path)).Size())
	}
	return bytes
}

// playUntil sends the traffic until a condition holds.
func playUntil(r *testbed.Rig, what string, holds func() bool) {
	stop := r.Play()
	testbed.Check(testbed.Until(r.Ctx, what, func() (bool, error) { return holds(), nil }))
	stop()
}

// measureDisk gives the bytes of every file, for each span that was acknowledged.
func measureDisk(ctx context.Context, b Live) {
	b.Window = floodWindow
	table := newTable(b.Out, "load\tbytes a span\tsegments\tnotes\tindexes\tsummaries")
	for _, row := range []struct {
		name string
		load
	}{
		{"1% errors", load{large: true}},
		{"every trace an error", load{large: true, allErrors: true}},
		{"1% errors, the sample's own requests", load{}},
	} {
		onRig(ctx, 5*time.Minute, func(r *testbed.Rig) {
			flood := b.traffic(row.load, 1).Flood(int(b.Size * diskSpans))
			r.Use(flood.Replay)
			d := b.deploy(r, roomyGateway)
			n := d.entries[0]
			testbed.Check(flood.Send(r.Ctx))
			testbed.Check(testbed.AwaitEmpty(r.Ctx, d.entries))
			d.checkAnswer()
			// The newest index is in memory, until the next start writes it.
			testbed.Check(n.Stop(r.Ctx))
			notes := len(journalFiles(n, "*.notes"))
			testbed.Check(n.Start(r.Ctx))
			testbed.Check(n.Until(r.Ctx, "to write its indexes", func() bool { return len(journalFiles(n, "[0-9a-f]*.index")) >= notes }))
			n.Kill()
			each := func(pattern string) float64 { return sizeOf(journalFiles(n, pattern)) / float64(flood.Spans) }
			fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.1f\t%.1f\t%.1f\n", row.name, each("*"), each("*.open")+each("*.spans"), each("*.notes"), each("*.index"), each("*.summary"))
		})
	}
	testbed.Check(table.Flush())
}

// spanBytes is the size of a load's OTLP, for each span.
func (b Live) spanBytes(l load) float64 {
	bytes := 0
	for _, td := range b.requests(l) {
		bytes += new(ptrace.ProtoMarshaler).TracesSize(td)
	}
	return float64(bytes) / float64(replay.SpanCount(b.Requests))
}

// measureOutage keeps every span while the backend is down, and then checks that all arrive.
func measureOutage(ctx context.Context, b Live) {
	batched, single := load{large: true, allErrors: true}, load{single: true, allErrors: true}
	table := newTable(b.Out, "requests\tkept spans\tOTLP\ton disk\toutage\tcatching up\tpeak RSS")
	quick := b
	quick.SpansPerSecond *= outagePace
	quick.Window /= outagePace
	ttl := fmt.Sprint("processors::tailbatch::verdict_ttl: ", max(4*b.Window, time.Minute)/outagePace)
	fmt.Fprintf(table, "batches\t%s\n", quick.outage(ctx, smallGateway.with(ttl), batched, b.Size*outageBytes/b.spanBytes(batched)))
	fmt.Fprintf(table, "one span each\t%s\n", b.outage(ctx, smallGateway, single, min(b.Size, 1)*singleSpans))
	testbed.Check(table.Flush())
}

func (b Live) outage(ctx context.Context, l layout, sent load, spans float64) (row string) {
	onRig(ctx, time.Hour, func(r *testbed.Rig) {
		traffic := b.traffic(sent, 1)
		traffic.Down.Store(true)
		r.Use(traffic)
		d := b.deploy(r, l)
		began := time.Now()
		playUntil(r, "the spans to be sent", func() bool { return float64(traffic.Acknowledged.Load()) >= spans || traffic.Refused.Load() > 0 })
		taken := float64(traffic.Acknowledged.Load())
		testbed.Require(traffic.Refused.Load() == 0, "spans were refused, after %.0f had been taken", taken)
		// Until its segment is settled, a kept span is on disk twice. The figure is that of the owed copies alone.
		testbed.Check(testbed.AwaitMetric(r.Ctx, d.entries, taken, "spans", "outcome=kept"))
		r.Sleep(spool.FileAfter + time.Second)
		onDisk, ended := d.Sum(d.entries, "journal_owed_bytes"), time.Now()
		traffic.Down.Store(false)
		testbed.Check(testbed.AwaitEmpty(r.Ctx, d.entries))
		catchingUp := time.Since(ended)
		d.checkAnswer()
		row = fmt.Sprintf("%.0f\t%.2f GB\t%.2f GB\t%v\t%v\t%d MiB", taken, taken*b.spanBytes(sent)/1e9, onDisk/1e9,
			ended.Sub(began).Round(time.Second), catchingUp.Round(time.Second), d.entries[0].Kill().PeakRSS/mib)
	})
	return row
}

// measureCapacity fills a window that never ends, until it refuses spans.
func measureCapacity(ctx context.Context, b Live) {
	b.Window = time.Hour
	b.SpansPerSecond = floodRate
	table := newTable(b.Out, "layout\trequests\tspans held\twindow a span\tOTLP a span\tpeak RSS")
	for _, l := range []layout{smallGateway, smallGateway.inMemory()} {
		for i, sent := range []load{{large: true}, {single: true}} {
			onRig(ctx, 10*time.Minute, func(r *testbed.Rig) {
				r.Use(b.traffic(sent, 1))
				d := b.deploy(r, l)
				playUntil(r, "a refusal", func() bool { return r.Traffic().Refused.Load() > 0 })
				held, bytes := d.Sum(d.entries, "window_spans"), d.Sum(d.entries, "window_bytes")
				testbed.Require(bytes > 0.6*d.Sum(d.entries, "window_limit"), "spans were refused with only %.0f MiB in the window", bytes/mib)
				testbed.Check(d.entries[0].Stop(r.Ctx))
				t := r.Traffic().Tally(nil)
				testbed.Require(t.Complete() && t.Whole > 0 && t.Duplicated+t.Foreign == 0, "wrong answer: %v", t)
				fmt.Fprintf(table, "%s\t%s\t%.0f\t%.0f B\t%.0f B\t%d MiB\n", l.name, []string{"batches", "one span each"}[i],
					held, bytes/held, b.spanBytes(sent), d.entries[0].Wait().PeakRSS/mib)
			})
		}
	}
	testbed.Check(table.Flush())
}
