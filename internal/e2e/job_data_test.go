//go:build unix

package e2e

import (
	"context"
	"crypto/md5"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

// data is a job's input, and its exact report.
type data struct {
	files []string
	want  gen.Answers
}

func (d data) dir() string { return filepath.Dir(d.files[0]) }

// Sets that tests share, and must not change. All but small are wider than two windows.
var (
	small   = generated(gen.Options{Lines: 3000, Keep: 0.1})
	plain   = generated(gen.Options{Lines: 45_000, Keep: gen.ContestKeep})
	bigTags = generated(gen.Options{Lines: 45_000, Keep: gen.ContestKeep, Profile: gen.BigTags})
	nasty   = generated(gen.Options{Lines: 60_000, Keep: 0.05, Profile: gen.Nasty})
	allKept = generated(gen.Options{Lines: 45_000, Keep: 1})
	byHost  = generated(gen.Options{Lines: 60_000, Keep: 0.05, Hosts: 50})
)

func generated(options gen.Options) func(*testing.T) data {
	once := sync.OnceValues(func() (gen.Set, error) {
		dir, err := os.MkdirTemp(scratch, "set")
		if err != nil {
			return gen.Set{}, err
		}
		return gen.Generate(context.Background(), dir, options)
	})
	return func(t *testing.T) data {
		t.Helper()
		set, err := once()
		require.NoError(t, err)
		require.NotEmpty(t, set.Answers)
		return data{set.Files, set.Answers}
	}
}

// written stores texts under the contest's file names.
func written(t *testing.T, want gen.Answers, texts ...string) data {
	t.Helper()
	d, dir := data{want: want}, t.TempDir()
	for i, text := range texts {
		d.files = append(d.files, writeFile(t, dir, fmt.Sprintf("trace%d.data", i+1), text))
	}
	return d
}

const (
	header = "traceId|startTime|spanId|parentSpanId|duration|serviceName|spanName|host|tags\n"
	epoch  = 1_590_000_000_000_000
	fine   = "http.status_code=200"
	failed = "error=1"
)

// root returns the line of a root span that starts so many microseconds after epoch.
func root(trace string, start int, tags string) string {
	return fmt.Sprintf("%s|%d|%x|0|10|shop|pay|10.0.0.1|%s\n", trace, epoch+start, start+1, tags)
}

// filler returns n lines of traces that are not kept.
func filler(n int) string {
	var text strings.Builder
	for i := range n {
		text.WriteString(root(fmt.Sprintf("f111e4%x", i), i, fine))
	}
	return text.String()
}

// checksum hashes lines that are in order already.
func checksum(lines ...string) string {
	return fmt.Sprintf("%X", md5.Sum([]byte(strings.Join(lines, ""))))
}
