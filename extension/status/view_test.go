package status

import (
	"testing"

	"github.com/stretchr/testify/assert"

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
