package testbed

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
)

func TestAScriptEndsAtItsFirstFailureAndItsServersStop(t *testing.T) {
	var url string
	err := Run(t.Context(), func(r *Rig) {
		url = Must(r.Fleet.Serve(0, http.NotFoundHandler())).URL("a")
		Must(Call(r.Ctx, http.MethodGet, url, ""))
		t.Error("the script went on")
	})
	require.ErrorContains(t, err, "404 Not Found")
	_, err = Call(t.Context(), http.MethodGet, url, "")
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestTryHidesNoOtherPanic(t *testing.T) {
	assert.PanicsWithValue(t, "a bug", func() { _ = Try(func() { panic("a bug") }) })
}

func TestASenderThatFailsEndsTheScript(t *testing.T) {
	err := Run(t.Context(), func(r *Rig) {
		r.Use(Must(replay.New(replay.Generate(1), 1, replay.Traffic{SpansPerSecond: 1000})))
		r.SendTo(&Node{URL: "http://" + Loopback(Must(r.Fleet.Serve(0, http.NotFoundHandler())).Port)})
		r.Play()
		r.Sleep(time.Minute)
	})
	assert.ErrorContains(t, err, "404 Not Found")
}

func TestSumTakesTheSeriesWithEveryLabel(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `# TYPE otelcol_processor_tailbatch_spans counter
otelcol_processor_tailbatch_spans{outcome="kept",tenant="a"} 1
otelcol_processor_tailbatch_spans{outcome="kept",tenant="b"} 2
otelcol_processor_tailbatch_spans{outcome="dropped",tenant="a"} 4
`)
	}))
	defer server.Close()
	nodes := []*Node{{metricsURL: server.URL}, {metricsURL: server.URL}}
	for labels, want := range map[string]float64{"": 14, "outcome=kept": 6, "outcome=kept tenant=a": 2} {
		sum, err := SumMetric(t.Context(), nodes, "spans", strings.Fields(labels)...)
		require.NoError(t, err)
		assert.Equal(t, want, sum, labels)
	}
	_, err := SumMetric(t.Context(), nodes, "spans", "outcome=misspelt")
	assert.ErrorContains(t, err, "there is no metric", "a check for zero must not pass on a metric that is missing")
}

func TestProxyCountsBytesAndLosesThemWhileItIsCut(t *testing.T) {
	require.NoError(t, Run(t.Context(), func(r *Rig) {
		listener := Must(net.Listen("tcp", Loopback(0)))
		defer listener.Close()
		proxy := Must(r.Fleet.Proxy(listener.Addr().String()))
		// relayed sends a text on a new connection, and returns what comes out.
		relayed := func(text string) string {
			client := Must(net.Dial("tcp", proxy.Address))
			Must(io.WriteString(client, text))
			Check(client.Close())
			server := Must(listener.Accept())
			defer server.Close()
			return string(Must(io.ReadAll(server)))
		}
		assert.Equal(t, "before", relayed("before"))
		proxy.Cut()
		assert.Empty(t, relayed("during"))

		open := Must(net.Dial("tcp", proxy.Address))
		defer open.Close()
		defer Must(listener.Accept()).Close()
		assert.Empty(t, relayed("by now the open connection is known"))
		proxy.Restore()
		assert.Empty(t, Must(io.ReadAll(open)), "a connection from before is closed")
		assert.Equal(t, "after", relayed("after"))
		assert.EqualValues(t, len("before")+len("after"), proxy.Bytes.Load())
	}))
}
