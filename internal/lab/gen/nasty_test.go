package gen_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

// features is a set of the hard cases seen. Each is noted only where mishandling it changes the answers.
type features map[string]bool

func (f features) note(name string, seen bool) {
	if seen {
		f[name] = true
	}
}

func (f features) noteDropped(trace []*span) {
	for _, s := range trace {
		for _, tag := range s.tags {
			f.note("dropped despite "+tag, strings.Contains(tag, "error=1") || strings.Contains(tag, "code=500"))
		}
		f.note("marker in the service", s.service == "error=1")
		f.note("marker in the name", strings.Contains(s.name, "&error=1&"))
		f.note("marker in the host", s.host == "http.status_code=500")
		f.note("no tags", s.raw == "")
		f.note("empty tag", strings.Contains(s.raw, "&&"))
	}
}

func (f features) noteKept(trace []*span) {
	var marked []*span
	var inFile [2]int
	for i, s := range trace {
		inFile[s.file]++
		if s.marked {
			marked = append(marked, s)
		}
		for _, o := range trace[:i] {
			f.note("tie out of byte order", o.start == s.start && o.file == s.file && o.text > s.text)
			f.note("duplicate in one file", o.text == s.text && o.file == s.file)
			f.note("duplicate across files", o.text == s.text && o.file != s.file)
		}
		f.note("digit counts differ", len(strconv.FormatInt(s.start, 10)) != len(strconv.FormatInt(trace[0].start, 10)))
	}
	f.note(fmt.Sprintf("id of %d digits", len(trace[0].trace)), true)
	if len(marked) != 1 {
		return
	}
	m := marked[0]
	f.note("status 2000", slices.Contains(m.tags, "http.status_code=2000"))
	f.note("status 200 with error=1", strings.Contains(m.raw, "http.status_code=200&error=1"))
	f.note("repeated key", strings.Contains(m.raw, "http.status_code=200&http.status_code=500"))
	f.note("marker after a pipe", strings.Contains(m.raw, "|b&error=1"))
	f.note("marker first", len(m.tags) > 2 && isMarker(m.tags[0]))
	f.note("marker last", len(m.tags) > 2 && isMarker(m.tags[len(m.tags)-1]))
	f.note(fmt.Sprintf("marker alone in file %d", m.file), inFile[m.file] == 1 && len(trace) > 20)
	if first, last := ends(trace); width(trace) == gen.Window {
		f.note(fmt.Sprintf("widest, marker first, files %d to %d", first.file, last.file), m == first)
		f.note(fmt.Sprintf("widest, marker last, files %d to %d", first.file, last.file), m == last)
	}
}

func TestNastyHoldsEveryHardCase(t *testing.T) {
	t.Parallel()
	set, d := generate(t, gen.Options{Profile: gen.Nasty, Lines: 40_000, Seed: 4, Keep: 0.25})

	keptPrefixes, keptSuffixes := map[string]bool{}, map[string]bool{}
	for id := range set.Answers {
		if len(id) == 16 {
			keptPrefixes[id[:15]], keptSuffixes[id[1:]] = true, true
		}
	}
	seen := features{}
	for id, trace := range d.traces {
		if isKept(trace) {
			seen.noteKept(trace)
			continue
		}
		seen.noteDropped(trace)
		seen.note("dropped id shares a prefix with a kept one", keptPrefixes[id[:len(id)-1]])
		seen.note("dropped id shares a suffix with a kept one", keptSuffixes[id[1:]])
		seen.note("dropped id is a suffix of a kept one", keptSuffixes[id])
	}

	want := []string{
		"dropped despite error=10", "dropped despite xerror=1", "dropped despite note=error=1",
		"dropped despite note=a|error=1", "dropped despite error=1|b",
		"dropped despite xhttp.status_code=500", "dropped despite note=http.status_code=500",
		"marker in the service", "marker in the name", "marker in the host", "no tags", "empty tag",
		"status 2000", "status 200 with error=1", "repeated key", "marker after a pipe", "marker first", "marker last",
		"tie out of byte order", "digit counts differ", "duplicate in one file", "duplicate across files",
		"marker alone in file 0", "marker alone in file 1",
		"id of 1 digits", "id of 7 digits", "id of 8 digits", "id of 12 digits", "id of 15 digits", "id of 16 digits",
		"dropped id shares a prefix with a kept one", "dropped id shares a suffix with a kept one",
		"dropped id is a suffix of a kept one",
	}
	for _, end := range []string{"first", "last"} {
		for _, files := range []string{"0 to 0", "0 to 1", "1 to 0", "1 to 1"} {
			want = append(want, fmt.Sprintf("widest, marker %s, files %s", end, files))
		}
	}
	for _, feature := range want {
		assert.True(t, seen[feature], feature)
	}
}
