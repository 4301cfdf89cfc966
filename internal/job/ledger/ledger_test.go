package ledger_test

import (
	"crypto/md5"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/ledger"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// The window's tests also feed a ledger, with whole jobs in random order.

var tenLines = wire.Clock{Window: 10, Trust: true}

type book struct {
	*ledger.Ledger
	t *testing.T
}

func open(t *testing.T, clock wire.Clock, tolerant bool) book {
	return book{ledger.New(clock, []wire.Stream{{ID: 1, Name: "one"}, {ID: 2, Name: "two"}}, tolerant, job.NewMemoryAccount(1<<20)), t}
}

func (b book) report() (sums map[string]string, counts wire.Report) {
	b.t.Helper()
	text, counts, err := b.Report(1)
	require.NoError(b.t, err)
	require.NoError(b.t, json.Unmarshal(text, &sums))
	return sums, counts
}

func span(trace string, start int, id, parent string) string {
	return fmt.Sprintf("%s|%d|%s|%s|1|s|n|h|", trace, start, id, parent)
}

func sum(lines ...string) string {
	return fmt.Sprintf("%X", md5.Sum([]byte(strings.Join(lines, "\n")+"\n")))
}

func (b book) add(stream uint64, number int64, text string) {
	b.t.Helper()
	require.NoError(b.t, b.Add(stream, false, number, []byte(text)))
	require.NoError(b.t, b.Settle())
}

func (b book) announce(stream uint64, line, through, kept int64) {
	b.t.Helper()
	require.NoError(b.t, b.Announce(wire.Released{Stream: stream, Line: line, Through: through, Kept: kept}))
	require.NoError(b.t, b.Settle())
}

func TestChecksumOrdersByNumberThenBytesAndCountsCopiesOnce(t *testing.T) {
	b := open(t, tenLines, false)
	lines := []string{span("0A", 9, "1", "0"), span("a", 10, "2", "1"), span("a", 10, "3", "1"), span("A", 100, "4", "1")}
	for i, text := range []string{lines[3], lines[2], lines[1], lines[2]} {
		b.add(1, int64(i+1), text)
	}
	b.add(2, 1, lines[0])
	b.announce(1, 4, window.End, 4)
	b.announce(2, 1, window.End, 1)
	sums, counts := b.report()
	require.Equal(t, map[string]string{"0A": sum(lines...)}, sums)
	require.Equal(t, wire.Report{Traces: 1}, counts)
}

func TestEndOvertakesSpans(t *testing.T) {
	b := open(t, tenLines, false)
	b.announce(1, 7, window.End, 2)
	b.announce(2, 0, window.End, 0)
	for range 3 {
		b.add(1, 3, span("a", 1, "1", "0"))
	}
	require.False(t, b.Complete(), "a repeat is not the missing span")
	require.EqualError(t, b.Missing(), "one: some of the 2 spans kept from span lines 1 to 7")
	b.add(1, 7, span("a", 2, "2", "1"))
	require.True(t, b.Complete())
	require.NoError(t, b.Missing())
}

func TestTraceIsHashedOnceEveryStreamIsAWindowPastItsFirstLine(t *testing.T) {
	b := open(t, tenLines, false)
	b.add(1, 5, span("a", 1, "1", "0"))
	b.announce(1, 100, 100, 1)
	b.announce(2, 14, 14, 0)
	require.Zero(t, b.Hashed())
	b.add(2, 15, span("a", 2, "2", "1"))
	b.announce(2, 15, 15, 1)
	require.Equal(t, 1, b.Hashed())
	b.add(1, 5, span("a", 1, "1", "0")) // a late retry is no breach
	require.False(t, b.Complete())
}

func TestBreach(t *testing.T) {
	first, late := span("ab", 20, "1", "0"), span("AB", 9, "2", "1")
	for _, hashed := range []bool{false, true} {
		t.Run(fmt.Sprint("already hashed: ", hashed), func(t *testing.T) {
			strict, tolerant := open(t, tenLines, false), open(t, tenLines, true)
			for _, b := range []book{strict, tolerant} {
				b.add(1, 1, first)
				b.announce(1, 1, window.End, 1)
				if hashed {
					b.announce(2, 11, 11, 0)
				}
			}
			require.ErrorContains(t, strict.Add(2, false, 12, []byte(late)), "trace AB, seen at span line 12 of two, is wider than window::lines (10)")

			tolerant.add(2, 12, late)
			tolerant.announce(2, 12, window.End, 1)
			sums, counts := tolerant.report()
			require.Equal(t, map[string]string{"ab": ledger.Incomplete}, sums)
			require.Equal(t, wire.Report{Traces: 1, Incomplete: 1}, counts)
		})
	}
}

func TestBreachByTimeIgnoresLineNumbers(t *testing.T) {
	b := open(t, wire.Clock{ByTime: true, Window: 1_500_000, Trust: true}, false)
	b.add(1, 1, span("a", 1, "1", "0"))
	b.add(2, 9_000_000, span("a", 1_500_001, "2", "1"))
	require.ErrorContains(t, b.Add(1, false, 2, []byte(span("a", 0, "3", "1"))), "window::span_time (1.5s)")
}

func TestReportCountsBrokenTrees(t *testing.T) {
	b := open(t, tenLines, false)
	for i, text := range []string{span("a", 1, "1", ""), span("b", 1, "1", "0"), span("b", 2, "2", "9"), span("c", 1, "2", "1")} {
		b.add(1, int64(i+1), text)
	}
	b.announce(1, 4, window.End, 4)
	b.announce(2, 0, window.End, 0)
	_, counts := b.report()
	require.Equal(t, wire.Report{Traces: 3, NoRoot: 1, MissingParent: 2}, counts)
}

func TestForeignDataIsRefused(t *testing.T) {
	text := span("a", 1, "1", "0")
	b := open(t, tenLines, false)
	require.ErrorIs(t, b.Add(3, false, 1, []byte(text)), ledger.ErrUnknownStream)
	require.ErrorIs(t, b.Announce(wire.Released{Stream: 3}), ledger.ErrUnknownStream)
	require.ErrorContains(t, b.Add(1, false, 4, []byte("redacted")), "one: span line 4 was changed on its way")

	b.add(1, 1, text)
	b.add(1, 2, text)
	require.NoError(t, b.Announce(wire.Released{Stream: 1, Line: 2, Through: 2, Kept: 1}))
	require.ErrorContains(t, b.Settle(), "2 of span lines 1 to 2 arrived, but 1 were kept")

	b = open(t, tenLines, false)
	b.add(1, 3, text)
	require.NoError(t, b.Announce(wire.Released{Stream: 1, Line: 2, Through: window.End}))
	require.ErrorContains(t, b.Settle(), "one: spans arrived from beyond its last span line, 2")
}

func TestMemoryOfHashedTracesIsUsedAgain(t *testing.T) {
	b, want := open(t, tenLines, false), map[string]string{}
	b.announce(2, 0, window.End, 0)
	for n := int64(1); n <= 2000; n++ { // several times the account
		id := fmt.Sprintf("%X", n*0xabc)
		text := span(id, 1, "1", "0") + strings.Repeat("x", map[bool]int{false: 2000, true: 200_000}[n%500 == 0])
		b.add(1, n, text)
		b.announce(1, n, n, 1)
		want[id] = sum(text)
	}
	b.announce(1, 2000, window.End, 0)
	sums, _ := b.report()
	require.Equal(t, want, sums)
}

func TestLedgerThatOutgrowsItsAccountFails(t *testing.T) {
	for name, c := range map[string]struct {
		clock wire.Clock
		trace func(n int64) string
	}{
		"one long trace":       {wire.Clock{Whole: true, Window: window.End}, func(int64) string { return "a" }},
		"many finished traces": {tenLines, func(n int64) string { return fmt.Sprintf("%x", n) }},
	} {
		b := open(t, c.clock, false)
		b.announce(2, 0, window.End, 0)
		var err error
		for n := int64(1); err == nil; n++ {
			require.Less(t, n, int64(20_000), name)
			require.NoError(t, b.Add(1, false, n, []byte(span(c.trace(n), 1, "1", "0"))))
			require.NoError(t, b.Announce(wire.Released{Stream: 1, Line: n, Through: n, Kept: 1}))
			err = b.Settle()
		}
		require.ErrorContains(t, err, "max_memory_mib (1)", name)
	}
}

func TestSecondReadingTakesThePlaceOfTheFirst(t *testing.T) {
	b := open(t, wire.Clock{Window: 10}, false)
	early, late, vetoed, narrow := span("a", 1, "1", "0"), span("a", 2, "2", "1"), span("b", 1, "1", "0"), span("c", 1, "1", "0")
	for i, text := range []string{early, vetoed, narrow} {
		b.add(1, int64(i+1), text)
	}
	b.add(2, 50, late)
	b.announce(1, 3, window.End, 3)
	b.announce(2, 50, window.End, 1)
	require.Equal(t, []pcommon.TraceID{{15: 0xa}}, b.Wide())
	_, _, err := b.Report(1)
	require.ErrorContains(t, err, "trace a is wider than window::lines (10), and was not read again")

	b.Reread([]pcommon.TraceID{{15: 0xa}, {15: 0xb}})
	require.False(t, b.Complete())
	b.add(1, 2, vetoed) // a late retry of the first reading
	require.NoError(t, errors.Join(b.Add(2, true, 50, []byte(late)), b.Add(1, true, 1, []byte(early))))
	b.announce(1, 3, window.End, 1)
	b.announce(2, 50, window.End, 1)
	sums, _ := b.report()
	require.Equal(t, map[string]string{"a": sum(early, late), "c": sum(narrow)}, sums)
}
