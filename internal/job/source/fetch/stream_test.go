package fetch

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type script = []http.HandlerFunc

func cut(next http.HandlerFunc) http.HandlerFunc { return after(1000, hangUp, next) }

// capped serves at most 10,000 bytes of any range.
func capped(w http.ResponseWriter, r *http.Request) {
	var first, last int
	if n, _ := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last); n == 1 {
		r.Header.Set("Range", rangeHeader(int64(first), int64(first+10000)))
	}
	healthy(w, r)
}

func TestSameBytesFromAnyServer(t *testing.T) {
	chunked := reply(http.StatusOK, oldData, "ETag", `"old"`)
	for name, handlers := range map[string]script{
		"healthy":                        {healthy},
		"no Range":                       {ignoring("Range", healthy)},
		"no validator":                   {file(oldData)},
		"weak ETag":                      {tagged(oldData, `W/"old"`)},
		"no length":                      {chunked},
		"short ranges":                   {capped},
		"Range only at first":            {healthy, ignoring("Range", healthy)},
		"hang-up before headers":         {hangUp, hangUp, healthy},
		"hang-up after headers":          {after(0, hangUp, healthy), after(0, hangUp, healthy), healthy},
		"5xx and 429":                    {reply(500, nil), reply(429, nil), cut(healthy), reply(503, nil), healthy},
		"every body cut":                 {after(3000, hangUp, healthy)},
		"cut, no Range":                  {cut(ignoring("Range", healthy)), ignoring("Range", healthy)},
		"cut, no validator":              {cut(file(oldData)), cut(file(oldData)), file(oldData)},
		"cut again while skipping":       {cut(chunked), after(10, hangUp, chunked), chunked},
		"chunks cut":                     {cut(chunked), healthy},
		"only the last chunk's end lost": {after(len(oldData), hangUp, chunked), healthy},
		"close-delimited":                {unframed(oldData)},
		"close-delimited, then 416":      {unframed(oldData, "ETag", `"old"`), healthy},
		"close-delimited and cut":        {unframed(oldData[:1000]), unframed(oldData[:10]), unframed(oldData)},
		"close-delimited, cut, resumed":  {unframed(oldData[:1000], "ETag", `"old"`), healthy},
		"no validator, grown":            {cut(ignoring("Range", file(oldData[:2000]))), reply(http.StatusOK, oldData)},
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, cfg Config) { requireDownload(t, cfg, serve(t, handlers...).URL, oldData) })
		})
	}
}

func TestSizesAroundARange(t *testing.T) {
	inEachMode(t, func(t *testing.T, cfg Config) {
		for _, size := range []int{0, 1, testRange - 1, testRange, testRange + 1, 2 * testRange, 2*testRange + 1, 5 * testRange} {
			requireDownload(t, cfg, serve(t, tagged(oldData[:size], `"old"`)).URL, oldData[:size])
		}
	})
}

func TestEmptyFileThatAnswers416(t *testing.T) {
	s := serve(t, reply(416, nil, "Content-Range", "bytes */0"), file(nil))
	requireDownload(t, testConfig(RangesAuto), s.URL, nil)
	assert.Empty(t, s.requests()[1].Get("Range"))
}

func TestResumesOnlyWithAStrongValidator(t *testing.T) {
	for name, tc := range map[string]struct {
		header             []string
		wantRange, ifRange string
	}{
		"ETag":                  {[]string{"ETag", `"a"`, "Last-Modified", longAgo}, rangeHeader(1000, int64(len(oldData))), `"a"`},
		"old date":              {[]string{"Last-Modified", longAgo}, rangeHeader(1000, int64(len(oldData))), longAgo},
		"date of this second":   {header: []string{"Last-Modified", longAgo, "Date", longAgo}},
		"weak ETag":             {header: []string{"ETag", `W/"a"`}},
		"weak ETag beside date": {header: []string{"ETag", `W/"a"`, "Last-Modified", longAgo}},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, cut(file(oldData, tc.header...)), file(oldData, tc.header...))
			requireDownload(t, testConfig(RangesAuto), s.URL, oldData)
			require.Len(t, s.requests(), 2)
			assert.Equal(t, tc.wantRange, s.requests()[1].Get("Range"))
			assert.Equal(t, tc.ifRange, s.requests()[1].Get("If-Range"))
		})
	}
}

func TestNeverSplices(t *testing.T) {
	size := strconv.Itoa(len(oldData))
	partial := func(contentRange string, header ...string) http.HandlerFunc {
		return reply(http.StatusPartialContent, newData[:10], append(header, "Content-Range", contentRange)...)
	}
	whole := func(data []byte, header ...string) http.HandlerFunc { return ignoring("Range", file(data, header...)) }
	for name, tc := range map[string]struct {
		first, then http.HandlerFunc
		want        string
	}{
		"new ETag":             {healthy, tagged(newData, `"new"`), "changed on the server"},
		"If-Range ignored":     {healthy, ignoring("If-Range", tagged(newData, `"new"`)), "its ETag was"},
		"ETag gone":            {healthy, file(newData), "its ETag was"},
		"new date":             {file(oldData, "Last-Modified", longAgo), file(newData, "Last-Modified", "Thu, 02 Jan 2020 00:00:00 GMT"), "its Last-Modified was"},
		"same ETag, new size":  {healthy, tagged(newData[:50000], `"old"`), "its size was"},
		"same ETag, emptied":   {healthy, reply(416, nil), "has no byte 1000"},
		"new coding":           {healthy, file(newData, "ETag", `"old"`, "Content-Encoding", "gzip"), "Content-Encoding"},
		"no validator":         {whole(oldData), whole(newData), "first 1000 bytes differ"},
		"same weak ETag":       {whole(oldData, "ETag", `W/"a"`), whole(newData, "ETag", `W/"a"`), "first 1000 bytes differ"},
		"no length, shorter":   {reply(200, oldData), reply(200, oldData[:10]), "it is shorter"},
		"wrong start":          {healthy, partial("bytes 999-1008/" + size), "Content-Range"},
		"no Content-Range":     {healthy, partial(""), "invalid Content-Range"},
		"range backwards":      {healthy, partial("bytes 1000-990/" + size), "invalid Content-Range"},
		"range beyond its end": {healthy, partial("bytes 1000-1009/1005"), "invalid Content-Range"},
		"lengths disagree":     {healthy, partial("bytes 1000-1019/"+size, "Content-Length", "10"), "with Content-Length 10"},
		"deleted":              {healthy, reply(404, nil), "at byte 1000: HTTP 404"},
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, cfg Config) {
				s := serve(t, cut(tc.first), tc.then)
				got, err := download(t, cfg, s.URL)
				requireFailure(t, err, tc.want)
				requireBytes(t, oldData[:1000], got)
				assert.Len(t, s.requests(), 2)
			})
		})
	}
}

func TestFirstResponseStartsElsewhere(t *testing.T) {
	s := serve(t, reply(http.StatusPartialContent, oldData[:10], "Content-Range", "bytes 5-14/15"))
	inEachMode(t, func(t *testing.T, cfg Config) {
		got, err := download(t, cfg, s.URL)
		require.Error(t, err)
		assert.Empty(t, got)
	})
}

func TestCloseDelimitedEndMustBeConfirmed(t *testing.T) {
	_, err := download(t, testConfig(RangesAuto), serve(t, unframed(oldData[:1000]), reply(410, nil)).URL)
	requireFailure(t, err, "its end at byte 1000 could not be confirmed")
}

func TestStallIsRetried(t *testing.T) {
	for name, stalled := range map[string]http.HandlerFunc{"headers": hang, "body": after(1000, hang, healthy)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := testConfig(RangesAuto)
			cfg.StallTimeout = 100 * time.Millisecond
			requireDownload(t, cfg, serve(t, stalled, healthy).URL, oldData)

			cfg.Retry.Enabled = false
			_, err := download(t, cfg, serve(t, stalled).URL)
			requireFailure(t, err, "(stall_timeout)")
		})
	}
}

func TestStallTimerRestsBetweenReads(t *testing.T) {
	body := open(t.Context(), t, testConfig(RangesAuto), serve(t, healthy).URL)
	assert.False(t, body.stream.resp.stall.Stop(), "running after the headers")
	_, err := body.Read(make([]byte, 10))
	require.NoError(t, err)
	assert.False(t, body.stream.resp.stall.Stop(), "running after a read")
}

func TestServerHangsUpDuringAPause(t *testing.T) {
	s := serve(t, after(1000, hang, healthy), healthy)
	cfg := testConfig(RangesAuto)
	cfg.Retry.MaxElapsedTime = time.Nanosecond // any pause is longer
	body := open(t.Context(), t, cfg, s.URL)
	head := make([]byte, 10)
	_, err := io.ReadFull(body, head)
	require.NoError(t, err)

	s.CloseClientConnections()
	rest, err := io.ReadAll(body)
	require.NoError(t, err)
	requireBytes(t, oldData, slices.Concat(head, rest))
}

func TestCancelUnblocksRead(t *testing.T) {
	for name, then := range map[string]http.HandlerFunc{
		"in headers": hang,
		"in a body":  after(10, hang, healthy),
		"in backoff": reply(503, nil, "Retry-After", "3600"),
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, cfg Config) {
				cfg.StallTimeout, cfg.Retry.MaxElapsedTime = 0, 0
				s := serve(t, after(testRange, hangUp, healthy), then)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				body := open(ctx, t, cfg, s.URL)
				done := make(chan error, 1)
				go func() {
					_, err := io.ReadAll(body)
					done <- err
				}()
				require.Eventually(t, func() bool { return len(s.requests()) > 1 }, time.Minute, time.Millisecond)
				cancel()
				require.ErrorIs(t, <-done, context.Canceled)
			})
		})
	}
}

// Giving up closes the connection, which must not look as if the server had.
func TestStallIsNeverTheEndOfABodyWithNoLength(t *testing.T) {
	cfg := testConfig(RangesNever)
	cfg.StallTimeout, cfg.Retry.MaxElapsedTime = 20*time.Millisecond, 100*time.Millisecond
	_, err := download(t, cfg, serve(t, after(1000, hang, unframed(oldData))).URL)
	require.ErrorIs(t, err, errStalled)
}
