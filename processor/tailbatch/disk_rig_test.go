package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/extension/xextension/storage"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor/processortest"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// fakeDisk is a storage extension whose content a test can copy at any moment, as a crash would leave it.
type fakeDisk struct {
	component.StartFunc
	component.ShutdownFunc
	mu     sync.Mutex
	values map[string][]byte
	full   atomic.Bool
}

func (d *fakeDisk) GetClient(context.Context, component.Kind, component.ID, string) (storage.Client, error) {
	return d, nil
}

func (d *fakeDisk) Batch(_ context.Context, ops ...*storage.Operation) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.full.Load() && slices.ContainsFunc(ops, func(op *storage.Operation) bool { return op.Type == storage.Set }) {
		return storage.ErrStorageFull
	}
	for _, op := range ops {
		switch op.Type {
		case storage.Get:
			op.Value = d.values[op.Key]
		case storage.Set:
			d.values[op.Key] = op.Value
		case storage.Delete:
			delete(d.values, op.Key)
		}
	}
	return nil
}

func (d *fakeDisk) Get(ctx context.Context, key string) ([]byte, error) {
	op := storage.GetOperation(key)
	err := d.Batch(ctx, op)
	return op.Value, err
}

func (d *fakeDisk) Set(ctx context.Context, key string, value []byte) error {
	return d.Batch(ctx, storage.SetOperation(key, value))
}

func (d *fakeDisk) Delete(ctx context.Context, key string) error {
	return d.Batch(ctx, storage.DeleteOperation(key))
}

func (*fakeDisk) Close(context.Context) error { return nil }

func (d *fakeDisk) crashed() *fakeDisk {
	d.mu.Lock()
	defer d.mu.Unlock()
	left := newFakeDisk()
	for key, value := range d.values {
		left.values[key] = slices.Clone(value)
	}
	return left
}

func newFakeDisk() *fakeDisk { return &fakeDisk{values: map[string][]byte{}} }

type diskHost struct{ extension component.Component }

func (h diskHost) GetExtensions() map[component.ID]component.Component {
	return map[component.ID]component.Component{component.MustNewID("disk"): h.extension}
}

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

const (
	diskTenants = "decision_wait: 1h, metadata_keys: [tenant], "
	onDisk      = "storage: disk, " + diskTenants
)

func startDiskNode(t *testing.T, extension component.Component, yaml string) *diskNode {
	t.Helper()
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
	require.NoError(t, p.Start(t.Context(), diskHost{extension}))
	n.live = p.(*tailbatch).live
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
