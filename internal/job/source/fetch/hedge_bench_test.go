package fetch

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
)

// pattern is a file of any size that repeats a short run of noise. The run's length is prime,
// so a block in the wrong place does not match.
type pattern []byte

const patternPeriod = 1_000_003

func newPattern() pattern { return bytes.Repeat(noise(3, patternPeriod), 3) }

// at returns n bytes from offset on; n is at most twice the period.
func (p pattern) at(offset, n int64) []byte { return p[offset%patternPeriod:][:n] }

// lagging serves ranges of a pattern, and holds up one request in each hundred, hedges
// included, for a second.
type lagging struct {
	data     pattern
	size     int64
	stalls   bool
	requests atomic.Int64
}

func (l *lagging) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n := uint64(l.requests.Add(1) - 1)
	if l.stalls && rand.NewPCG(1, n/100).Uint64()%100 == n%100 {
		select {
		case <-time.After(time.Second):
		case <-r.Context().Done():
			return
		}
	}
	span := strings.TrimPrefix(r.Header.Get("Range"), "bytes=")
	first, last, _ := strings.Cut(span, "-")
	start, _ := strconv.ParseInt(first, 10, 64)
	end, _ := strconv.ParseInt(last, 10, 64)
	w.Header().Set("ETag", `"pattern"`)
	w.Header().Set("Content-Range", "bytes "+span+"/"+strconv.FormatInt(l.size, 10))
	w.Header().Set("Content-Length", strconv.FormatInt(end+1-start, 10))
	w.WriteHeader(http.StatusPartialContent)
	_, _ = w.Write(l.data.at(start, end+1-start))
}

// tally adds up the downloads under one setting.
type tally struct {
	took     []time.Duration // for each download
	waits    []time.Duration // for each block, as the caller sees it
	requests int64
}

// download reads a file of so many blocks, each the size of a range, and checks every byte.
func (t *tally) download(b *testing.B, blocks int64, stalls, hedge bool) {
	cfg := DefaultConfig()
	cfg.Ranges.Mode, cfg.Hedge.Enabled = RangesAlways, hedge
	block := make([]byte, cfg.Ranges.Size)
	size := int64(len(block))
	source := &lagging{data: benchPattern(), size: blocks * size, stalls: stalls}
	s := httptest.NewServer(source)
	defer s.Close()

	began := time.Now()
	body, err := newClient(b, cfg).Get(b.Context(), s.URL, zap.NewNop())
	require.NoError(b, err)
	defer body.Close()
	asked := began
	for i := range blocks {
		_, err := io.ReadFull(body, block)
		t.waits = append(t.waits, time.Since(asked))
		if err != nil || !bytes.Equal(block, source.data.at(i*size, size)) {
			b.Fatalf("block %d is wrong: %v", i, err)
		}
		asked = time.Now()
	}
	_, err = body.Read(block)
	require.Equal(b, io.EOF, err)
	t.took = append(t.took, time.Since(began))
	t.requests += source.requests.Load()
}

var benchPattern = sync.OnceValue(newPattern)

// quantile returns, in seconds, the least sample that perMille of the samples do not exceed.
func quantile(samples []time.Duration, perMille int) float64 {
	return slices.Sorted(slices.Values(samples))[(len(samples)*perMille+999)/1000-1].Seconds()
}

// BenchmarkHedge compares hedged and unhedged downloads of one source under the default
// settings and mode always. A gain is the unhedged figure over the hedged one, and a time is
// the median download's. Run it with -benchtime 1x.
func BenchmarkHedge(b *testing.B) {
	for _, bc := range []struct {
		name           string
		stalls         bool
		blocks, rounds int64
	}{
		{name: "stalling", stalls: true, blocks: 2000, rounds: 1},
		// Many short rounds cancel out the machine's drift. Their order is shuffled, as a fixed
		// one can fall in step with anything periodic, such as garbage collection.
		{name: "healthy", blocks: 250, rounds: 150},
	} {
		b.Run(bc.name, func(b *testing.B) {
			var plain, hedged tally
			for b.Loop() {
				for range bc.rounds {
					for _, turn := range rand.Perm(2) {
						if turn == 0 {
							plain.download(b, bc.blocks, bc.stalls, false)
						} else {
							hedged.download(b, bc.blocks, bc.stalls, true)
						}
					}
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(quantile(plain.took, 500), "unhedged-s")
			b.ReportMetric(quantile(hedged.took, 500), "hedged-s")
			b.ReportMetric(quantile(plain.took, 500)/quantile(hedged.took, 500), "time-gain")
			b.ReportMetric(1000*quantile(plain.waits, 999), "unhedged-p99.9-ms")
			b.ReportMetric(1000*quantile(hedged.waits, 999), "hedged-p99.9-ms")
			b.ReportMetric(quantile(plain.waits, 999)/quantile(hedged.waits, 999), "p99.9-gain")
			b.ReportMetric(100*float64(hedged.requests-plain.requests)/float64(plain.requests), "extra-requests-%")
		})
	}
}
