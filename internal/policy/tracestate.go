package policy

import (
	"slices"
	"strings"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
)

// otState is a tracestate of which only ot's th and rv are read. The rest is carried as text, so that
// something else in it that breaks the W3C grammar cannot keep a threshold from being corrected.
type otState struct {
	// th and rv are empty if there is none.
	th, rv string
	// fields are ot's other fields, and members those of other vendors.
	fields, members []string
}

func splitTraceState(traceState string) (s otState) {
	for member := range strings.SplitSeq(traceState, ",") {
		member = strings.Trim(member, " \t")
		value, isOT := strings.CutPrefix(member, "ot=")
		if !isOT {
			if member != "" {
				s.members = append(s.members, member)
			}
			continue
		}
		for field := range strings.SplitSeq(value, ";") {
			switch key, text, _ := strings.Cut(field, ":"); {
			case key == "th":
				s.th = text
			case key == "rv":
				s.rv = text
			case field != "":
				s.fields = append(s.fields, field)
			}
		}
	}
	return s
}

// threshold is 0 if there is none, and not known if it cannot be read.
func (s *otState) threshold() (threshold uint64, known bool) {
	if s.th == "" {
		return 0, true
	}
	th, err := sampling.TValueToThreshold(s.th)
	return th.Unsigned(), err == nil
}

// setThreshold erases th if the threshold is out of range, as an unknown one is.
func (s *otState) setThreshold(threshold uint64) {
	s.th = ""
	if th, err := sampling.UnsignedToThreshold(threshold); err == nil {
		s.th = th.TValue()
	}
}

// String puts ot first, as W3C asks of a member that has changed.
func (s *otState) String() string {
	var fields []string
	if s.rv != "" {
		fields = append(fields, "rv:"+s.rv)
	}
	if s.th != "" {
		fields = append(fields, "th:"+s.th)
	}
	fields = append(fields, s.fields...)
	if len(fields) == 0 {
		return strings.Join(s.members, ",")
	}
	return strings.Join(slices.Concat([]string{"ot=" + strings.Join(fields, ";")}, s.members), ",")
}
