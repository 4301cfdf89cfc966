package source

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/job/source/fetch"
)

func gz(t *testing.T, data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(data)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.Bytes()
}

func zst(t *testing.T, data []byte) []byte {
	w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true))
	require.NoError(t, err)
	return w.EncodeAll(data, nil)
}

// tarred gives every named file the same data. A name that ends in a slash is a directory.
func tarred(t *testing.T, data []byte, names ...string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range names {
		if strings.HasSuffix(name, "/") {
			require.NoError(t, w.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeDir}))
			continue
		}
		require.NoError(t, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(data))}))
		_, err := w.Write(data)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

func TestFormats(t *testing.T) {
	cfg := DefaultConfig()
	cfg.HTTP.Ranges = fetch.RangesConfig{Mode: fetch.RangesAlways, Size: 16 << 10, Parallel: 2}
	o := newOpener(t, cfg)
	for _, want := range [][]byte{text, nil} {
		half := len(want) / 2
		archive := tarred(t, want, "a")
		for name, stored := range map[string][]byte{
			"a.data":     want,
			"a.gz":       gz(t, want),
			"A.GZ":       gz(t, want),
			"joined.gz":  slices.Concat(gz(t, want[:half]), gz(t, want[half:])),
			"a.zst":      zst(t, want),
			"joined.zst": slices.Concat(zst(t, want[:half]), zst(t, want[half:])),
			"a.tar":      archive,
			"padded.tar": slices.Concat(archive, make([]byte, 9000)),
			"a.Tar.Gz":   gz(t, archive),
			"a.tgz":      gz(t, archive),
			"a.tar.zst":  zst(t, archive),
			"macos.tgz":  gz(t, tarred(t, want, "._d", "d/", "d/._a", "d/a", "d/.DS_Store")),
		} {
			t.Run(fmt.Sprint(name, " of ", len(want)), func(t *testing.T) {
				for _, pattern := range []string{writeFile(t, name, stored), serveFile(t, stored, "") + "/" + name + "?as=b.zst"} {
					r := open(t.Context(), t, o, pattern)
					requireReads(t, want, r)
					read, total := r.Progress()
					assert.EqualValues(t, len(stored), read)
					assert.EqualValues(t, len(stored), total)
				}
			})
		}
	}
}

func TestEveryTruncationIsAnError(t *testing.T) {
	data := text[:300]
	archive := tarred(t, data, "a")
	for name, parts := range map[string][][]byte{
		"a.gz":  {gz(t, data), gz(t, data)},
		"a.zst": {zst(t, data), zst(t, data)},
		"a.tar": {archive},
		"a.tgz": {gz(t, archive)},
	} {
		whole := slices.Concat(parts...)
		for size := range len(whole) {
			if size == len(parts[0]) {
				continue // a whole file in its own right
			}
			r := &Reader{ctx: t.Context()}
			r.stored.body = io.NopCloser(bytes.NewReader(whole[:size]))
			err := r.unpack("", formatOf(name), 0)
			if err == nil {
				_, err = io.Copy(io.Discard, r)
			}
			require.Error(t, err, "%s cut to %d of %d bytes", name, size, len(whole))
			requireFailure(t, err, "truncated")
			require.NoError(t, r.Close())
		}
	}
}

func TestDamagedOrUnsuitableFiles(t *testing.T) {
	flip := func(data []byte, fromEnd int) []byte {
		data[len(data)-fromEnd] ^= 1
		return data
	}
	one := tarred(t, text, "a")
	// A frame header that asks for a window of 1 GiB, and an empty last block.
	hugeWindow := slices.Concat(magic[codecZstd], []byte{0, 20 << 3, 1, 0, 0})
	for name, tc := range map[string]struct {
		stored []byte
		want   string
	}{
		"empty.gz":     {nil, "the gzip data is truncated"},
		"plain.gz":     {text, "not valid gzip data"},
		"plain.zst":    {text, "not valid zstd data"},
		"plain.tar":    {text, "not a valid tar archive"},
		"checksum.gz":  {flip(gz(t, text), 6), "checksum"},
		"checksum.tgz": {flip(gz(t, slices.Concat(one, make([]byte, 1<<20))), 6), "checksum"},
		"checksum.zst": {flip(zst(t, text), 1), "CRC"},
		"trailing.gz":  {slices.Concat(gz(t, text), text), "not valid gzip data"},
		"window.zst":   {hugeWindow, "window of over 128 MiB"},
		"none.tar":     {tarred(t, text, "d/", "d/._a"), "no data file"},
		"several.tgz":  {gz(t, tarred(t, text, "a", "._b", "b", "d/c")), `several data files ("a", "b", "d/c")`},
		"many.tar":     {tarred(t, nil, strings.Split("abcdefghijkl", "")...), `"j", ...)`},
		"joined.tar":   {slices.Concat(one, one), "more data after the end"},
	} {
		t.Run(name, func(t *testing.T) {
			requireFailure(t, copySource(t, io.Discard, DefaultConfig(), writeFile(t, name, tc.stored)), tc.want)
		})
	}
}

type byteCount int

func (c *byteCount) Write(p []byte) (int, error) {
	*c += byteCount(len(p))
	return len(p), nil
}

func TestCompressionBomb(t *testing.T) {
	zeros := make([]byte, 1<<20)
	var litter bytes.Buffer
	require.NoError(t, tar.NewWriter(&litter).WriteHeader(&tar.Header{Name: "._a", Size: 1 << 30}))
	gzipBomb := bytes.Repeat(gz(t, zeros), 1024)
	for name, stored := range map[string][]byte{
		"a.gz":        gzipBomb,
		"a.zst":       bytes.Repeat(zst(t, zeros), 1024),
		"skipped.tgz": slices.Concat(gz(t, litter.Bytes()), gzipBomb),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var out byteCount
			requireFailure(t, copySource(t, &out, DefaultConfig(), writeFile(t, name, stored)), "max_expansion")
			assert.LessOrEqual(t, int(out), expansionGrace)
		})
	}
	for _, limit := range []int{0, 1 << 20} {
		cfg := DefaultConfig()
		cfg.MaxExpansion = limit
		var out byteCount
		require.NoError(t, copySource(t, &out, cfg, writeFile(t, "a.zst", bytes.Repeat(zst(t, zeros), 33))))
		assert.EqualValues(t, 33<<20, out)
	}
}

func TestContentEncodingIsUndoneOnce(t *testing.T) {
	o := newOpener(t, DefaultConfig())
	for _, tc := range []struct {
		name, coding string
		sent         []byte
	}{
		{"a.data", "identity", text},
		{"a.data", "gzip", gz(t, text)},
		{"a.data", "zstd", zst(t, text)},
		{"described.gz", "X-Gzip", gz(t, text)},
		{"described.tgz", "gzip", gz(t, tarred(t, text, "a"))},
		{"wrapped.gz", "gzip", gz(t, gz(t, text))},
		{"wrapped.zst", "gzip", gz(t, zst(t, text))},
	} {
		t.Run(tc.name+" as "+tc.coding, func(t *testing.T) {
			requireReads(t, text, open(t.Context(), t, o, serveFile(t, tc.sent, tc.coding)+"/"+tc.name))
		})
	}
	requireFailure(t, copySource(t, io.Discard, DefaultConfig(), serveFile(t, text, "br")), `Content-Encoding "br"`)
}

func TestEncodedBodyBreaks(t *testing.T) {
	sent := gz(t, text)
	var requests atomic.Int32
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		w.Header().Set("Content-Encoding", "gzip")
		switch {
		case requests.Add(1)%2 == 1:
			w.Header().Set("Content-Length", strconv.Itoa(len(sent)))
			_, _ = w.Write(sent[:5000])
		case r.URL.Path == "/deleted":
			http.NotFound(w, r)
		default:
			assert.Contains(t, r.Header.Get("Range"), "bytes=5000-")
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(sent))
		}
	}))
	defer s.Close()
	requireReads(t, text, open(t.Context(), t, newOpener(t, DefaultConfig()), s.URL))
	require.EqualError(t, copySource(t, io.Discard, DefaultConfig(), s.URL+"/deleted"), "at byte 5000: HTTP 404 Not Found")
}

func TestSmallPackedFileTakesNoMoreThanItsText(t *testing.T) {
	o := newOpener(t, DefaultConfig())
	const decompressor = gzipBytes + 4<<10
	for _, size := range []int{0, 1000, decompressor - 1, decompressor, decompressor + 1, 5 * decompressor} {
		want := bytes.Repeat([]byte("seven.."), size)[:size]
		r := open(t.Context(), t, o, writeFile(t, "a.gz", gz(t, want)))
		if size < decompressor {
			assert.Equal(t, size, r.Bytes())
		} else {
			assert.GreaterOrEqual(t, r.Bytes(), decompressor)
		}
		requireReads(t, want, r)
	}
}
