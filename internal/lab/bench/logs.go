package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// A request has as many records as a busy SDK's. Each service writes a few for a trace, and one in warningEvery is a warning.
const recordsInRequest, recordsOfTrace, warningEvery = 512, 4, 100

// generateLogs returns a request of records of about 600 bytes, with traces of its own.
func generateLogs(random *rand.Rand) plog.Logs {
	ld := plog.NewLogs()
	rl := ld.ResourceLogs().AppendEmpty()
	rl.Resource().Attributes().PutStr("service.name", "checkout")
	records := rl.ScopeLogs().AppendEmpty().LogRecords()
	var id pcommon.TraceID
	for i := range recordsInRequest {
		if i%recordsOfTrace == 0 {
			id = pcommon.TraceID(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, random.Uint64()), random.Uint64()))
		}
		r := records.AppendEmpty()
		r.SetTraceID(id)
		r.SetSpanID(pcommon.SpanID(binary.BigEndian.AppendUint64(nil, random.Uint64())))
		r.SetTimestamp(pcommon.NewTimestampFromTime(time.Now()))
		r.SetObservedTimestamp(r.Timestamp())
		r.SetSeverityNumber(plog.SeverityNumberInfo)
		if random.IntN(warningEvery) == 0 {
			r.SetSeverityNumber(plog.SeverityNumberWarn)
		}
		r.SetSeverityText(r.SeverityNumber().String())
		r.Body().SetStr(fmt.Sprintf("[PlaceOrder] user_id=%016x user_currency=USD: the cart has %d items, which the catalogue priced at %d cents; "+
			"shipping was quoted in %d ms, and the card will now be charged", random.Uint64(), random.IntN(9), random.IntN(99999), random.IntN(99)))
		a := r.Attributes()
		a.PutStr("code.file.path", "/usr/src/app/checkout/internal/orders/place_order.go")
		a.PutStr("code.function.name", "checkout/internal/orders.(*Service).PlaceOrder")
		a.PutInt("code.line.number", int64(100+i%recordsOfTrace))
		a.PutStr("thread.name", fmt.Sprint("grpc-worker-", random.IntN(16)))
		a.PutStr("app.order.id", fmt.Sprintf("%016x", random.Uint64()))
		a.PutStr("client.address", fmt.Sprint("10.0.3.", random.IntN(255)))
		a.PutStr("http.route", "/api/checkout")
		a.PutStr("log.iostream", "stdout")
	}
	return ld
}

// compareLogs sends logs alone, at the rate of spans. The gateway keeps the warnings.
func compareLogs(ctx context.Context, b Live) {
	layouts := []layout{
		receiveOnly.with("service::pipelines::logs: {receivers: [otlp], exporters: [nop]}"),
		oneGateway.withEnv("SAMPLE_LOGS=true").named("preset:gateway, SAMPLE_LOGS=true"), oneGateway.named("preset:gateway, passing them on"),
	}
	fmt.Fprintf(b.Out, "%.0f records a second, of %d bytes, medians of %d\n", b.SpansPerSecond,
		new(plog.ProtoMarshaler).LogsSize(generateLogs(rand.New(rand.NewPCG(1, 1))))/recordsInRequest, b.Runs)
	micros := inTurns(ctx, b.Runs, namesOf(layouts), func(i, _ int) (micros float64) {
		onRig(ctx, 5*b.Window+b.Measure+time.Minute, func(r *testbed.Rig) { micros = b.sendLogs(r, layouts[i], i == 1) })
		return micros
	})
	table := newTable(b.Out, "layout\tCPU a record\tx receiving")
	for i, l := range layouts {
		fmt.Fprintf(table, "%s\t%.2f µs\t%.2f\n", l.name, series(micros[i]).median(), series(micros[i]).over(micros[0]).median())
	}
	testbed.Check(table.Flush())
}

// sendLogs returns the CPU time for each record, once the window has turned over.
func (b Live) sendLogs(r *testbed.Rig, l layout, samples bool) float64 {
	backend := testbed.Must(r.Fleet.Serve(0, http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) { _, _ = io.Copy(io.Discard, request.Body) })))
	r.Use(b.traffic(load{}, 1))
	n := b.deploy(r, l.withEnv("LOGS_URL=http://"+testbed.Loopback(backend.Port))).entries[0]
	connection := testbed.Must(grpc.NewClient(n.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer connection.Close()
	client, random, due := plogotlp.NewGRPCClient(connection), rand.New(rand.NewPCG(1, 1)), time.Now()
	send := func(d time.Duration) (records float64) {
		for end := time.Now().Add(d); time.Now().Before(end); records += recordsInRequest {
			testbed.Must(client.Export(r.Ctx, plogotlp.NewExportRequestFromLogs(generateLogs(random)), grpc.UseCompressor(gzip.Name)))
			due = due.Add(time.Duration(recordsInRequest / b.SpansPerSecond * float64(time.Second)))
			r.Sleep(time.Until(due))
		}
		return records
	}
	warmUp := 3 * time.Second
	if samples {
		warmUp = b.Window + min(b.Window, 20*time.Second)
	}
	send(warmUp)
	before := testbed.Must(n.Usage())
	records := send(b.Measure)
	spent := testbed.Must(n.Usage()).CPU - before.CPU
	b.checkRate(records / b.Measure.Seconds())
	if nodes := []*testbed.Node{n}; samples {
		share := r.Sum(nodes, "log_records", "outcome=exported") / r.Sum(nodes, "log_records", "outcome=received")
		testbed.Require(share > 0.008 && share < 0.03, "it sent %.1f%% of the records", 100*share)
	}
	return float64(spent.Microseconds()) / records
}
