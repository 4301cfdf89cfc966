package whatif

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// shownServices is how many are printed. JSON has them all.
const shownServices = 20

var count = humanize.Comma

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func share(part, whole int64) float64 { return 100 * float64(part) / float64(max(whole, 1)) }

// printable keeps a name from moving the cursor, or breaking a table.
func printable(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return cmp.Or(name, "(links)")
}

func (a Amount) String() string {
	return fmt.Sprintf("%s %s, %s %s, %s", count(a.Traces), english.PluralWord(int(a.Traces), "trace", ""), count(a.Spans), english.PluralWord(int(a.Spans), "span", ""), size(a.Bytes))
}

// Print writes the result for a person to read.
func (r *Result) Print(to io.Writer) error {
	w := tabwriter.NewWriter(to, 0, 0, 3, ' ', 0)
	fmt.Fprintf(w, "Read %s: %v, over %v.\n", english.Plural(r.Files, "file", ""), r.Received, r.Length.Duration().Round(time.Second/10))
	printNotes(w, r.Notes)
	r.Config.print(w, r)
	if r.Against != nil {
		r.Against.print(w, r)
		fmt.Fprintf(w, "\nThe change from %s to %s:\n", r.Against.Source, r.Config.Source)
		r.Adds.print(w, "adds")
		r.Removes.print(w, "removes")
		if before := r.Against.Kept.Bytes; before > 0 {
			fmt.Fprintf(w, "  Bytes kept change by %+.1f%%.\n", share(r.Config.Kept.Bytes-before, before))
		}
	}
	return w.Flush()
}

func printNotes(w io.Writer, notes []string) {
	for _, note := range notes {
		fmt.Fprintln(w, "  Note:", printable(note))
	}
}

func (o *Outcome) print(w io.Writer, r *Result) {
	fmt.Fprintf(w, "\n%s (%s) keeps %v: %.2f%% of the bytes.\n", o.Source, o.Processor, o.Kept, share(o.Kept.Bytes, r.Received.Bytes))
	fmt.Fprintf(w, "  Kept spans a second: %.1f steady, and %s at the peak.\n", o.Rate.Steady, count(o.Rate.Peak))
	fmt.Fprintln(w, "\n  policy\ttraces\tspans\tbytes\tspans only it keeps\tbytes only it keeps")
	for _, p := range o.Policies {
		if p.Vetoes != nil {
			fmt.Fprintf(w, "  %s\t%s vetoed\t-\t-\t-\t-\n", printable(p.Name), count(*p.Vetoes))
		} else {
			fmt.Fprintf(w, "  %s\t%s\t%s\t%s\t%s\t%s\n", printable(p.Name), count(p.Kept.Traces), count(p.Kept.Spans), size(p.Kept.Bytes), count(p.Only.Spans), size(p.Only.Bytes))
		}
	}
	fmt.Fprintln(w, "\n  service\tspans received\tbytes received\ttraces kept\tspans kept\tbytes kept")
	for _, s := range o.Services[:min(len(o.Services), shownServices)] {
		fmt.Fprintf(w, "  %s\t%s\t%s\t%s\t%s\t%s\n", printable(s.Name), count(s.Received.Spans), size(s.Received.Bytes), count(s.Kept.Traces), count(s.Kept.Spans), size(s.Kept.Bytes))
	}
	if more := len(o.Services) - shownServices; more > 0 {
		fmt.Fprintf(w, "  and %d more, which --json has\n", more)
	}
	fmt.Fprintf(w, "\n  One node holds at most %s of its max_memory_mib.\n", size(o.Memory))
	if f := o.Fleet; f != nil {
		fmt.Fprintf(w, "  %d nodes hold at most %s each, keep %s spans, and exchange %s: %.1f bytes a span.\n",
			f.Nodes, size(f.Memory), count(f.KeptSpans), size(f.ExchangeBytes), float64(f.ExchangeBytes)/float64(r.Received.Spans))
	}
	printNotes(w, o.Notes)
}

func (d *Difference) print(w io.Writer, verb string) {
	fmt.Fprintf(w, "  It %s %v.\n", verb, d.Amount)
	for _, name := range slices.Sorted(maps.Keys(d.ByPolicy)) {
		fmt.Fprintf(w, "    %s kept by %s\n", count(d.ByPolicy[name]), printable(name))
	}
	for _, id := range d.Examples {
		fmt.Fprintln(w, "    such as", id)
	}
}
