package fetch

import (
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestURLThatExpiresIsReadToItsEnd(t *testing.T) {
	renew := func(b *Body) { b.standby.since = time.Time{} }
	for name, c := range map[string]struct {
		// Each happens while ranges are read: one while the URL holds, and one once it has expired.
		before, after func(*Body)
		status        int
	}{
		"a range is refused":          {func(*Body) {}, func(*Body) {}, http.StatusForbidden},
		"the standby was renewed":     {renew, func(*Body) {}, http.StatusBadRequest},
		"a new standby is refused":    {renew, renew, http.StatusForbidden},
		"one stream would be quicker": {func(*Body) {}, func(b *Body) { b.chooser.ranges = false }, http.StatusUnauthorized},
	} {
		t.Run(name, func(t *testing.T) {
			var expired atomic.Bool
			s := serve(t, func(w http.ResponseWriter, r *http.Request) {
				if expired.Load() {
					w.WriteHeader(c.status)
					return
				}
				healthy(w, r)
			})
			body := open(t.Context(), t, testConfig(RangesAuto), s.URL)
			read := func(n int) []byte {
				data := make([]byte, n)
				_, err := io.ReadFull(body, data)
				require.NoError(t, err)
				return data
			}
			got := read(1000)
			body.chooser.ranges = true
			got = append(got, read(10*testRange)...)
			c.before(body)
			got = append(got, read(10*testRange)...)
			require.NotNil(t, body.ranges)

			expired.Store(true)
			c.after(body)
			rest, err := io.ReadAll(body)
			require.NoError(t, err)
			requireBytes(t, oldData, slices.Concat(got, rest))
		})
	}
}

func TestExpiredURLWhoseSpareHasBrokenFails(t *testing.T) {
	s := serve(t, after(1000, hangUp, healthy), healthy, healthy, reply(http.StatusForbidden, nil))
	body := open(t.Context(), t, testConfig(RangesAuto), s.URL)
	body.chooser.ranges = true
	got, err := io.ReadAll(body)
	require.ErrorContains(t, err, "HTTP 403")
	requireBytes(t, oldData[:len(got)], got)
}

func TestSignedURLThatExpiresAtOnceIsReadInModeAlways(t *testing.T) {
	s := serve(t, healthy, reply(http.StatusForbidden, nil))
	requireDownload(t, testConfig(RangesAlways), s.URL+"/?signature=a", oldData)
}
