package scorer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

// ErrNotExact marks a report that arrived, but differs from the answers.
var ErrNotExact = errors.New("the report is not exact")

// Score compares a report with the answers. Its lists hold trace ids, sorted.
type Score struct {
	// Right counts the traces with the right checksum.
	Right int
	// Wrong traces have another checksum, Missing ones are not reported, and Extra ones should not be.
	Wrong, Missing, Extra []string
}

// Compare scores a report.
func Compare(want, report gen.Answers) Score {
	var s Score
	for id, checksum := range want {
		switch got, ok := report[id]; {
		case !ok:
			s.Missing = append(s.Missing, id)
		case got != checksum:
			s.Wrong = append(s.Wrong, id)
		default:
			s.Right++
		}
	}
	for id := range report {
		if _, ok := want[id]; !ok {
			s.Extra = append(s.Extra, id)
		}
	}
	slices.Sort(s.Wrong)
	slices.Sort(s.Missing)
	slices.Sort(s.Extra)
	return s
}

// F1 is the harmonic mean of precision and recall. A wrong checksum counts against both.
func (s Score) F1() float64 {
	errs := 2*len(s.Wrong) + len(s.Missing) + len(s.Extra)
	if errs == 0 {
		return 1
	}
	return float64(2*s.Right) / float64(2*s.Right+errs)
}

// Err is nil if the report is exact. Otherwise it wraps ErrNotExact, and names a few traces.
func (s Score) Err() error {
	if len(s.Wrong)+len(s.Missing)+len(s.Extra) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %d right, %s, %s, %s", ErrNotExact, s.Right,
		describe(s.Wrong, "wrong"), describe(s.Missing, "missing"), describe(s.Extra, "extra"))
}

func describe(ids []string, fault string) string {
	const shown = 3
	switch {
	case len(ids) == 0:
		return "0 " + fault
	case len(ids) <= shown:
		return fmt.Sprintf("%d %s (%s)", len(ids), fault, strings.Join(ids, " "))
	default:
		return fmt.Sprintf("%d %s (%s ...)", len(ids), fault, strings.Join(ids[:shown], " "))
	}
}
