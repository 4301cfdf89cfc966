package status

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailbatch/tailbatch/internal/status"
)

type fixed status.Live

func (f fixed) Snapshot() status.Snapshot { return status.Snapshot{Live: (*status.Live)(&f)} }

func TestProblemsShowAtOnce(t *testing.T) {
	twins := func(waited bool) []status.Member {
		return []status.Member{{Node: "a", Self: true, SamePolicies: true}, {Node: "a", Silence: 9, Waited: waited}}
	}
	for want, live := range map[string]fixed{
		"Spans were refused":                        {Spans: status.Spans{Refused: 1}},
		"Kept spans were lost":                      {Spans: status.Spans{Lost: 1}},
		"wait for the exporter, which fails: a 503": {Export: status.Export{Bytes: 1, Error: "a 503"}},
		"Node a: down, or an earlier run":           {Members: twins(true)},
		"":                                          {Members: twins(false), Spans: status.Spans{Received: 9, Kept: 1}, Export: status.Export{Bytes: 1}},
	} {
		p := new(page)
		p.Show("tailbatch", live)
		if found := p.reports()[0].Problems; want == "" {
			assert.Empty(t, found)
		} else if assert.Len(t, found, 1, want) {
			assert.Contains(t, found[0], want)
		}
	}
}
