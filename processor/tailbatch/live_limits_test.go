package tailbatch

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
)

// heavy makes one span that does not compress.
func heavy(name string, bytes int) ptrace.Traces {
	td, spans := named(name)
	noise := make([]byte, bytes)
	_, _ = rand.NewChaCha8([32]byte([]byte(name + "................................"))).Read(noise)
	spans.At(0).Attributes().PutEmptyBytes("noise").FromRaw(noise)
	return td
}

func TestFullWindowIsARetryableRefusal(t *testing.T) {
	f, n := startAlone(t, "decision_wait: 1h, max_memory_mib: 1, "+onErrors)
	var err error
	for id := byte('a'); err == nil; id++ {
		require.Less(t, id, byte('h'))
		err = n.engine.Input.ConsumeTraces(t.Context(), heavy(string(id)+"1", 200<<10))
	}
	assert.ErrorIs(t, err, intake.ErrFull)
	assert.False(t, consumererror.IsPermanent(err))
	assert.EqualValues(t, 1, n.engine.Stats().Refused)
	assert.True(t, consumererror.IsPermanent(n.engine.Input.ConsumeTraces(t.Context(), heavy("z1", 600<<10))), "no retry could make this fit")
	n.send("a2!")
	f.await("a1", "a2!")
}

func TestFullWindowReleasesTheOldest(t *testing.T) {
	f, n := startAlone(t, "decision_wait: 1h, max_memory_mib: 1, on_full: release_oldest, policies: ["+keepErrors+", "+dropHealth+"]")
	n.send("a1!", "a2")
	for id := byte('b'); id < 'm'; id++ {
		n.give(heavy(string(id)+"1", 200<<10))
	}
	f.await("a1!", "a2")
	assert.Greater(t, n.engine.Stats().Early, int64(2))
	assert.LessOrEqual(t, n.engine.Stats().Bytes, int64(1<<20))
}

func TestEndlessTraceStarvesNoOther(t *testing.T) {
	f, n := startAlone(t, "decision_wait: 1h, max_memory_mib: 4, "+onErrors)
	n.send("a1")
	for i := range 100 {
		n.give(heavy("e"+string(rune('0'+i))+".", 200<<10))
	}
	n.send("a2!")
	f.await("a1", "a2!")
	assert.Greater(t, n.engine.Stats().Oversized, int64(90))
}

func TestFailingExporterLosesNothing(t *testing.T) {
	f, n := startAlone(t, "decision_wait: 1h, "+onErrors)
	f.refuse(errors.New("try later"))
	n.send("a1!")
	f.until(func(n *liveNode) bool { return n.logs.FilterMessageSnippet("sent again").Len() > 1 })
	f.refuse(nil)
	f.await("a1!")

	refusals := n.logs.FilterMessageSnippet("sent again").Len()
	f.refuse(consumererror.NewPermanent(errors.New("never")))
	n.send("a2", "a3")
	f.until(func(n *liveNode) bool { return n.logs.FilterMessageSnippet("sent again").Len() > refusals+3 })
	f.refuse(nil)
	f.await("a1!", "a2", "a3")
	assert.Zero(t, n.engine.Stats().Export.Rejected)
}

func TestOddSpansDoNoHarm(t *testing.T) {
	f := startFleet(t, 2, "decision_wait: 1h, policies: ["+keepErrors+", {name: slow, type: latency, latency: {threshold_ms: 1000}}]")
	td, spans := named("\x001", "\x002!", "z1", "r1")
	spans.At(2).SetEndTimestamp(5e18)
	spans.At(3).SetStartTimestamp(5e18)
	spans.At(3).SetEndTimestamp(1)
	f.nodes[0].give(td)
	f.nodes[1].send("\x003")
	f.nodes[0].give(heavy("b1", 4<<20))
	for range 20 {
		td, _ := named(slices.Repeat([]string{"w1"}, 10_000)...)
		f.nodes[0].give(td)
	}
	f.nodes[1].send("b2!", "w2!")
	want := 2 + 2 + 200_001
	f.until(func(*liveNode) bool { return f.exportedSpans() == want })
	assert.Equal(t, []string{"\x001", "\x002!", "b1", "b2!", "w1", "w2!"}, slices.Compact(f.names()))
	for _, td := range f.traces() {
		assert.True(t, td.SpanCount() == 1 || new(ptrace.ProtoMarshaler).TracesSize(td) <= export.RequestBytes)
	}
}
