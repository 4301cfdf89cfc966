package sim_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/sim"
)

// The simulator found this: while nothing else came, the bad spans' retries slowed down as in an outage, and the next batch was halved at that pace.
func TestBadSpansThatWaitDoNotSlowTheNextBatch(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	f.Backend = func(_ *sim.Node, e sim.Export) error {
		for span := range replay.Spans(e.Traces) {
			if span.Name() == "bad!" {
				return export.FromHTTP(http.StatusBadRequest, 0, errBackend)
			}
		}
		return nil
	}
	f.send(0, "a!", "bad!", "bad!", "bad!", "bad!")
	f.Run(time.Minute)
	td := numbered(0, 100, "e!")
	td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(1).SetName("bad!")
	f.give(0, td)
	f.Run(10 * time.Second)
	assert.Len(t, f.spans(), 1+99)
}

// The simulator found this too. After a 500 that passed, every refusal slows the lane down, and the halves of a new batch queued behind the bad spans.
func TestBadSpansThatWaitDoNotSlowTheNextBatchOfAnErraticBackend(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	hasHiccuped := false
	f.Backend = func(_ *sim.Node, e sim.Export) error {
		refuses := !hasHiccuped
		hasHiccuped = true
		for span := range replay.Spans(e.Traces) {
			refuses = refuses || span.Name() == "bad!"
		}
		if refuses {
			return export.FromHTTP(http.StatusInternalServerError, 0, errBackend)
		}
		return nil
	}
	f.send(0, "a!")
	f.Run(time.Second)
	f.send(0, "c!", "bad!", "bad!")
	f.Run(20 * time.Second)
	td := numbered(0, 100, "e!")
	td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(1).SetName("bad!")
	f.give(0, td)
	f.Run(heldUpAfter)
	assert.Len(t, f.spans(), 2+99)
}

// The simulator found this as well. After a 500 that passed, halving slowed down at every step on its way to each of many bad spans.
func TestManyBadSpansDoNotHoldUpTheRestAfterAnOutage(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	f.Backend = func(*sim.Node, sim.Export) error {
		return export.FromHTTP(http.StatusInternalServerError, 0, errBackend)
	}
	f.send(0, "a!")
	f.Run(sim.Tick)
	f.Backend = func(_ *sim.Node, e sim.Export) error {
		for span := range replay.Spans(e.Traces) {
			if span.Name() == "bad!" {
				return export.FromHTTP(http.StatusInternalServerError, 0, errBackend)
			}
		}
		return nil
	}
	f.Run(time.Second)
	td := numbered(0, 240, "e!")
	for i := 0; i < 240; i += 24 {
		td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(i).SetName("bad!")
	}
	f.give(0, td)
	f.Run(heldUpAfter)
	assert.Equal(t, 1+230, len(f.spans()))
}
