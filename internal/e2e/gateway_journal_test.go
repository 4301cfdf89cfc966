//go:build unix

package e2e

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// journalOf returns the folder of a gateway that was told of no place.
func journalOf(t *testing.T, n *testbed.Node) string {
	found, err := filepath.Glob(filepath.Join(n.Dir, "tailbatch", "journal-*"))
	require.NoError(t, err)
	require.Len(t, found, 1)
	return found[0]
}

// damageSpan changes a byte of a span with that name, in the open segments of a node that has ended.
func damageSpan(t *testing.T, n *testbed.Node, name string) {
	segments, err := filepath.Glob(filepath.Join(journalOf(t, n), "*.open"))
	require.NoError(t, err)
	for _, path := range segments {
		data := []byte(readFile(t, path))
		if at := bytes.Index(data, []byte(name)); at >= 0 {
			data[at]++
			require.NoError(t, os.WriteFile(path, data, 0o600))
			return
		}
	}
	t.Fatalf("no segment has %q", name)
}

// blockJournal puts a file in the place of a running node's folder.
func blockJournal(t *testing.T, n *testbed.Node) {
	dir := journalOf(t, n)
	eventually(t, func() bool { // the node makes the folder again, if it gets there first
		return os.RemoveAll(dir) == nil && os.WriteFile(dir, nil, 0o600) == nil
	}, "the journal's folder to give way")
}

func (r *rig) start(n *testbed.Node) {
	r.t.Helper()
	require.NoError(r.t, n.Start(patiently(r.t)))
	awaitStderr(r.t, n.Process, "Everything is ready")
}

// failReload ends a node with a config that cannot start, and then takes that back, as its operator would.
func (r *rig) failReload(n *testbed.Node, config, why string) {
	require.Error(r.t, n.Reload(patiently(r.t), config))
	requireFailure(r.t, wait(r.t, n.Process), why)
	require.NoError(r.t, n.Configure("{}"))
}

func TestGatewayLosesNoAcknowledgedSpanHoweverItEndsInAnOutage(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*rig, *testbed.Node){
		"kill -9": func(_ *rig, n *testbed.Node) { n.Kill() },
		"SIGTERM": func(r *rig, n *testbed.Node) { require.NoError(r.t, n.Stop(patiently(r.t))) },
		"a reload with a mistake": func(r *rig, n *testbed.Node) {
			r.failReload(n, "processors::tailbatch::decision_wait: -1s", "decision_wait must be")
		},
		"a reload to a port that is taken": func(r *rig, n *testbed.Node) {
			r.failReload(n, "receivers::otlp_raw::protocols::http::endpoint: "+loopback(serve(r.t, 0, http.NotFoundHandler()).Port), "address already in use")
		},
	} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			r.down.Store(true)
			n := r.add(asGateway(r.spec, "", "DECISION_WAIT=1h"))
			r.send(n, traces(0, 100, "e!", 0))
			r.send(n, traces(100, 200, "undecided", 0))
			eventually(t, func() bool { return r.refused.Load() > 0 }, "an attempt")
			r.send(n, traces(200, 300, "last!", 0))
			end(r, n)

			r.down.Store(false)
			r.start(n)
			r.send(n, traces(0, 100, "child", 0))
			r.send(n, traces(100, 200, "late!", 0))
			r.requireExported(map[string]int{"e!": 100, "child": 100, "undecided": 100, "late!": 100, "last!": 100})
			r.requireBalance(n, 0)
		})
	}
}

func TestStopSendsWhatIsKeptSinceItsDiskMayNeverReturn(t *testing.T) {
	waits(t)
	r := newRig(t)
	// With the drop, no trace is decided before the stop.
	n := r.add(asGateway(r.spec, "", "DECISION_WAIT=1h", "STORAGE_DIR="+r.Dir+"/new: folder").With(withDrop))
	r.send(n, traces(0, 200, "root", 0))
	r.send(n, traces(0, 100, "e!", 0))
	require.NoError(t, n.Stop(patiently(t)))
	require.Equal(t, map[string]int{"root": 100, "e!": 100}, r.counts())
	require.DirExists(t, r.Dir+"/new: folder/journal-tailbatch")

	r.start(n)
	r.send(n, traces(100, 200, "late!", 0))
	require.NoError(t, n.Stop(patiently(t)))
	assert.Equal(t, map[string]int{"root": 200, "e!": 100, "late!": 100}, r.counts())
}

func TestTracesThatStraddleARestartOfTheWholeFleetAreWhole(t *testing.T) {
	t.Parallel()
	for _, keepFor := range []string{"15m", "0"} {
		t.Run("dropped spans stay for "+keepFor, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			r.gateways(3, "", "DECISION_WAIT=10s", "RECALL_KEEP_FOR="+keepFor)
			a, b, c := r.Nodes[0], r.Nodes[1], r.Nodes[2]
			r.send(a, traces(0, 50, "root", 0))
			r.send(b, traces(0, 50, "child", 0))
			r.send(c, traces(0, 25, "early!", 0))
			for _, n := range r.Nodes {
				require.NoError(t, n.Signal(syscall.SIGTERM))
			}
			for _, n := range r.Nodes {
				require.NoError(t, wait(t, n.Process).Failure())
			}

			r.start(c)
			r.send(c, traces(25, 50, "late!", 0))
			r.start(a)
			r.send(a, traces(0, 50, "last", 0))
			r.start(b)
			r.requireExported(map[string]int{"root": 50, "child": 50, "early!": 25, "late!": 25, "last": 50})
			for _, n := range r.Nodes {
				r.requireBalance(n, 0)
			}
		})
	}
}

func TestGatewaysOfOneHostEachFindTheirOwnJournal(t *testing.T) {
	waits(t)
	r, state := newRig(t), t.TempDir()
	r.down.Store(true)
	spec := asGateway(r.spec, "", "XDG_STATE_HOME="+state)
	a, b := r.add(spec), r.add(spec)
	r.send(a, traces(0, 10, "a!", 0))
	r.send(b, traces(10, 30, "b!", 0))
	for _, n := range r.Nodes {
		eventually(t, func() bool { return r.sum(n, "journal_owed_bytes") > 0 }, "a file of each kind")
		n.Kill()
	}
	require.NoError(t, filepath.WalkDir(filepath.Join(state, "tailbatch"), func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.NoError(t, err)
		assert.Equal(t, map[bool]fs.FileMode{false: 0o600, true: 0o700}[entry.IsDir()], info.Mode().Perm(), path)
		return nil
	}))

	r.down.Store(false)
	r.start(b)
	r.requireExported(map[string]int{"b!": 20})
	assert.Contains(t, b.Stderr(), "Another journal here has spans")
	r.start(a)
	r.requireExported(map[string]int{"a!": 10, "b!": 20})
}

func TestGatewayWithNoPlaceOfItsOwnSaysWhatToSetAndDoesNotStart(t *testing.T) {
	waits(t)
	r, taken := newRig(t), t.TempDir()
	first := r.add(asGateway(r.spec, "", "STORAGE_DIR="+taken))
	blocked := writeFile(t, r.Dir, "file", "") + "/below"
	for env, parts := range map[string][]string{
		"STORAGE_DIR=" + taken:      {taken, "another collector is using it", "STORAGE_DIR"},
		"RECALL_DIR=" + taken:       {taken, "another collector is using it", "STORAGE_DIR"},
		"XDG_STATE_HOME=" + blocked: {blocked, "not a directory", "set STORAGE_DIR", "STORAGE_DIR=off"},
		"RECALL_DIR=" + blocked:     {blocked, "not a directory", "set STORAGE_DIR", "STORAGE_DIR=off"},
		"STORAGE_DIR=" + blocked:    {blocked, "not a directory"},
	} {
		n, err := r.Add(patiently(t), asGateway(r.spec, "", env))
		require.Error(t, err, env)
		requireFailure(t, n.Wait(), parts...)
	}
	inMemory := r.add(asGateway(r.spec, "", "XDG_STATE_HOME="+blocked, "STORAGE_DIR=off"))
	r.send(first, traces(0, 10, "e!", 0))
	r.send(inMemory, traces(10, 20, "e!", 0))
	r.requireExported(map[string]int{"e!": 20})
}

// requireKilledWithin ends a node, if it still runs, and checks the most memory that it ever had.
func requireKilledWithin(t *testing.T, n *testbed.Node, limitMiB int64) {
	t.Helper()
	peak := n.Kill().PeakRSS >> 20
	t.Logf("at most %d MiB were resident", peak)
	require.Less(t, peak, limitMiB)
}

func TestOutageCostsDiskAndNotMemory(t *testing.T) {
	computes(t)
	const requests, each = 400, 200
	r := newRig(t)
	r.down.Store(true)
	n := r.add(asGateway(r.spec, "", "MEMORY_LIMIT_MIB=256"))
	for i := range requests {
		r.send(n, traces(each*i, each*i+each, "e!", 4096))
	}
	eventually(t, func() bool { return r.sum(n, "journal_owed_bytes") > 300<<20 }, "more than the memory limit to wait on disk")
	require.NoError(t, n.Stop(patiently(t)))
	requireKilledWithin(t, n, 256)

	r.down.Store(false)
	r.start(n)
	r.requireExported(map[string]int{"e!": requests * each})
	r.awaitSum(n, 0, "journal_owed_bytes")
	r.requireBalance(n, 0)
	requireKilledWithin(t, n, 256)
}

func TestFullWindowKeepsToItsLimitThroughAReloadAndAStop(t *testing.T) {
	computes(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "", "MEMORY_LIMIT_MIB=256", "DECISION_WAIT=1h"))
	taken := 0
	fill := func() {
		for refusals := 0; refusals < 10; {
			spans := r.offerAndYield(n, traces(taken, taken+1000, "plain", 0))
			taken += spans
			if spans == 0 {
				refusals++
			}
		}
		assert.LessOrEqual(t, r.sum(n, "window_bytes"), r.sum(n, "window_limit"))
	}
	fill()
	require.NoError(t, n.Reload(patiently(t), "{}"))
	fill()
	require.NoError(t, n.Stop(patiently(t)))
	requireKilledWithin(t, n, 256)

	require.NoError(t, n.Configure("processors::tailbatch::decision_wait: 1s"))
	r.start(n)
	r.awaitSum(n, taken, "recall_spans")
	assert.Equal(t, 200, r.recall(n, 0, 100).Spans()+r.recall(n, taken-100, taken).Spans())
	r.requireExported(map[string]int{"plain": 200})
	assert.Zero(t, r.sum(n, "recall_faults"))
	requireKilledWithin(t, n, 256)
}

func TestDroppedSpansGiveWayBeforeASenderIsRefused(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.down.Store(true)
	n := r.add(asGateway(r.spec, "", "STORAGE_MIB=8", "RECALL_MIB=8"))
	// A span takes 4 KiB, so the quota has room for about 3,800.
	for i := 0; i < 2000; i += 20 {
		r.send(n, traces(i, i+20, "plain", 4096))
	}
	r.awaitSum(n, 2000, "recall_spans")
	kept := 0
	for kept < 10_000 && r.offer(n, traces(2000+kept, 2020+kept, "e!", 4096)) > 0 {
		kept += 20
	}
	assert.InDelta(t, 3600, kept, 400)
	eventually(t, func() bool { return r.sum(n, "recall_spans") <= 3800/32+20 }, "all dropped spans to go, but those that share a segment with kept ones")
	assert.LessOrEqual(t, r.sum(n, "journal_bytes"), 16<<20)

	r.down.Store(false)
	r.requireExported(map[string]int{"e!": kept})
	eventually(t, func() bool { return r.offer(n, traces(0, 20, "again", 4096)) > 0 }, "room")
}

func TestTraceThatIsRecalledInAnOutageArrivesWithItsLaterSpans(t *testing.T) {
	waits(t)
	r := newRig(t)
	backend := r.behind(r.backend)
	n := r.add(asGateway(r.spec, ""))
	r.send(n, traces(0, 3, "plain", 0))
	r.awaitSum(n, 3, "recall_spans")

	backend.fault.Store(answering(http.StatusUnauthorized))
	r.recall(n, 0, 1)
	r.awaitExplanation(n, 0, `"not_delivered".*401`)
	backend.fault.Store(nil)
	r.requireExported(map[string]int{"plain": 1})
	r.send(n, traces(0, 1, "later", 0))
	r.requireExported(map[string]int{"plain": 1, "later": 1})

	backend.fault.Store(answering(http.StatusUnauthorized))
	r.recall(n, 1, 2)
	r.awaitExplanation(n, 1, `"not_delivered".*401`)
	require.NoError(t, n.Stop(patiently(t)))
	r.start(n)
	r.awaitExplanation(n, 1, `"not_delivered".*401`)
	backend.fault.Store(nil)
	r.requireExported(map[string]int{"plain": 2, "later": 1})
	assert.Equal(t, 1, r.recall(n, 0, 3).Spans(), "only the last is left to recall")
	r.requireExported(map[string]int{"plain": 3, "later": 1})
}

func TestTraceOfHalfAMillionSpansArrivesWhole(t *testing.T) {
	computes(t)
	const spans, each = 500_000, 2000
	r := newRig(t)
	n := r.add(asGateway(r.spec, "", "MEMORY_LIMIT_MIB=512", "DECISION_WAIT=30s"))
	r.send(n, traces(0, 1, "first!", 0))
	id, next := idsOf(0, 1)[0], uint64(0)
	for i := 0; i < spans; i += each {
		td := edited(traces(i, i+each, "child", 300), func(span ptrace.Span) {
			next++
			span.SetTraceID(id)
			span.SetSpanID(pcommon.SpanID(binary.BigEndian.AppendUint64(nil, next)))
		})
		r.send(n, td)
	}
	r.requireExported(map[string]int{"first!": 1, "child": spans})
	r.requireBalance(n, 0)
	requireKilledWithin(t, n, 512)
}

func TestDamageToTheJournalCostsOnlyWhatItTouches(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "", "DECISION_WAIT=1h"))
	r.send(n, traces(0, 10, "open", 0))
	// The segment stays readable for as long as the node has it open.
	dir := journalOf(t, n)
	eventually(t, func() bool { return os.RemoveAll(dir) == nil }, "the folder to be deleted")
	eventually(t, func() bool { return r.sum(n, "damaged_records") > 0 }, "the node to notice")
	r.send(n, traces(0, 10, "e!", 0))
	want := map[string]int{"open": 10, "e!": 10}
	r.requireExported(want)

	r.awaitSum(n, 1, "journal_durable")
	for _, name := range []string{"before", "damaged", "after", "torn"} {
		r.send(n, traces(10, 20, name, 0))
	}
	n.Kill()
	damageSpan(t, n, "damaged")
	segments, err := filepath.Glob(filepath.Join(dir, "*.open"))
	require.NoError(t, err)
	newest := slices.Max(segments)
	require.NoError(t, os.Truncate(newest, int64(len(readFile(t, newest))-5)))

	r.start(n)
	r.send(n, traces(10, 20, "late!", 0))
	// What was sent just before the crash may be sent again.
	eventually(t, func() bool { return r.counts()["before"]+r.counts()["after"]+r.counts()["late!"] == 30 }, "the spans that are sound")
	require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
	assert.Zero(t, r.counts()["damaged"]+r.counts()["torn"])
	assert.GreaterOrEqual(t, r.sum(n, "damaged_records"), 2)
	awaitStderr(t, n.Process, "Part of the journal cannot be read")
}

func TestGatewayFindsItsJournalAfterItsPortsOrItsBackendHaveChanged(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.down.Store(true)
	spec := asGateway(r.spec, "preset:tenants", "XDG_STATE_HOME="+t.TempDir())
	first := r.add(spec)
	r.send(first, traces(0, 10, "first!", 0))
	first.Kill()

	// One with other ports and another key, or another tenant, may be somebody else's.
	for _, other := range []string{"BACKEND_HEADERS=key=other", "DEFAULT_TENANT=other"} {
		stranger := r.add(spec.WithEnv(other))
		assert.Contains(t, stranger.Stderr(), "Another journal here has spans", other)
		assert.NotContains(t, stranger.Stderr(), "Going on with the journal", other)
	}

	moved := r.add(spec)
	r.send(moved, traces(10, 30, "moved!", 0))
	r.awaitSum(moved, 30, "spans", "outcome=received")
	moved.Kill()

	r.down.Store(false)
	require.NoError(t, moved.Configure("exporters::otlp_raw::headers: {key: new}"))
	r.start(moved)
	r.requireExported(map[string]int{"first!": 10, "moved!": 20})
}
