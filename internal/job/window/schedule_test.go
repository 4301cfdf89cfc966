package window_test

import (
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"slices"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/ledger"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// jobRun plays every goroutine of a job in a seeded order. As in the
// processor, whatever waits is woken only by the events that should wake it,
// so a lost wake-up shows as a deadlock.
type jobRun struct {
	*jobCase
	t      *rapid.T
	random *rand.Rand
	limit  int
	plan   []wire.Stream
	nodes  []*jobNode
	actors []jobActor
	// log holds encoded evidence, and nil for each node's claim.
	log [][]byte
	err error

	kept jobKept
	// counts has what each stream announced, in order.
	counts [][]wire.Released
}

// jobActor is a goroutine. Weights differ widely, so that any one may be far behind.
type jobActor struct {
	weight int
	ready  func() bool
	step   func()
}

type jobNode struct {
	window  *window.Window[[]*jobLine]
	readers []*jobReader
	claimed bool
	// heard counts entries of the log, and claims the claims among them.
	heard, claims int
	moved         bool
	// held counts the bytes in memory, and leaving lists those to free.
	held    int
	leaving []int
}

type jobReader struct {
	stream         int
	lines          []*jobLine
	blocks         []int
	waiting, ended bool
}

func jobStreamID(stream int) uint64 { return uint64(stream + 1) }

// run deals the streams out to nodes, which have limit bytes each, and plays until nothing can move.
func (c *jobCase) run(t *rapid.T, limit int) *jobRun {
	r := &jobRun{
		jobCase: c, t: t, limit: limit, kept: jobKept{}, counts: make([][]wire.Released, len(c.streams)),
		random: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "schedule"), 0)),
	}
	for i, lines := range c.streams {
		r.plan = append(r.plan, wire.Stream{ID: jobStreamID(i)})
		k := r.random.IntN(len(r.nodes) + 1)
		if k == len(r.nodes) {
			r.addNode()
		}
		n, reader := r.nodes[k], &jobReader{stream: i, lines: lines, blocks: c.blocks[i]}
		n.readers = append(n.readers, reader)
		r.spawn(func() bool { return n.claimed && !reader.waiting && !reader.ended }, func() { r.read(n, reader) })
	}
	for r.err == nil && r.step() {
		for _, n := range r.nodes {
			require.LessOrEqual(t, n.held, limit, "memory")
		}
	}
	if r.err == nil {
		r.requireEnded()
	}
	return r
}

func (r *jobRun) spawn(ready func() bool, step func()) {
	r.actors = append(r.actors, jobActor{weight: 1 << (3 * r.random.IntN(4)), ready: ready, step: step})
}

func (r *jobRun) addNode() {
	n := &jobNode{window: window.New[[]*jobLine](r.clock, r.policies, r.limit)}
	r.nodes = append(r.nodes, n)
	r.spawn(func() bool { return !n.claimed }, func() {
		n.claimed, r.log = true, append(r.log, nil)
		n.window.Admission.Claim(len(n.readers), len(r.nodes) == 1)
	})
	r.spawn(func() bool { return n.heard < len(r.log) }, func() { r.hear(n) })
	r.spawn(func() bool { return n.moved }, func() { r.release(n) })
	r.spawn(func() bool { return len(n.leaving) > 0 }, func() {
		n.window.Admission.Free(n.leaving[0])
		n.held, n.leaving = n.held-n.leaving[0], n.leaving[1:]
		n.wake()
	})
}

func (r *jobRun) step() bool {
	var chosen func()
	total := 0
	for _, a := range r.actors {
		if !a.ready() {
			continue
		}
		total += a.weight
		if r.random.IntN(total) < a.weight {
			chosen = a.step
		}
	}
	if chosen != nil {
		chosen()
	}
	return chosen != nil
}

func (n *jobNode) wake() {
	woken := n.window.Admission.Woken()
	for _, reader := range n.readers {
		reader.waiting = reader.waiting && !slices.Contains(woken, jobStreamID(reader.stream))
	}
}

func (r *jobRun) read(n *jobNode, reader *jobReader) {
	id := jobStreamID(reader.stream)
	if len(reader.blocks) == 0 {
		reader.ended, n.moved = true, true
		n.window.Finish(id)
		r.publish(n, id, true)
		return
	}
	lines := r.judge(reader.lines[:reader.blocks[0]], n.window.Verdicts.Direct())
	var admitted bool
	admitted, r.err = n.window.Admission.Admit(id, lines.Bytes)
	if !admitted {
		reader.waiting = true
		r.publish(n, id, n.window.IsAwaited(id))
		return
	}
	require.NoError(r.t, n.window.Add(id, lines))
	n.held += lines.Bytes
	reader.lines, reader.blocks = reader.lines[reader.blocks[0]:], reader.blocks[1:]
	r.publish(n, id, r.random.IntN(2) == 0)
}

func (c *jobCase) judge(block []*jobLine, direct bool) *window.Lines[[]*jobLine] {
	lines := &window.Lines[[]*jobLine]{Bytes: len(block) * jobLineBytes, Payload: block}
	for i, l := range block {
		lines.IDs = append(lines.IDs, l.id())
		if c.clock.ByTime {
			lines.Starts = append(lines.Starts, l.start)
		}
		if !direct {
			lines.Summaries = append(lines.Summaries, c.summary(l))
		} else if c.policies.Rules.DecideEarly(l.id(), c.summary(l)).Kind == evidence.Keep && !c.policies.Rules.KeepsByID(l.id()) {
			lines.Keeps = append(lines.Keeps, uint32(i))
		}
	}
	return lines
}

func (r *jobRun) publish(n *jobNode, id uint64, flush bool) {
	for _, e := range n.window.Evidence(id, flush) {
		r.log = append(r.log, wire.Encode(wire.Message{Evidence: e}))
		n.learn(e)
	}
}

func (r *jobRun) hear(n *jobNode) {
	data := r.log[n.heard]
	n.heard++
	if data == nil {
		n.claims++
		if n.claims == len(r.nodes) {
			n.window.Begin(r.plan)
			n.moved = true
			n.wake()
		}
		return
	}
	m, err := wire.Decode(data)
	require.NoError(r.t, err)
	if !slices.ContainsFunc(n.readers, func(own *jobReader) bool { return jobStreamID(own.stream) == m.Evidence.Stream }) {
		n.learn(m.Evidence)
	}
}

func (n *jobNode) learn(e *wire.Evidence) {
	n.window.Hear(e)
	n.moved = n.moved || n.window.HasReady()
	n.wake()
}

func (r *jobRun) release(n *jobNode) {
	n.moved = false
	releases := n.window.Release()
	if n.claims < len(r.nodes) {
		require.Empty(r.t, releases, "a release before the backend can know every stream")
	}
	slices.SortFunc(releases, func(a, b window.Release[[]*jobLine]) int { return cmp.Compare(a.Stream, b.Stream) })
	for _, release := range releases {
		stream := int(release.Stream - 1)
		for _, k := range release.Kept {
			ref := jobRef{stream, k.Line}
			_, repeat := r.kept[ref]
			if repeat || ref != k.Payload[k.Index].ref || k.Line > release.Line {
				r.t.Fatalf("line %v is repeated, or misnumbered", ref)
			}
			r.kept[ref] = nil
			if k.Verdict != nil {
				r.kept[ref] = k.Verdict.Policies
			}
		}
		for _, later := range r.streams[stream][release.Line:] {
			if later.position <= release.Through {
				r.t.Fatalf("released through %d, with line %v at %d still to come", release.Through, later.ref, later.position)
			}
		}
		require.Equal(r.t, len(slices.Concat(release.Spent...))*jobLineBytes, release.SpentBytes)
		n.leaving = append(n.leaving, release.SpentBytes)
		r.counts[stream] = append(r.counts[stream], wire.Released{Stream: release.Stream, Line: release.Line, Through: release.Through, Kept: int64(len(release.Kept))})
	}
}

func (r *jobRun) requireEnded() {
	for stream, counts := range r.counts {
		last := slices.IndexFunc(counts, func(c wire.Released) bool { return c.Through == window.End })
		require.NotEqual(r.t, -1, last, "deadlock: stream %d never ended", stream)
		require.Len(r.t, counts, last+1, "a release after the end")
		require.EqualValues(r.t, len(r.streams[stream]), counts[last].Line)
	}
	for _, n := range r.nodes {
		require.Zero(r.t, n.held, "payloads never spent")
	}
}

// report feeds a ledger with the kept lines, shuffled and repeated, among the
// counts, which keep their order within a stream.
func (r *jobRun) report(tolerant bool) (map[string]string, error) {
	var events []jobRef // line 0 stands for the stream's next count
	for stream, lines := range r.streams {
		events = append(events, slices.Repeat([]jobRef{{stream: stream}}, len(r.counts[stream]))...)
		for _, l := range lines {
			if _, ok := r.kept[l.ref]; ok {
				events = append(events, l.ref)
			}
		}
	}
	// From nearly in order, where traces are hashed early, to wholly at random.
	spread, when := 1<<r.random.IntN(9), map[int]float64{}
	order, announced := make([]int, len(events)), make([]int, len(r.streams))
	for i, e := range events {
		line := e.line
		if line == 0 {
			line = r.counts[e.stream][announced[e.stream]].Line
			announced[e.stream]++
		}
		order[i], when[i] = i, float64(line)+r.random.Float64()*float64(spread)
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(when[a], when[b]) })

	l := ledger.New(r.clock, r.plan, tolerant, job.NewMemoryAccount(jobPlenty))
	clear(announced)
	var sent []jobRef
	add := func(ref jobRef) error {
		return l.Add(jobStreamID(ref.stream), false, ref.line, []byte(r.streams[ref.stream][ref.line-1].text()))
	}
	for _, i := range order {
		require.False(r.t, l.Complete(), "complete too early")
		if e := events[i]; e.line == 0 {
			require.NoError(r.t, l.Announce(r.counts[e.stream][announced[e.stream]]))
			announced[e.stream]++
		} else if sent = append(sent, e); add(e) != nil {
			return nil, errJobBreach
		}
		require.NoError(r.t, l.Settle())
		if len(sent) > 0 && r.random.IntN(3) == 0 {
			require.NoError(r.t, add(sent[r.random.IntN(len(sent))]))
		}
	}
	require.True(r.t, l.Complete())
	require.NoError(r.t, l.Missing())
	report, _, err := l.Report(1)
	require.NoError(r.t, err)
	var sums map[string]string
	require.NoError(r.t, json.Unmarshal(report, &sums))
	sorted, err := json.Marshal(sums)
	require.NoError(r.t, err)
	require.Equal(r.t, string(sorted), string(report))
	return sums, nil
}
