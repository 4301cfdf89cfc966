package status

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/status"
)

// surveyed is a fleet as node "a" sees it.
type surveyed struct {
	status.Fleet
	peers    []status.Member
	troubles map[string][]status.Problem
	silent   []string
}

func (s surveyed) Snapshot() status.Snapshot {
	members := append([]status.Member{{Node: "a", Self: true, Waited: true, SamePolicies: true}}, s.peers...)
	return status.Snapshot{Node: "a", Coordinator: &status.Coordinator{Reachable: true}, Live: &status.Live{Members: members}}
}

func (s surveyed) Survey(context.Context) status.FleetAnswers[status.Report] {
	answers := status.FleetAnswers[status.Report]{Silent: s.silent}
	for _, node := range []string{"a", "b"} {
		answers.Answers = append(answers.Answers, status.NodeAnswer[status.Report]{Node: node, Answer: status.Report{Problems: s.troubles[node]}})
	}
	return answers
}

func (s surveyed) problems(t *testing.T) []string {
	p := serve(false)
	p.all = nil
	p.Show("tailbatch", s)
	var reports []struct{ Problems []string }
	require.NoError(t, json.Unmarshal(p.do(request("GET /status.json", "")).Body.Bytes(), &reports))
	page := p.do(request("GET /", ""))
	require.Equal(t, http.StatusOK, page.Code)
	require.Contains(t, page.Body.String(), "</html>")
	assert.Equal(t, len(reports[0].Problems) == 0, strings.Contains(page.Body.String(), "All is well"))
	return reports[0].Problems
}

func TestEachProblemIsShownOnceForTheWholeFleet(t *testing.T) {
	lost, c := status.Problem{Kind: status.SpansLost, Count: 1000, Cause: "a 400"}, []string{"c"}
	cIsLost := map[string][]status.Problem{"a": {{Kind: status.PeerLost, Cause: "c"}}, "b": {{Kind: status.PeerLost, Cause: "c"}}}
	for want, fleet := range map[string]surveyed{
		`^Nodes "a" and "b": the backend rejected 2,000 kept spans for good\. .* The cause: a 400$`: {troubles: map[string][]status.Problem{"a": {lost}, "b": {lost}}},
		`^Node "b": the exporter fails, with 1 kept span waiting`:                                   {troubles: map[string][]status.Problem{"b": {{Kind: status.ExportFails, Count: 1}}}},
		`^Node "b": not durable, .* STORAGE_DIR .* The cause: no space$`:                            {troubles: map[string][]status.Problem{"b": {{Kind: status.NotDurable, Cause: "no space"}}}},
		`^Node "a": 7 spans had to be acknowledged while only in memory`:                            {troubles: map[string][]status.Problem{"a": {{Kind: status.Unwritten, Count: 7}}}},
		`^Node "b": reports something_new`:                                                          {troubles: map[string][]status.Problem{"b": {{Kind: "something_new"}}}},
		`^Node "b": the exporter took 2 kept spans .* The cause: a 401$`:                            {troubles: map[string][]status.Problem{"b": {{Kind: "exporter_lost", Count: 2, Cause: "a 401"}}}},
		`^Node "c": cut off or down`:                                                                {peers: []status.Member{{Node: "c", Silence: 9, Waited: true}}, silent: c},
		`^Node "c": went without a goodbye`:                                                         {peers: []status.Member{{Node: "c", Silence: 600}}, silent: c, troubles: cIsLost},
		`^Node "c": went without a goodbye, and`:                                                    {troubles: cIsLost},
		`^Node "c": restarted without a goodbye`:                                                    {peers: []status.Member{{Node: "c", Waited: true, Restarted: true}}},
		`^Node "c": has not said how it is doing`:                                                   {peers: []status.Member{{Node: "c", Waited: true, SamePolicies: true}}, silent: c},
		`^Node "c": runs an earlier release`:                                                        {peers: []status.Member{{Node: "c", Waited: true, TooOld: true, Lag: 60}}, silent: c},
	} {
		if found := fleet.problems(t); assert.Len(t, found, 1, want) {
			assert.Regexp(t, want, found[0])
		}
	}
	assert.Empty(t, surveyed{peers: []status.Member{{Node: "c", Silence: 600, Left: true}}}.problems(t))
}

func TestReleasedKeysStayInTheJSON(t *testing.T) {
	p := serve(false)
	p.all = nil
	p.Show("tailbatch", surveyed{})
	for _, route := range []string{"GET /status.json", "GET /rules"} {
		assert.Contains(t, p.do(request(route, "")).Body.String(), `"cannot_take_part": []`, route)
	}
	assert.Contains(t, p.do(request("GET /status.json", "")).Body.String(), `"takes_changes"`)
}

func TestTraceURLIsChecked(t *testing.T) {
	for url, want := range map[string]string{
		"https://jaeger.example/trace/{trace_id}":              "",
		`http://grafana/explore?left={"query":"{trace_id}"}`:   "",
		"https://jaeger.example/trace/":                        "{trace_id}",
		"javascript:alert('{trace_id}')":                       "http or https",
		"https://me:hunter2@jaeger.example/trace/{trace_id}":   "no user or password",
		"https://me:hunter2@jaeger example/trace/{trace_id}%z": "http or https",
	} {
		c := createDefaultConfig().(*Config)
		c.TraceURL = url
		if err := c.Validate(); want == "" {
			assert.NoError(t, err)
		} else if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}
