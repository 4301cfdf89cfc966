package fetch

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// openHedged has hedges saved up, so that a slow moment of the machine cannot use the last.
func openHedged(t *testing.T, url string) *Body {
	cfg := testConfig(RangesAlways)
	cfg.StallTimeout, cfg.Hedge.Enabled = 0, true
	body := open(t.Context(), t, cfg, url)
	body.hedger.credit = maxSavedHedges * readsPerHedge
	return body
}

func TestHedgeWinsAndCancelsTheStalledRead(t *testing.T) {
	cancelled := make(chan struct{})
	stalled := after(100, func(w http.ResponseWriter, r *http.Request) {
		hang(w, r)
		close(cancelled)
	}, healthy)
	got, err := io.ReadAll(openHedged(t, serve(t, onRange(5, stalled)).URL))
	require.NoError(t, err)
	requireBytes(t, oldData, got)
	<-cancelled // before the Body is closed
}

func TestFailedHedgeLeavesTheFirstRead(t *testing.T) {
	refused := make(chan struct{})
	s := serve(t, onRange(5,
		func(w http.ResponseWriter, r *http.Request) {
			<-refused
			healthy(w, r)
		},
		func(w http.ResponseWriter, r *http.Request) {
			reply(403, nil)(w, r)
			hang(w, r) // until the client has dropped this answer
			close(refused)
		}))
	got, err := io.ReadAll(openHedged(t, s.URL))
	require.NoError(t, err)
	requireBytes(t, oldData, got)
}

func TestEagerHedgesStayWithinFivePercent(t *testing.T) {
	cfg := testConfig(RangesAlways)
	cfg.Hedge = HedgeConfig{Enabled: true}
	s := serve(t, healthy)
	requireDownload(t, cfg, s.URL, oldData)
	assert.LessOrEqual(t, len(s.requests()), 101+5)
}

func TestHedgeIsDueAtThePercentileOrTheFloor(t *testing.T) {
	const ms = time.Millisecond
	h := &hedger{floor: 50 * ms}
	read := func(n int, took time.Duration) {
		for range n {
			h.started()
			h.finished(took)
		}
	}
	read(100, ms)
	assert.Equal(t, 40*ms, h.claim(10*ms), "the floor")
	read(91, 200*ms)
	read(9, time.Hour)
	assert.Equal(t, 150*ms, h.claim(50*ms), "the percentile, whatever the worst 5% took")
	assert.Zero(t, h.claim(200*ms))
	read(recentReads, ms)
	assert.Zero(t, h.claim(50*ms), "old reads are forgotten")
}

func TestHedgeBudget(t *testing.T) {
	h := &hedger{}
	granted := 0
	for reads := 1; reads <= 1000; reads++ {
		h.started()
		if h.claim(time.Hour) == 0 {
			granted++
		}
		require.Equal(t, reads*5/100, granted)
	}

	for range 10000 {
		h.started()
	}
	burst := 0
	for h.claim(time.Hour) == 0 {
		burst++
	}
	assert.Equal(t, maxSavedHedges, burst)
}
