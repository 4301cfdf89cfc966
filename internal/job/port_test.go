package job

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPortIsWaitedForOnlyWhereAURLNeedsIt(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	anHourAgo := time.Now().Add(-time.Hour)
	p := &New(Options{}).Port
	_, err := p.Fill(ended, "http://localhost:{port}/")
	require.ErrorContains(t, err, "needs the contest extension")
	require.GreaterOrEqual(t, p.sinceKnown(anHourAgo), time.Hour)

	p.Expect()
	url, err := p.Fill(ended, "a.data")
	require.NoError(t, err)
	require.Equal(t, "a.data", url)
	_, err = p.Fill(ended, "http://localhost:{port}/")
	require.ErrorIs(t, err, context.Canceled)
	require.Zero(t, p.sinceKnown(anHourAgo), "no timeout runs until the scorer has called")

	require.NoError(t, p.Set(80))
	require.NoError(t, p.Set(80))
	require.EqualError(t, p.Set(81), "the job already runs with port 80")
	url, err = p.Fill(t.Context(), "http://localhost:{port}/")
	require.NoError(t, err)
	require.Equal(t, "http://localhost:80/", url)
	require.Less(t, p.sinceKnown(anHourAgo), time.Hour)
}
