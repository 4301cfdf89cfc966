package fetch

import (
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// onRange answers the nth request for the given range by the nth of handlers, and all other
// requests well.
func onRange(index int64, handlers ...http.HandlerFunc) http.HandlerFunc {
	var calls atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") == rangeHeader(index*testRange, (index+1)*testRange) {
			if n := int(calls.Add(1)); n <= len(handlers) {
				handlers[n-1](w, r)
				return
			}
		}
		healthy(w, r)
	}
}

func TestRangesArriveOutOfOrder(t *testing.T) {
	lastServed := make(chan struct{})
	last := onRange(4, func(w http.ResponseWriter, r *http.Request) {
		healthy(w, r)
		close(lastServed)
	})
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") == rangeHeader(testRange, 2*testRange) {
			<-lastServed
		}
		last(w, r)
	})
	requireDownload(t, testConfig(RangesAlways), s.URL, oldData)
	assert.Len(t, s.requests(), 101)
}

func TestPausedCallerHoldsRangesBack(t *testing.T) {
	cfg := testConfig(RangesAlways)
	s := serve(t, healthy)
	body := open(t.Context(), t, cfg, s.URL)
	_, err := io.ReadFull(body, make([]byte, testRange+1))
	require.NoError(t, err)
	body.ranges.workers.Wait()
	assert.Len(t, s.requests(), 1+cfg.Ranges.Parallel)
}

func TestFaultInOneRange(t *testing.T) {
	cfg := testConfig(RangesAlways)
	requireDownload(t, cfg, serve(t, onRange(50, reply(503, nil), cut(healthy))).URL, oldData)

	got, err := download(t, cfg, serve(t, onRange(50, tagged(newData, `"new"`))).URL)
	require.ErrorIs(t, err, errChanged)
	requireBytes(t, oldData[:50*testRange], got)
}

func TestAutoStreamsAFastSource(t *testing.T) {
	s := serve(t, healthy)
	body := open(t.Context(), t, testConfig(RangesAuto), s.URL)
	body.chooser.patience = time.Hour // a busy machine must not make the source slow
	buf := make([]byte, 1000)
	assert.Zero(t, testing.AllocsPerRun(300, func() { _, _ = body.Read(buf) }))
	_, err := io.Copy(io.Discard, body)
	require.NoError(t, err)
	assert.Len(t, s.requests(), 1)
}

func TestAutoMovesToRangesAndBackAtTheCurrentByte(t *testing.T) {
	cfg := testConfig(RangesAuto)
	cfg.StallTimeout = firstPatience + 50*time.Millisecond
	s := serve(t, after(1000, hang, healthy), healthy)
	body := open(t.Context(), t, cfg, s.URL)
	head := make([]byte, 50000)
	for piece := range slices.Chunk(head, 1000) {
		_, err := io.ReadFull(body, piece)
		require.NoError(t, err)
	}
	require.NotNil(t, body.ranges, "the stall should have led to ranges")

	body.chooser.ranges = false
	rest, err := io.ReadAll(body)
	require.NoError(t, err)
	requireBytes(t, oldData, slices.Concat(head, rest))
	assert.True(t, slices.ContainsFunc(s.requests(), func(h http.Header) bool {
		return h.Get("Range") == rangeHeader(50000, int64(len(oldData)))
	}))
}

func TestPace(t *testing.T) {
	// A phase is a number of 1 MiB reads that each wait, after the caller has worked.
	type phase struct {
		reads      int
		work, wait time.Duration
		wantRanges bool
	}
	const ms = time.Millisecond
	slow := phase{reads: 5, wait: 100 * ms, wantRanges: true}
	for name, phases := range map[string][]phase{
		"fast source":  {{reads: 5000, wait: ms}},
		"slow caller":  {{reads: 100, work: 200 * ms, wait: 100 * ms}},
		"one stall":    {{reads: 10, wait: ms}, {reads: 1, wait: time.Second, wantRanges: true}},
		"ranges help":  {slow, {reads: 1000, wait: 25 * ms, wantRanges: true}},
		"ranges hurt":  {slow, {reads: 10, wait: 200 * ms}, {reads: 39, wait: 100 * ms}, {reads: 1, wait: 100 * ms, wantRanges: true}},
		"caller slows": {slow, {reads: 1000, work: time.Second, wait: 25 * ms, wantRanges: true}},
	} {
		t.Run(name, func(t *testing.T) {
			now := time.Unix(0, 0)
			p := newModeChooser(now)
			for i, ph := range phases {
				for range ph.reads {
					began := now.Add(ph.work)
					now = began.Add(ph.wait)
					p.observe(1<<20, began, now)
				}
				assert.Equal(t, ph.wantRanges, p.ranges, "after phase %d", i)
			}
		})
	}
}
