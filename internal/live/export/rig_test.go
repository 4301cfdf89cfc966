package export_test

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	tick = 100 * time.Millisecond
	// firstOther is the number of the first span that trickle sends.
	firstOther = 1_000_000
)

// attempt is what the backend sees of a request.
type attempt struct {
	tenant  uint64
	numbers []int
	bytes   int
}

// rig is a queue of numbered spans, and a backend, on a clock of its own.
type rig struct {
	*export.Queue
	t       *testing.T
	account *memory.Account
	now     time.Duration
	// answer may be nil. Each request takes latency.
	answer  func(attempt) error
	latency time.Duration
	hasDisk bool

	out []pending
	// arrived and lost have the spans' numbers, and done counts the sources that are done with.
	arrived                         map[int]bool
	lost, takenBack                 []int
	others, refusals, done, doubted int
}

type pending struct {
	*export.Request
	due time.Duration
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, account: memory.NewAccount(64 << 20), arrived: map[int]bool{}}
	r.Queue = export.New(r.account, export.Config{Tenants: true, Encoded: true, Keeper: r})
	return r
}

func (r *rig) Lost(loss export.Loss) {
	if loss.Certain {
		r.lost = append(r.lost, numbersOf(loss.IDs)...)
	} else {
		r.doubted += len(loss.IDs)
	}
}

func (r *rig) HasRoom() bool { return r.hasDisk }

func (r *rig) TakeBack(who otlp.Tenant, p export.Payload) {
	r.takenBack = append(r.takenBack, numbersOf(otlp.TraceIDs(p.OTLP))...)
	r.Add(who, source{p.OTLP, p.Spans, func() {}}, 0, len(p.OTLP))
	p.Done()
}

func numbersOf(ids []pcommon.TraceID) (numbers []int) {
	for _, id := range ids {
		numbers = append(numbers, int(binary.BigEndian.Uint64(id[8:])))
	}
	return numbers
}

type source struct {
	otlp  []byte
	spans int
	done  func()
}

func (s source) Size() int { return len(s.otlp) }

func (source) Fetch() export.Readiness { return export.Ready }

func (s source) Take() export.Payload {
	return export.Payload{OTLP: s.otlp, Spans: s.spans, Backlog: len(s.otlp), Done: s.done}
}

// add queues spans that have those numbers, and names of that length.
func (r *rig) add(who uint64, from, to, name int) {
	r.addNamed(who, from, to, string(make([]byte, name)))
}

func (r *rig) addNamed(who uint64, from, to int, name string) {
	td := ptrace.NewTraces()
	spans := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	for number := from; number < to; number++ {
		span := spans.AppendEmpty()
		span.SetTraceID(pcommon.TraceID(binary.BigEndian.AppendUint64([]byte("numbered"), uint64(number))))
		span.SetName(name)
	}
	data, err := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	require.NoError(r.t, err)
	r.Add(otlp.Tenant{ID: who}, source{data, to - from, func() { r.done++ }}, to-from, len(data))
}

func (r *rig) run(d time.Duration) {
	for range d / tick {
		r.now += tick
		for busy := true; busy; {
			for request := r.Next(r.now); request != nil; request = r.Next(r.now) {
				r.out = append(r.out, pending{request, r.now + r.latency})
			}
			busy = len(r.out) > 0 && r.out[0].due <= r.now
			if busy {
				r.deliver(r.out[0].Request)
				r.out = r.out[1:]
			}
		}
	}
}

func (r *rig) deliver(request *export.Request) {
	a := attempt{request.Tenant.ID, numbersOf(otlp.TraceIDs(request.OTLP)), len(request.OTLP)}
	require.Len(r.t, a.numbers, request.Spans)
	var err error
	if r.answer != nil {
		err = r.answer(a)
	}
	if err != nil {
		r.refusals++
	}
	for i := 0; err == nil && i < len(a.numbers); i++ {
		if r.arrived[a.numbers[i]] {
			r.t.Fatalf("span %d arrived twice", a.numbers[i])
		}
		r.arrived[a.numbers[i]] = true
	}
	r.Done(r.now, request, err)
}

// trickle adds that many other spans of tenant 0 at each tick.
func (r *rig) trickle(d time.Duration, perTick, name int) {
	for range d / tick {
		r.add(0, firstOther+r.others, firstOther+r.others+perTick, name)
		r.others += perTick
		r.run(tick)
	}
}

// refuse has the backend give that answer to each request that is bad.
func (r *rig) refuse(answer error, bad func(attempt) bool) {
	r.answer = func(a attempt) error {
		if bad(a) {
			return answer
		}
		return nil
	}
}

// requireEmpty checks that every span has arrived or is lost, and that nothing of them is left.
func (r *rig) requireEmpty(exported, lost int) {
	r.t.Helper()
	stats := r.Stats()
	stats.Rejection = nil
	require.Equal(r.t, export.Stats{Exported: int64(exported), Rejected: int64(lost)}, stats)
	require.Zero(r.t, r.account.Used())
}

// noise is 100 kB of text that does not compress.
func noise() string {
	text := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(text)
	return string(text)
}

func isOld(number int) bool { return number < firstOther }

func always(attempt) bool { return true }

func hasSpan(is func(number int) bool) func(attempt) bool {
	return func(a attempt) bool { return slices.ContainsFunc(a.numbers, is) }
}

func httpStatus(code int) error { return export.FromHTTP(code, 0, errors.New("the backend says no")) }
