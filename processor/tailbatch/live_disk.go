package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/extension/xextension/storage"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/store"
	"github.com/tailbatch/tailbatch/internal/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// disk mirrors the window in storage, so that a crash loses no acknowledged span.
//
// A batch is written before its request is acknowledged, and deleted once each
// of its spans is dropped or exported. Final verdicts are written no later than
// that deletion, which may take the span that caused them.
type disk struct {
	shell *liveShell
	store *store.Store

	mu sync.Mutex
	// live has the time at which each batch's record was written.
	live map[store.Key]time.Duration
	done []store.Key

	// The rest belongs to whoever calls commit.
	unsaved  []wire.TraceVerdict
	journals []journal
}

// maxUnsaved bounds the verdicts that wait for a broken storage.
const maxUnsaved = 1 << 16

// journal is a record of verdicts.
type journal struct {
	key     store.Key
	written time.Duration
}

// record counts the users of a stored batch. A nil one needs no counting.
type record struct {
	disk  *disk
	key   store.Key
	users atomic.Int32
	// inherited is set if an earlier run wrote it.
	inherited bool
}

func (r *record) retain() {
	if r != nil {
		r.users.Add(1)
	}
}

func (r *record) release() {
	if r != nil && r.users.Add(-1) == 0 {
		r.disk.mu.Lock()
		defer r.disk.mu.Unlock()
		delete(r.disk.live, r.key)
		r.disk.done = append(r.disk.done, r.key)
	}
}

// openDisk returns nil if no storage is configured.
func openDisk(ctx context.Context, s *liveShell, id component.ID) (*disk, error) {
	if s.config.Storage == nil {
		return nil, nil
	}
	extension, ok := s.host.GetExtensions()[*s.config.Storage].(storage.Extension)
	if !ok {
		return nil, fmt.Errorf("storage: %q is not a storage extension listed in service::extensions", s.config.Storage)
	}
	client, err := extension.GetClient(ctx, component.KindProcessor, id, "")
	if err != nil {
		return nil, fmt.Errorf("storage: %w; it cannot be shared with another process, or by one processor id in two pipelines", err)
	}
	opened, err := store.Open(ctx, client, s.config.MaxDiskMiB<<20)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("storage: %w", err), client.Close(ctx))
	}
	return &disk{shell: s, store: opened, live: map[store.Key]time.Duration{}}, nil
}

// track returns a record with one user.
func (d *disk) track(key store.Key) *record {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.live[key] = d.shell.now()
	r := &record{disk: d, key: key}
	r.retain()
	return r
}

// addStored writes a batch, and puts it in the window.
func (s *liveShell) addStored(ctx context.Context, who tenant, spans []byte, traces []window.TraceSpans) error {
	if int64(len(spans)) > s.config.MaxDiskMiB<<19 {
		return consumererror.NewPermanent(fmt.Errorf("a request that takes %d bytes in storage is over half of max_disk_mib", len(spans)))
	}
	key, err := s.disk.store.Put(ctx, store.Record{Metadata: who.metadata, Spans: spans})
	if errors.Is(err, store.ErrFull) {
		return fmt.Errorf("%w (max_disk_mib); try again later", err)
	}
	if err != nil {
		s.logger.Warn("Refusing spans that storage will not take", zap.Error(err))
		return errors.New("the sampling window's storage cannot be written; try again later")
	}
	s.add(who, spans, s.disk.track(key), traces)
	return nil
}

// commit writes the new verdicts, and deletes what is done with.
func (d *disk) commit(ctx context.Context) {
	if d == nil {
		return
	}
	// In this order, each deletion's verdict is among those taken.
	done, expired := d.takeDone()
	s := d.shell
	s.mu.Lock()
	d.unsaved = append(d.unsaved, s.window.TakeJournal()...)
	s.mu.Unlock()
	d.unsaved = d.unsaved[max(len(d.unsaved)-maxUnsaved, 0):]
	if len(d.unsaved) == 0 && len(done) == 0 {
		return
	}
	added, err := d.store.Swap(ctx, s.verdictRecords(d.unsaved), done)
	if err != nil && len(done) > 0 && len(d.unsaved) > 0 {
		// On a full disk, only the deletions can make room for the verdicts.
		if _, err := d.store.Swap(ctx, nil, done); err == nil {
			d.journals = d.journals[expired:]
			return
		}
	}
	if err != nil {
		s.logger.Warn("Could not update storage; trying again", zap.Error(err))
		d.mu.Lock()
		defer d.mu.Unlock()
		d.done = append(d.done, done[:len(done)-expired]...)
		return
	}
	d.unsaved, d.journals = nil, d.journals[expired:]
	for _, key := range added {
		d.journals = append(d.journals, journal{key: key, written: s.now()})
	}
}

// takeDone returns the keys to delete, of which the last few are expired journals.
// A journal outlasts every batch that its verdicts could apply to.
func (d *disk) takeDone() (keys []store.Key, expired int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	keys, d.done = d.done, nil
	ttl, oldest := d.shell.config.verdictTTL(), d.shell.now()
	if len(d.journals) == 0 || oldest-d.journals[0].written < ttl {
		return keys, 0
	}
	for _, written := range d.live {
		oldest = min(oldest, written)
	}
	for ; expired < len(d.journals) && oldest-d.journals[expired].written >= ttl; expired++ {
		keys = append(keys, d.journals[expired].key)
	}
	return keys, expired
}

func (s *liveShell) verdictRecords(verdicts []wire.TraceVerdict) []store.Record {
	var records []store.Record
	for some := range slices.Chunk(verdicts, wire.MaxRecords) {
		records = append(records, store.Record{Verdicts: wire.Encode(wire.Message{Tick: &wire.Tick{Policies: s.policies.Hash(), Verdicts: some}})})
	}
	return records
}

func (d *disk) close(ctx context.Context) error {
	if d == nil {
		return nil
	}
	d.commit(ctx)
	return d.store.Close(ctx)
}
