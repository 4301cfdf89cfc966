package gen_test

import (
	"crypto/md5"
	"fmt"
	"os"
	"slices"
	"sort"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

// span is a line as the contest's statement describes it.
type span struct {
	file, number             int
	text                     string
	trace, id, parent        string
	start                    int64
	service, name, host, raw string
	tags                     []string
	marked                   bool
}

// data is a whole set in memory.
type data struct {
	files  [][]*span
	traces map[string][]*span
}

func load(t *testing.T, paths []string) data {
	t.Helper()
	d := data{files: make([][]*span, len(paths)), traces: map[string][]*span{}}
	for file, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		for line := range strings.Lines(string(content)) {
			text, ended := strings.CutSuffix(line, "\n")
			f := strings.SplitN(text, "|", 9)
			if !ended || len(f) != 9 {
				t.Fatalf("malformed line %q", line)
			}
			start, err := strconv.ParseInt(f[1], 10, 64)
			require.NoError(t, err)
			s := &span{
				file: file, number: len(d.files[file]), text: text,
				trace: f[0], start: start, id: f[2], parent: f[3],
				service: f[5], name: f[6], host: f[7], raw: f[8], tags: strings.Split(f[8], "&"),
			}
			s.marked = slices.ContainsFunc(s.tags, isMarker)
			d.files[file] = append(d.files[file], s)
			d.traces[s.trace] = append(d.traces[s.trace], s)
		}
	}
	return d
}

func isMarker(tag string) bool {
	status, isStatus := strings.CutPrefix(tag, "http.status_code=")
	return tag == "error=1" || isStatus && status != "200"
}

func isKept(trace []*span) bool {
	return slices.ContainsFunc(trace, func(s *span) bool { return s.marked })
}

// solve applies the contest's rules in the plainest way.
func (d data) solve() gen.Answers {
	answers := gen.Answers{}
	for id, trace := range d.traces {
		if !isKept(trace) {
			continue
		}
		sorted := slices.Clone(trace)
		sort.Slice(sorted, func(i, j int) bool { return sorted[i].text < sorted[j].text })
		sort.SliceStable(sorted, func(i, j int) bool { return sorted[i].start < sorted[j].start })
		var lines []string
		for _, s := range sorted {
			lines = append(lines, s.text+"\n")
		}
		answers[id] = fmt.Sprintf("%X", md5.Sum([]byte(strings.Join(slices.Compact(lines), ""))))
	}
	return answers
}

// ends returns the spans of a trace with the least and the greatest line number.
func ends(trace []*span) (first, last *span) {
	byNumber := func(a, b *span) int { return a.number - b.number }
	return slices.MinFunc(trace, byNumber), slices.MaxFunc(trace, byNumber)
}

func width(trace []*span) int {
	first, last := ends(trace)
	return last.number - first.number
}
