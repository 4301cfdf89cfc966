package recall

import (
	"flag"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

var writeSample = flag.String("sample", "", "write the sample of today's format into this folder")

const sampleTime = 1_800_000_000_000

var sampleLimits = Limits{KeepFor: time.Hour, MaxBytes: 1 << 20}

// batchOf has a span for each name, whose first byte is its trace. Those in capitals were not dropped.
func batchOf(names ...string) *Batch {
	td, b := ptrace.NewTraces(), &Batch{Tenant: otlp.Tenant{ID: 7, Metadata: map[string][]string{"tenant": {"x"}}}}
	spans := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	for i, name := range names {
		span := spans.AppendEmpty()
		span.SetName(name)
		span.SetTraceID(pcommon.TraceID{name[0]})
		b.Owners = append(b.Owners, uint32(i))
		if name[0] >= 'a' {
			b.Dropped = append(b.Dropped, Dropped{ID: span.TraceID(), Part: uint32(i), Spans: 1})
		}
	}
	otlp, _ := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	b.Packed = buffer.Compress(otlp)
	return b
}

// ask returns the names of the spans that come back, and marks them as exported.
func ask(a *Archive, ids string) (names []string) {
	s := new(step)
	for _, id := range []byte(ids) {
		s.lookups = append(s.lookups, lookup{purpose: forRequest, key: evidence.TraceKey{ID: pcommon.TraceID{id}}, why: decide.Outcome{Rule: evidence.ByRequest}})
	}
	finding := &Work{now: sampleTime + 1000, steps: []*step{s}}
	a.Do(finding)
	reading := &Work{now: finding.now, reads: finding.claims}
	a.Do(reading)
	for _, f := range reading.found {
		if otlp, err := buffer.Decompress(f.packed); err == nil {
			if td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(otlp); err == nil && td.SpanCount() > 0 {
				names = append(names, td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).Name()+" of "+f.tenant.Metadata["tenant"][0])
			}
		}
	}
	a.Do(&Work{now: finding.now, exported: finding.claims})
	return names
}

// The sample has a sealed segment, in which b has been exported, and one that a crash left open.
func TestVersion1IsRead(t *testing.T) {
	if *writeSample != "" {
		a := NewArchive(&Directory{Path: *writeSample}, sampleLimits, 0)
		a.Do(&Work{now: sampleTime, steps: []*step{{batch: batchOf("a1", "b1", "c1", "K")}, {batch: batchOf("K", "a2", "L")}}})
		ask(a, "b")
		a.segments.seal()
		a.Do(&Work{now: sampleTime + 1, steps: []*step{{batch: batchOf("a3")}}})
		require.NoError(t, os.Remove(filepath.Join(*writeSample, "lock")))
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	a := NewArchive(&Directory{Path: dir}, sampleLimits, 0)
	defer a.Close()
	assert.Equal(t, []string{"a1 of x", "c1 of x", "a2 of x", "a3 of x"}, ask(a, "abcKL"))
	assert.Zero(t, a.segments.stats.Damaged)
}

func TestDirectoryIsShared(t *testing.T) {
	dir := t.TempDir()
	other, later := filepath.Join(dir, "notes.spans"), filepath.Join(dir, "000001a3185c5000.spans")
	require.NoError(t, os.WriteFile(other, []byte("not ours"), 0o600))
	require.NoError(t, os.WriteFile(later, []byte("TBRS\x02 of a later release"), 0o600))
	first, second := NewArchive(&Directory{Path: dir}, sampleLimits, 0), NewArchive(&Directory{Path: dir}, sampleLimits, 0)
	w := &Work{now: sampleTime}
	first.Do(w)
	require.ErrorContains(t, w.stats.Damage, "later release")
	assert.FileExists(t, later)
	second.Do(w)
	require.ErrorContains(t, w.stats.Failure, "another processor uses")

	require.NoError(t, first.Close())
	defer second.Close()
	w.now += sampleLimits.KeepFor.Milliseconds()
	second.Do(w)
	require.NoError(t, w.stats.Failure)
	assert.NoFileExists(t, later)
	assert.FileExists(t, other)
}

func TestDirectoryThatIsClearedIsUsedAgain(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "recall")
	a := NewArchive(&Directory{Path: dir}, sampleLimits, 0)
	defer a.Close()
	w := new(Work)
	for _, name := range []string{"a1", "b1", "c1"} {
		w = &Work{now: sampleTime, steps: []*step{{batch: batchOf(name)}}}
		a.Do(w)
		if name == "a1" {
			require.NoError(t, os.RemoveAll(dir))
		}
	}
	assert.Equal(t, []string{"c1 of x"}, ask(a, "abc"))
	assert.Equal(t, []int64{1, 1, sampleTime}, []int64{w.stats.Spans, w.stats.Skipped, w.stats.Gap})
}

// The checksums are put right, so that the fuzzer gets past them.
func FuzzRecord(f *testing.F) {
	for _, b := range []*Batch{batchOf("a1", "b1", "c1", "K"), batchOf("K", "a2", "L")} {
		record, err := encode(nil, b, sampleTime)
		require.NoError(f, err)
		f.Add(record)
	}
	f.Add(newTable().encode(1, 2))
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) < frameBytes {
			return
		}
		end := len(data) - crc32.Size
		if filter, _, _, err := decodeIndex(le.AppendUint32(slices.Clone(data[:end]), crc32.Checksum(data[:end], castagnoli))); err == nil {
			from, to := filter.find(le.Uint64(data[end-8:]))
			require.True(t, from <= to && to <= len(filter.fingerprints))
		}
		fr := decodeFrame(data)
		data = slices.Clone(data)
		if fr.bodyAt() > int64(len(data)) {
			return
		}
		le.PutUint32(data[frameBytes-4:], headSum(data[:fr.statesAt()]))
		h, err := decodeHead(data[:fr.bodyAt()])
		if err != nil {
			return
		}
		require.Len(t, h.traces, int(fr.Traces))
		if b, err := decodeBody(data[fr.bodyAt():], crc32.Checksum(data[fr.bodyAt():], castagnoli)); err == nil {
			_, spans := b.cut(0)
			require.LessOrEqual(t, spans, len(b.owners))
		}
	})
}
