package audit

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tailbatch/tailbatch/internal/status"
)

func TestATroubleOutlastsAReloadButNotAQuietMinute(t *testing.T) {
	var tracker RecentProblems
	at := func(second int64) time.Time { return time.Unix(1_800_000_000+second, 0) }
	tracker.Count(at(0), status.SpansLost, 0, nil)
	assert.Empty(t, tracker.List(at(0)))

	tracker.Count(at(1), status.SpansLost, 5, errors.New("a 400"))
	tracker.Restart()
	tracker.Count(at(30), status.SpansLost, 2, errors.New("a 403"))
	tracker.Count(at(80), status.SpansLost, 2, errors.New("a 403"))
	assert.Equal(t, []status.Problem{{Kind: status.SpansLost, Count: 7, Cause: "a 403", Ago: 59}}, tracker.List(at(89)))
	assert.Empty(t, tracker.List(at(90)))

	tracker.Count(at(91), status.SpansLost, 3, nil)
	assert.Equal(t, []status.Problem{{Kind: status.SpansLost, Count: 1}}, tracker.List(at(91)))
}
