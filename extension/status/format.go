package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tailbatch/tailbatch/internal/status"
)

// quotedList returns text such as: policies "a" and "b".
func quotedList(noun string, names []string) string {
	const most = 8
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, fmt.Sprintf("%q", name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("%d more", len(names)-most))
	}
	return english.PluralWord(len(names), noun, "") + " " + english.WordSeries(quoted, "and")
}

// countOf returns text such as "1,200 spans".
func countOf(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func timeOfDay(t time.Time) string { return t.UTC().Format("15:04:05 UTC") }

func duration(s status.Seconds) string {
	if s < 10 {
		return fmt.Sprintf("%.1fs", s)
	}
	return s.Duration().Round(time.Second).String()
}

// precise has three digits, or a few more.
func precise(d time.Duration) string {
	unit := time.Nanosecond
	for d.Abs()/unit >= 1000 && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}

func percent(part, whole int64) string {
	if whole == 0 {
		return noRate
	}
	return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(whole))
}

const noRate = "No rate yet"

// nodeName also covers a node that samples alone, which has no name.
func nodeName(node string) string { return cmp.Or(node, "this node") }

// nodeNames returns the distinct names, sorted. It is never nil, so that JSON has a list.
func nodeNames(nodes []string) []string {
	names := []string{}
	for _, node := range nodes {
		names = append(names, nodeName(node))
	}
	slices.Sort(names)
	return slices.Compact(names)
}
