//go:build unix

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

const skipMalformed = "receivers::tracefile::on_error: skip"

// Each bad line belongs to a trace that is not kept, and lies beyond the first block.
func TestMalformedLineFailsTheJobOrIsCounted(t *testing.T) {
	computes(t)
	kept, good := root("a", 1, failed), root("b", 2, fine)
	for cause, bad := range map[string]string{
		"only 6 of the 9 fields":                   "b|1590000000000002|3|0|10|sho\n",
		`trace id "xyz" is not`:                    root("xyz", 2, fine),
		"is not 1 to 32 hex digits":                root(strings.Repeat("1", 33), 2, fine),
		`start time "2020-05-20T18:40:00Z" is not`: "b|2020-05-20T18:40:00Z|3|0|10|shop|pay|10.0.0.1|\n",
		`the separator seems to be "\t"`:           strings.ReplaceAll(good, "|", "\t"),
		`the separator seems to be ","`:            strings.ReplaceAll(good, "|", ","),
	} {
		t.Run(cause, func(t *testing.T) {
			d := written(t, gen.Answers{"a": checksum(kept)}, good, header+"\n"+filler(10_000)+bad+kept+bad)
			requireFailure(t, runFiles(t, d.files), d.files[1]+": line 10003: ", cause)

			exit := runFiles(t, d.files, skipMalformed)
			requireReport(t, exit, d.want)
			require.Contains(t, exit.Stderr, "line 10003: ")
			require.Contains(t, exit.Stderr, "2 malformed lines skipped")
		})
	}
}

func TestFileInAnotherFormatFailsEvenWhenSkipping(t *testing.T) {
	computes(t)
	text := root("a", 1, failed) + root("a", 2, fine)
	for cause, saved := range map[string]string{
		"UTF-16":                        "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00",
		"bare CR":                       strings.ReplaceAll(text, "\n", "\r"),
		`the separator seems to be ";"`: strings.ReplaceAll(text, "|", ";"),
	} {
		t.Run(cause, func(t *testing.T) {
			d := written(t, nil, text, saved)
			requireFailure(t, runFiles(t, d.files), d.files[1], "line 1: ", cause)
			requireFailure(t, runFiles(t, d.files, skipMalformed), d.files[1], "line 1: ", cause)
		})
	}
}

func TestCauseIsTheFirstLineAndEndsTheLast(t *testing.T) {
	computes(t)
	d := written(t, nil, root("a", 1, failed)+root("a", 2, fine)+root("a", 3, fine))
	exit := runFiles(t, d.files, "processors::tailbatch::window::lines: 1", trustWindow)
	requireFailure(t, exit)
	require.Regexp(t, `^tailbatch: job failed: trace a, .*\n.*job failed: trace a, .*\n$`, exit.Stderr)
}

func TestMalformedLineStopsEveryMember(t *testing.T) {
	computes(t)
	d := written(t, gen.Answers{}, root("a", 1, failed), filler(2)+"oops\n")
	lose(t, contestOn(t, d), "/trace2.data: line 3: ", "oops")
}
