package status

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/config/configoptional"

	"github.com/tailbatch/tailbatch/internal/status"
)

func TestPageOfAJobOutlastsTheJob(t *testing.T) {
	p := serve(false)
	p.all = nil
	hide := p.Show("coordinator", endedJob{Job: &status.Job{State: status.JobFailed, Error: "<disk> gone", Spans: 1200, Members: []status.JobMember{{Node: "a"}}}})
	hide()
	page := p.do(request("GET /", "")).Body.String()
	for _, text := range []string{"The job failed.", "&lt;disk&gt; gone", "1,200 spans", "</html>"} {
		assert.Contains(t, page, text)
	}
}

// journaled is a node with that journal, or none.
type journaled struct {
	surveyed
	journal *status.Journal
}

func (j journaled) Snapshot() status.Snapshot {
	s := j.surveyed.Snapshot()
	if j.journal != nil {
		s.Live.Journal = new(*j.journal)
	}
	return s
}

func serveJournal(journal *status.Journal) served {
	p := serve(false)
	p.all = nil
	p.Show("tailbatch", journaled{journal: journal})
	return p
}

func TestPageSaysWhetherTheNodeIsDurable(t *testing.T) {
	for want, journal := range map[string]*status.Journal{
		`(?s)written to disk before.*3.0 MiB of 8.0 MiB in use.*backend: 1.0 MiB, with room for 5.0 MiB more`: {Durable: true, Bytes: 3 << 20, MaxBytes: 8 << 20, OwedBytes: 1 << 20, RoomBytes: 5 << 20},
		"Not durable: the disk fails":           {},
		"Not durable: this node has no journal": nil,
	} {
		page := serveJournal(journal).do(request("GET /", "")).Body.String()
		assert.Regexp(t, want, page)
		assert.Equal(t, journal == nil || !journal.Durable, strings.Contains(page, "Not durable"), want)
	}
}

func TestAnOpenPageLeavesOutTheJournalsDirectory(t *testing.T) {
	for _, c := range []struct {
		endpoint      string
		auth, isShown bool
	}{{"127.0.0.1:1", false, true}, {"0.0.0.0:1", true, true}, {"0.0.0.0:1", false, false}} {
		p := serveJournal(&status.Journal{Directory: "/home/someone"})
		p.config.NetAddr.Endpoint = c.endpoint
		if c.auth {
			p.config.Auth = configoptional.Some(confighttp.AuthConfig{})
		}
		for _, route := range []string{"GET /", "GET /status.json"} {
			assert.Equal(t, c.isShown, strings.Contains(p.do(request(route, "")).Body.String(), "/home/someone"), "%s %+v", route, c)
		}
	}
}

func TestTheBoxTellsAttributesFromIDs(t *testing.T) {
	const id = "4bf92f3577b34da6a3ce929d0e0e4736"
	for text, want := range map[string][]string{
		"customer=acme": {"customer=acme"}, "customer = Acme Ltd": {"customer = Acme Ltd"}, "customer=acme n=4711": {"customer=acme", "n=4711"},
		"trace_flags=1": {"trace_flags=1"}, "app.trace.level=2": {"app.trace.level=2"}, "@id=7": {"@id=7"}, "a/b=x": {"a/b=x"}, "request=" + id: {"request=" + id},
		"level=info trace_id: " + id: nil, "level=info,traceId=" + id: nil, "dd.trace_id=123": nil, "http://host/?trace=" + id: nil, id: nil,
	} {
		assert.Equal(t, want, typedSearch(text)["attribute"], text)
	}
}
