//go:build unix

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

func TestWaysOfSavingGiveTheSameAnswer(t *testing.T) {
	computes(t)
	const mark = "\ufeff"
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	// The first and the last line are kept, since that is where most of these differ.
	first, last := root("a", 1, "note=déjà vu 日本語"), root("a", 2, "name=Zoë&"+failed)
	clean := small(t)
	want := gen.Answers{"a": checksum(first, last)}
	for id, sum := range clean.want {
		want[id] = sum
	}
	texts := []string{first + readFile(t, clean.files[0]), readFile(t, clean.files[1]) + last}

	for name, save := range map[string]func(string) string{
		"clean":            func(s string) string { return s },
		"CRLF":             crlf,
		"byte-order mark":  func(s string) string { return mark + s },
		"no final newline": func(s string) string { return strings.TrimSuffix(s, "\n") },
		"blank lines":      func(s string) string { return "\n" + strings.ReplaceAll(s, "\n", "\n\n \t\n") },
		"header":           func(s string) string { return header + s },
		"all at once":      func(s string) string { return mark + strings.TrimSuffix(crlf(header+"\n"+s), "\r\n") },
	} {
		t.Run(name, func(t *testing.T) {
			exit := runFiles(t, written(t, want, save(texts[0]), save(texts[1])).files)
			requireReport(t, exit, want)
			require.Contains(t, exit.Stderr, "6,002 spans")
		})
	}
}

func TestBytesThatAreNotUTF8AreHashedAsTheyAre(t *testing.T) {
	computes(t)
	first, last := root("a", 1, "name=Zo\xeb"), root("a", 2, "x=\x00\xff&"+failed)
	solveBothWays(t, written(t, gen.Answers{"a": checksum(first, last)}, first, last))
}

func TestSpellingsOfOneIDAreOneTrace(t *testing.T) {
	computes(t)
	const low = "0123456789abcdef"
	a1, a2, a3 := root("00AB", 1, fine), root("ab", 2, failed), root(strings.Repeat("0", 30)+"aB", 3, fine)
	tie1, tie2 := root("C", 4, fine), root("c", 4, failed)
	wide, zero := root("1"+strings.Repeat("0", 15)+low, 5, failed), root("0", 6, failed)
	others := root(low, 7, fine) + root("2"+strings.Repeat("0", 15)+low, 8, fine) + root("ab0", 9, fine)
	want := gen.Answers{"00AB": checksum(a1, a2, a3), "C": checksum(tie1, tie2), wide[:32]: checksum(wide), "0": checksum(zero)}
	solveBothWays(t, written(t, want, a2+tie2+wide+others, a3+a1+tie1+zero))
}

func gzipped(t *testing.T, text string) string {
	t.Helper()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.String()
}

func zstded(t *testing.T, text string) string {
	t.Helper()
	w, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(t, err)
	defer w.Close()
	return string(w.EncodeAll([]byte(text), nil))
}

// tarred names its members a.data, b.data and so on.
func tarred(t *testing.T, texts ...string) string {
	t.Helper()
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for i, text := range texts {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: string(rune('a'+i)) + ".data", Mode: 0o644, Size: int64(len(text))}))
		_, err := io.WriteString(w, text)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return packed.String()
}

func TestCompressedSources(t *testing.T) {
	computes(t)
	d, dir := small(t), t.TempDir()
	text, server := readFile(t, d.files[0]), serve(t, 0, testbed.FileServer(dir))
	for name, packed := range map[string]string{
		"trace1.data.gz":     gzipped(t, text),
		"trace1.data.zst":    zstded(t, text),
		"trace1_data.tar.gz": gzipped(t, tarred(t, text)),
	} {
		t.Run(name, func(t *testing.T) {
			requireReport(t, runFiles(t, []string{writeFile(t, dir, name, packed), d.files[1]}), d.want)
			requireReport(t, runFiles(t, []string{server.URL(name), d.files[1]}), d.want)
			cut := writeFile(t, dir, "cut-"+name, packed[:len(packed)-3])
			requireFailure(t, runFiles(t, []string{cut}), cut, "truncated")
		})
	}
	t.Run("several members", func(t *testing.T) {
		path := writeFile(t, dir, "both.tar.gz", gzipped(t, tarred(t, text, filler(1))))
		requireFailure(t, runFiles(t, []string{path}), path, `several data files ("a.data", "b.data")`)
	})
	t.Run("no extension", func(t *testing.T) {
		path := writeFile(t, dir, "packed.data", gzipped(t, text))
		requireFailure(t, runFiles(t, []string{path}), path, "the data is compressed")
	})
}

func TestStandardInput(t *testing.T) {
	computes(t)
	d := small(t)
	spec, text := filesSpec([]string{"-", d.files[1]}), readFile(t, d.files[0])
	read, write := pipe(t)
	spec.Stdin = read
	process := start(t, spec)
	read.Close()
	_, err := write.WriteString(text)
	require.NoError(t, err)
	write.Close()
	requireReport(t, wait(t, process), d.want)
}

func TestNamesOfSources(t *testing.T) {
	computes(t)
	first, last := root("a", 1, fine), root("a", 2, failed)
	dir := filepath.Join(t.TempDir(), "my traces")
	one, two := writeFile(t, dir, "día 1 ${x}: #1.data", first), writeFile(t, dir, "b, c.data", last)
	writeFile(t, dir, "notes.txt", "not spans")
	for name, list := range map[string]string{
		"quoted comma":      one + `,"` + two + `"`,
		"space after comma": `"` + two + `", ` + one,
		"one per line":      one + "\n" + `"` + two + `"` + "\n",
		"glob":              filepath.Join(dir, "*.data"),
	} {
		t.Run(name, func(t *testing.T) {
			requireReport(t, runFiles(t, []string{list}), gen.Answers{"a": checksum(first, last)})
		})
	}
	for cause, sources := range map[string][]string{
		"set TRACE_FILES":                   {},
		"*.log: no file matches":            {one, filepath.Join(dir, "*.log")},
		"absent.data: no such file":         {one, filepath.Join(dir, "absent.data")},
		"my traces: is a directory":         {dir},
		"día 1 ${x}: #1.data: listed twice": {one, filepath.Join(dir, "*.data")},
	} {
		t.Run("refused", func(t *testing.T) { requireFailure(t, runFiles(t, sources), cause) })
	}
}

func TestPaddingNeverChangesWhatIsKept(t *testing.T) {
	computes(t)
	pad := strings.NewReplacer("\n", " \t \r\n").Replace
	clean := nasty(t)
	requireReport(t, runFiles(t, written(t, nil, pad(readFile(t, clean.files[0])), pad(readFile(t, clean.files[1]))).files), clean.want)

	first, last := root("a", 1, "tier=gold\t"), root("a", 2, failed+" ")
	d := written(t, gen.Answers{"a": checksum(first, last)}, first+root("b", 3, fine+" "), last)
	win(t, contestOn(t, d))
	requireReport(t, runFiles(t, d.files, "receivers::tracefile::padding: keep", policies(isGold)), d.want)
	requireReport(t, runFiles(t, d.files, policies(isGold)), gen.Answers{"a": checksum(root("a", 1, "tier=gold"), root("a", 2, failed))})
}

func TestTenThousandFilesUnderTheUsualLimitOnOpenFiles(t *testing.T) {
	computes(t)
	const hosts, perHost, perTrace = 10_000, 4, 10
	dir, want, texts := t.TempDir(), gen.Answers{}, make([]string, hosts)
	for trace := range hosts * perHost / perTrace {
		id, lines := fmt.Sprintf("%x", trace+1), make([]string, perTrace)
		for i := range lines {
			n, tags := trace*perTrace+i, fine+"&pad="+strings.Repeat("x", 1500) // more than a block for each host
			if trace%50 == 0 && i == 7 {
				tags = failed
			}
			lines[i] = root(id, n*100, tags)
			texts[n%hosts] += lines[i]
		}
		if trace%50 == 0 {
			want[id] = checksum(lines...)
		}
	}
	for host, text := range texts {
		if name := fmt.Sprint("host", host); host%10 == 0 {
			writeFile(t, dir, name+".gz", gzipped(t, text))
		} else {
			writeFile(t, dir, name, text)
		}
	}
	for _, window := range []string{"processors::tailbatch::window::span_time: 100ms", readTwice} {
		spec := filesSpec([]string{filepath.Join(dir, "*")}, window)
		spec.Path, spec.Args = "/bin/sh", append([]string{"-c", `ulimit -n 256 && exec "$@"`, "sh", collector(t)}, spec.Args...)
		requireReport(t, wait(t, start(t, spec)), want)
	}
}
