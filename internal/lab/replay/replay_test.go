package replay_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
)

// Every figure of the chaos suite is a Tally, so it must notice each way in which a collector can go wrong.
func TestTallyNamesWhatACollectorDidWrong(t *testing.T) {
	const traces, spans = 200, 1000
	service := func(td ptrace.Traces) string {
		name, _ := td.ResourceSpans().At(0).Resource().Attributes().Get("service.name")
		return name.Str()
	}
	for name, c := range map[string]struct {
		errorShare float64
		// copies is how often the collector sends a request on.
		copies func(ptrace.Traces) int
		want   replay.Tally
	}{
		"nothing":   {1, func(ptrace.Traces) int { return 1 }, replay.Tally{Whole: traces, Spans: spans}},
		"loses all": {1, func(ptrace.Traces) int { return 0 }, replay.Tally{Lost: traces}},
		"repeats":   {1, func(ptrace.Traces) int { return 2 }, replay.Tally{Whole: traces, Spans: spans, Duplicated: traces, Repeated: spans}},
		"loses one service": {1, func(td ptrace.Traces) int {
			if service(td) == "cart" {
				return 0
			}
			return 1
		}, replay.Tally{Partial: traces}},
		"keeps traces without errors": {0, func(ptrace.Traces) int { return 1 }, replay.Tally{Others: traces}},
		"changes ids": {1, func(td ptrace.Traces) int {
			for span := range replay.Spans(td) {
				span.SetSpanID([8]byte{7: 1})
			}
			return 1
		}, replay.Tally{Lost: traces, Foreign: spans}},
	} {
		t.Run(name, func(t *testing.T) {
			player, err := replay.New(replay.Generate(1), 1, replay.Traffic{SpansPerSecond: 1e9, ErrorShare: c.errorShare})
			require.NoError(t, err)
			collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
				td, err := replay.Decode(request)
				assert.NoError(t, err)
				for range c.copies(td) {
					body, err := new(ptrace.ProtoMarshaler).MarshalTraces(td)
					assert.NoError(t, err)
					player.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/traces", bytes.NewReader(body)))
				}
			}))
			defer collector.Close()
			player.Change(func(traffic *replay.Traffic) { traffic.Targets = []string{collector.URL} })
			oneRound := make(chan struct{})
			close(oneRound)
			require.NoError(t, player.Play(t.Context(), oneRound))
			assert.Equal(t, c.want, player.Tally(nil))
		})
	}
}

func TestAFloodCanBeSentAgainAndDroppedTracesCanBeExpected(t *testing.T) {
	player, err := replay.New(replay.Generate(1), 1, replay.Traffic{})
	require.NoError(t, err)
	flood := player.Flood(1500)
	assert.Equal(t, 2000, flood.Spans, "it ends with a whole round")
	sendTo := func(collector http.Handler) error {
		server := httptest.NewServer(collector)
		defer server.Close()
		player.Change(func(traffic *replay.Traffic) { traffic.Targets = []string{server.URL} })
		return flood.Send(t.Context())
	}

	require.NoError(t, sendTo(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	ids, spans := player.Expect(3, func(trace replay.Trace) bool { return trace.Arrived == 0 })
	assert.Len(t, ids, 3)
	assert.Equal(t, 15, spans)
	assert.Equal(t, replay.Tally{Lost: 3}, player.Tally(nil))

	for range 2 {
		require.NoError(t, sendTo(player))
		assert.Equal(t, replay.Tally{Whole: 3, Spans: 15, Others: 397}, player.Tally(nil))
	}
	player.Down.Store(true)
	assert.ErrorContains(t, sendTo(player), "refused")
}
