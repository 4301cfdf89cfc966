package fetch

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestRefusalIsFinal(t *testing.T) {
	for _, status := range []int{204, 304, 400, 401, 403, 404, 408, 412} {
		s := serve(t, reply(status, nil), healthy)
		_, err := download(t, testConfig(RangesAuto), s.URL)
		requireFailure(t, err, fmt.Sprint("HTTP ", status))
		assert.Len(t, s.requests(), 1)
	}
}

func TestRetriesRunOut(t *testing.T) {
	gone := serve(t, healthy)
	gone.Close()
	for want, url := range map[string]string{
		"connection refused":          gone.URL,
		"HTTP 503":                    serve(t, reply(503, nil)).URL,
		"closed the connection early": serve(t, after(0, hangUp, healthy)).URL,
	} {
		cfg := testConfig(RangesAuto)
		cfg.Retry.MaxElapsedTime = 20 * time.Millisecond
		_, err := download(t, cfg, url+"/?token=secret")
		requireFailure(t, err, want)
		require.ErrorContains(t, err, "max_elapsed_time")
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestRetryDisabled(t *testing.T) {
	inEachMode(t, func(t *testing.T, cfg Config) {
		cfg.Retry.Enabled = false
		for want, first := range map[string]http.HandlerFunc{"HTTP 503": reply(503, nil), "at byte 1000": cut(healthy)} {
			s := serve(t, first, healthy)
			_, err := download(t, cfg, s.URL)
			requireFailure(t, err, want)
			assert.Len(t, s.requests(), 1)
		}
	})
}

func TestRetryAfterSetsTheWait(t *testing.T) {
	t.Parallel()
	core, logs := observer.New(zap.DebugLevel)
	s := serve(t, reply(429, nil, "Retry-After", "1"), healthy)
	body, err := newClient(t, testConfig(RangesAuto)).Get(t.Context(), s.URL, zap.New(core))
	require.NoError(t, err)
	require.NoError(t, body.Close())
	assert.Equal(t, 1, logs.FilterField(zap.Duration("wait", time.Second)).Len())
}

func TestRetryAfterBeyondTheLimit(t *testing.T) {
	for _, value := range []string{"3600", "Wed, 01 Jan 2020 01:00:00 GMT"} {
		s := serve(t, reply(429, nil, "Retry-After", value, "Date", longAgo), healthy)
		_, err := download(t, testConfig(RangesAuto), s.URL)
		requireFailure(t, err, "(Retry-After 1h0m0s); gave up")
	}
}

func TestUselessRetryAfterLeavesTheBackoff(t *testing.T) {
	for _, value := range []string{"0", "-5", "soon", longAgo} {
		requireDownload(t, testConfig(RangesAuto), serve(t, reply(503, nil, "Retry-After", value), healthy).URL, oldData)
	}
}
