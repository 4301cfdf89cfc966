package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor/processortest"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// diskNode is a lone processor, and the spans that it exported, as "tenant/name".
type diskNode struct {
	*live
	t    *testing.T
	down atomic.Bool
	// answering, if set, gives the answer to a request that has arrived.
	answering atomic.Pointer[func(context.Context) error]
	stopped   bool
	namesMu   sync.Mutex
	names     []string
}

const diskTenants = "decision_wait: 1h, metadata_keys: [tenant], "

// journalIn is the config of a journal that keeps no dropped span.
func journalIn(dir string) string {
	return fmt.Sprintf("recall: {directory: %q, keep_for: 0s, max_disk_mib: 1}, ", dir)
}

// crashed returns a copy of a running node's directory, which is what a crash would leave.
func crashed(t *testing.T, dir string) (left string) {
	require.Eventually(t, func() bool {
		left = t.TempDir()
		return os.CopyFS(left, os.DirFS(dir)) == nil // a file may be renamed meanwhile
	}, livePatience, time.Millisecond)
	return left
}

// segmentsIn lists those of the journal in dir.
func segmentsIn(dir string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
	return slices.DeleteFunc(paths, func(path string) bool { return !journal.HasSpans(filepath.Base(path)) })
}

// startDiskNode keeps its spans in memory if dir is empty.
func startDiskNode(t *testing.T, dir, yaml string) *diskNode {
	t.Helper()
	yaml = diskTenants + yaml
	if dir != "" {
		yaml = journalIn(dir) + yaml
	}
	n := &diskNode{t: t}
	next, err := consumer.NewTraces(func(ctx context.Context, td ptrace.Traces) (err error) {
		if n.down.Load() {
			return errors.New("the backend is down")
		}
		if hook := n.answering.Load(); hook != nil {
			defer func() { err = (*hook)(ctx) }()
		}
		n.namesMu.Lock()
		defer n.namesMu.Unlock()
		for _, rs := range td.ResourceSpans().All() {
			for _, span := range rs.ScopeSpans().At(0).Spans().All() {
				n.names = append(n.names, fmt.Sprintf("%s/%s", client.FromContext(ctx).Metadata.Get("tenant")[0], span.Name()))
			}
		}
		return nil
	})
	require.NoError(t, err)
	set := processortest.NewNopSettings(NewFactory().Type())
	set.ID = component.MustNewIDWithName("tailbatch", t.Name())
	p, err := NewFactory().CreateTraces(t.Context(), set, jobtest.Config(t, NewFactory(), yaml), next)
	require.NoError(t, err)
	require.NoError(t, p.Start(t.Context(), componenttest.NewNopHost()))
	n.live = p.(*tailbatch).live.Load()
	t.Cleanup(func() {
		n.down.Store(false)
		if !n.stopped {
			n.stop(context.Background())
		}
	})
	return n
}

func (n *diskNode) stop(ctx context.Context) {
	n.stopped = true
	require.NoError(n.t, n.shutdown(ctx, false))
}

func (n *diskNode) reload() {
	n.stopped = true
	require.NoError(n.t, n.shutdown(n.t.Context(), true))
}

// offer sends one request for tenant x.
func (n *diskNode) offer(padding int, names ...string) error {
	td, spans := named(names...)
	for _, span := range spans.All() {
		noise := make([]byte, padding)
		_, _ = rand.NewChaCha8([32]byte{span.Name()[0]}).Read(noise)
		span.Attributes().PutEmptyBytes("noise").FromRaw(noise)
	}
	return n.engine.Input.ConsumeTraces(otlp.Tenant{Metadata: map[string][]string{"tenant": {"x"}}}.Context(n.t.Context()), td)
}

func (n *diskNode) send(names ...string) {
	n.t.Helper()
	require.NoError(n.t, n.offer(0, names...))
}

func (n *diskNode) exported() []string {
	n.namesMu.Lock()
	defer n.namesMu.Unlock()
	return slices.Sorted(slices.Values(n.names))
}

func (n *diskNode) await(names ...string) {
	n.t.Helper()
	require.EventuallyWithT(n.t, func(t *assert.CollectT) { assert.Equal(t, names, n.exported()) }, 20*time.Second, 5*time.Millisecond)
}

func (n *diskNode) until(condition func() bool) {
	n.t.Helper()
	require.Eventually(n.t, condition, 20*time.Second, 5*time.Millisecond)
}
