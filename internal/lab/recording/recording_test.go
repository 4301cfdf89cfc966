package recording_test

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"golang.org/x/text/encoding/unicode"

	"github.com/tailbatch/tailbatch/internal/lab/recording"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var (
	request = replay.Generate(1)[0]
	proto   = must(new(ptrace.ProtoMarshaler).MarshalTraces(request))
	text    = must(new(ptrace.JSONMarshaler).MarshalTraces(request))
	lines   = fmt.Appendf(nil, "%s\n%s\n", text, text)
)

func framed(message []byte) []byte {
	return bytes.Repeat(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...), 2)
}

func zstdOf(data []byte) []byte { return must(zstd.NewWriter(nil)).EncodeAll(data, nil) }

func gzipOf(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(w.Write(data))
	must(0, w.Close())
	return out.Bytes()
}

func tarOf(members ...[]byte) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for i, data := range members {
		must(0, w.WriteHeader(&tar.Header{Name: fmt.Sprint("m", i), Size: int64(len(data))}))
		must(w.Write(data))
	}
	must(0, w.Close())
	return out.Bytes()
}

// twice has the request twice, in each form.
func twice() map[string][]byte {
	var indented bytes.Buffer
	must(0, json.Indent(&indented, text, "", "  "))
	return map[string][]byte{
		"JSON lines":        lines,
		"a BOM and CRLF":    fmt.Appendf(nil, "\ufeff%s\r\n\r\n%s", text, text),
		"a blank line":      append([]byte("\n"), lines...),
		"UTF-16":            must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(lines)),
		"indented":          bytes.Repeat(indented.Bytes(), 2),
		"with other kinds":  slices.Concat([]byte(`{"resourceMetrics":[{}]}`+"\n{}\n"), lines, []byte(`{"resourceLogs":[]}`)),
		"protobuf":          framed(proto),
		"zstd in protobuf":  framed(zstdOf(proto)),
		"zstd in JSON":      framed(zstdOf(text)),
		"protobuf in zstd":  zstdOf(framed(proto)),
		"JSON in two gzips": slices.Concat(gzipOf(text), gzipOf(text)),
		"a tar in a gzip":   gzipOf(tarOf(proto, gzipOf(text), nil)),
	}
}

func load(t *testing.T, data []byte) ([]ptrace.Traces, error) {
	path := filepath.Join(t.TempDir(), "traces.dat")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return recording.Load(path)
}

func TestEachFormGivesTheSameRequests(t *testing.T) {
	for name, data := range twice() {
		loaded, err := load(t, data)
		require.NoError(t, err, name)
		require.Len(t, loaded, 2, name)
		for _, td := range loaded {
			assert.Equal(t, proto, must(new(ptrace.ProtoMarshaler).MarshalTraces(td)), name)
		}
	}
}

func TestABareRequestOfAnyLengthIsNotTakenForJSON(t *testing.T) {
	for size := range 200 {
		td := ptrace.NewTraces()
		td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty().SetName(strings.Repeat("x", size))
		loaded, err := load(t, must(new(ptrace.ProtoMarshaler).MarshalTraces(td)))
		require.NoError(t, err, size)
		require.Len(t, loaded, 1, size)
	}
}

func TestAFileThatIsCutShortIsNamedWithThePlace(t *testing.T) {
	for name, data := range twice() {
		for _, size := range []int{len(data) / 4, len(data) * 3 / 4} {
			_, err := load(t, data[:size])
			require.Error(t, err, name)
			assert.Regexp(t, `traces\.dat: .*(at byte|at line|member).*cut short`, err.Error(), name)
		}
	}
}

func TestWhatIsNotOTLPIsNamedWithThePlace(t *testing.T) {
	for want, data := range map[string][]byte{
		"at byte 0: it is not OTLP":                          []byte("traceId|startTime|spanId\n"),
		"at line 3: it is JSON, but not OTLP":                append(slices.Clip(lines), `{"data": [{"traceID": "1"}]}`...),
		"at line 3: it is not JSON":                          append(slices.Clip(lines), "\x00\x00\x00"...),
		"at line 4: it is not OTLP traces":                   append(slices.Clip(lines), "\n"+`{"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "hunter2"}]}]}]}`...),
		"at line 2: it is cut short":                         lines[:len(lines)-9],
		fmt.Sprintf("at byte %d: it is cut", 4+len(proto)):   framed(proto)[:len(proto)+9],
		fmt.Sprintf("at byte %d: a request", 8+2*len(proto)): append(framed(proto), "\x7f\x00\x00\x00"...),
		"at byte 0: it is cut short, or":                     proto[:99],
		"at byte 5: it is cut short":                         []byte("TBRS\x01abc"),
		"a later release":                                    []byte("TBRS\x02abc"),
		"at byte 0: a later release":                         []byte("TBJ\x02abc"),
		"at byte 4: its bytes are damaged":                   []byte("TBJ\x01" + strings.Repeat("x", 50)),
		"packed over 4 times":                                gzipOf(gzipOf(gzipOf(gzipOf(gzipOf(text))))),
		`member "m1": at byte 0, unpacked: it is not OTLP`:   tarOf(proto, []byte("hello")),
	} {
		_, err := load(t, data)
		require.ErrorContains(t, err, want)
		assert.Contains(t, err.Error(), "traces.dat: ")
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

// writeJournal returns the path of an open segment, which has the request once for each tenant.
func writeJournal(t *testing.T, dir string, tenants ...string) string {
	j := must(journal.Open(must(journal.OpenDirectory(dir)), journal.Options{Limits: journal.Limits{MaxBytes: 1 << 20}, Clock: time.Now}))
	for _, tenant := range tenants {
		must(j.Appender.Append([]journal.Record{{Metadata: map[string][]string{"tenant": {tenant}}, Spans: request.SpanCount(), Packed: otlp.Compress(proto)}}, nil))
	}
	must(j.Owed.Put(1, journal.Record{Spans: request.SpanCount(), Packed: otlp.Compress(proto)}))
	require.NoError(t, errors.Join(j.Save(time.Minute), j.Close(time.Minute)))
	return must(filepath.Glob(filepath.Join(dir, "*.open")))[0]
}

func tenantsIn(t *testing.T, files []recording.File) (tenants []uint64) {
	for _, file := range files {
		for r, err := range file.Requests(func(int) {}) {
			require.NoError(t, err)
			assert.Equal(t, request.SpanCount(), r.SpanCount())
			tenants = append(tenants, r.Tenant)
		}
	}
	return tenants
}

func TestAJournalIsReadWhileItsNodeRuns(t *testing.T) {
	parent := t.TempDir()
	segment := writeJournal(t, filepath.Join(parent, "journal-tailbatch"), "x", "y", "x")
	files := must(recording.Files(parent))
	require.Equal(t, []recording.File{{Path: segment, Name: segment}}, files)
	require.Equal(t, files, must(recording.Files(filepath.Dir(segment))))
	tenants := tenantsIn(t, files)
	require.Len(t, tenants, 3)
	assert.Equal(t, tenants[0], tenants[2])
	assert.NotEqual(t, tenants[0], tenants[1])

	whole := must(os.ReadFile(segment))
	packed := gzipOf(whole)
	_, err := load(t, packed[:len(packed)/2])
	require.ErrorContains(t, err, "cut short", "a copy that is cut short is no torn tail")
	require.NoError(t, os.Truncate(segment, int64(len(whole)-10)))
	assert.Equal(t, tenants[:2], tenantsIn(t, files), "a torn tail")

	settled := strings.TrimSuffix(segment, ".open") + "-1-2.spans"
	require.NoError(t, os.Rename(segment, settled))
	assert.Equal(t, tenants[:2], tenantsIn(t, files), "settled since it was listed")
	require.NoError(t, os.Remove(settled))
	assert.Empty(t, tenantsIn(t, files), "expired since it was listed")
}

func TestRecallsSegmentOfTheLastReleaseIsStillRead(t *testing.T) {
	const dir = "../../live/journal/migrate/testdata/recall-v1"
	assert.NotEmpty(t, must(recording.Load(dir)))
	whole := must(os.ReadFile(dir + "/000001a3185c5000.spans"))
	_, err := load(t, append(whole, "abc"...))
	assert.ErrorContains(t, err, fmt.Sprintf("at byte %d: it is cut short", len(whole)))
}

type endless byte

func (b endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(b)}, len(p))), nil
}

func TestAnEndlessRequestIsRefused(t *testing.T) {
	err := recording.Read(io.MultiReader(strings.NewReader("\n\x01"), endless('x')), func(recording.Request) bool { return true })
	assert.ErrorContains(t, err, "over 64 MiB")
}

func FuzzRead(f *testing.F) {
	for _, text := range downloads() {
		f.Add([]byte(text))
	}
	for _, data := range twice() {
		f.Add(data)
	}
	f.Add([]byte("TBRS\x01" + strings.Repeat("\x01\x00\x00\x00", 20)))
	f.Add([]byte("TBJ\x01" + strings.Repeat("\x01\x00\x00\x00", 20)))
	f.Fuzz(func(t *testing.T, data []byte) {
		err := recording.Read(bytes.NewReader(data), func(r recording.Request) bool { return assert.Positive(t, r.SpanCount()) })
		if err != nil {
			assert.Regexp(t, "at byte|at line|member|packed over|its records", err.Error())
		}
	})
}
