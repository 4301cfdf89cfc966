package search

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const heldRecords = 100

// slowNode holds records of one span of 20 KiB, and takes a while over each.
type slowNode struct {
	each   time.Duration
	copied atomic.Int64
}

func (n *slowNode) Held(bool) (records []HeldRecord) {
	for range heldRecords {
		records = append(records, HeldRecord{Copy: func() []byte {
			n.copied.Add(1)
			<-time.After(n.each)
			td, noise := ptrace.NewTraces(), make([]byte, 20<<10)
			_, _ = rand.Read(noise)
			span := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty()
			span.SetTraceID(pcommon.TraceID{1})
			span.Attributes().PutEmptyBytes("noise").FromRaw(noise)
			data, _ := new(ptrace.ProtoMarshaler).MarshalTraces(td)
			return otlp.Compress(data)
		}})
	}
	return records
}

func (*slowNode) Verdict(evidence.TraceKey) (isKept, isWaiting bool) { return false, false }
func (*slowNode) Reach() (time.Duration, []string)                   { return time.Minute, nil }

func TestAReadOfAnotherNode(t *testing.T) {
	for name, c := range map[string]struct {
		each, patience                 time.Duration
		room                           int64
		losesPage                      uint32
		isAnswered, isWhole, stopsSoon bool
	}{
		"comes in pages":                      {patience: time.Hour, room: 1 << 30, isAnswered: true, isWhole: true},
		"outlasts silentAfter while it works": {each: 100 * time.Millisecond, patience: time.Hour, room: 1 << 30, isAnswered: true, isWhole: true},
		"stops at its deadline":               {each: time.Second, patience: time.Hour, room: 1 << 30, isAnswered: true, stopsSoon: true},
		"stops when its room is used up":      {patience: time.Hour, room: 1, isAnswered: true, stopsSoon: true},
		"stops when its caller leaves":        {each: 100 * time.Millisecond, patience: time.Second, room: 1 << 30, stopsSoon: true},
		"is no answer if a page is lost":      {patience: time.Hour, room: 1 << 30, losesPage: 1, stopsSoon: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node, peers := &slowNode{each: c.each}, map[uint64]*Peer{}
				for member := range uint64(2) {
					peers[member] = NewPeer(member, &Store{Node: node}, func(to uint64, data []byte) {
						assert.Less(t, len(data), pageBytes+100)
						if m, _ := wire.DecodeSearch(data); c.losesPage == 0 || m.Step != wire.SearchPage || m.Number != c.losesPage {
							peers[to].Receive(m)
						}
					})
				}
				ctx, cancel := context.WithTimeout(t.Context(), c.patience)
				defer cancel()
				var room atomic.Int64
				room.Store(c.room)
				reply, isAnswered := peers[0].Ask(ctx, 1, &Request{Action: Read, Traces: []pcommon.TraceID{{1}}}, &room)
				<-time.After(time.Hour)
				require.Equal(t, c.isAnswered, isAnswered)
				assert.Equal(t, c.isWhole, len(reply.Spans) == heldRecords)
				assert.Equal(t, c.isAnswered && !c.isWhole, reply.StoppedEarly)
				assert.Equal(t, c.stopsSoon, node.copied.Load() < heldRecords/2)
				peers[1].mu.Lock()
				defer peers[1].mu.Unlock()
				assert.Empty(t, peers[1].answering)
			})
		})
	}
}
