//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const monitoringDir = moduleRoot + "/deploy/monitoring"

// prometheusServer is a real one, which scrapes and evaluates twice a second.
type prometheusServer struct {
	t       *testing.T
	address string
}

// startPrometheus takes the text of a rule file, and the addresses of each job.
func startPrometheus(t *testing.T, rules string, jobs map[string][]string) *prometheusServer {
	p, dir := &prometheusServer{t, loopback(freePort(t))}, t.TempDir()
	config := fmt.Sprintf("global: {scrape_interval: 500ms, evaluation_interval: 500ms}\nrule_files: [%q]\nscrape_configs:\n", writeFile(t, dir, "rules.yaml", rules))
	for job, addresses := range jobs {
		config += fmt.Sprintf("- {job_name: %q, static_configs: [{targets: ['%s']}]}\n", job, strings.Join(addresses, "', '"))
	}
	awaitStderr(t, start(t, testbed.ProcessSpec{Name: "prometheus", Path: program(t, "prometheus"), Args: []string{
		"--web.listen-address", p.address, "--storage.tsdb.path", filepath.Join(dir, "data"), "--config.file", writeFile(t, dir, "prometheus.yaml", config),
	}}), "Server is ready")
	return p
}

// series gives the labels of what a query finds.
func (p *prometheusServer) series(query string) (found []map[string]string) {
	var answer struct {
		Data struct {
			Result []struct{ Metric map[string]string }
		}
	}
	assert.True(p.t, getJSON("http://"+p.address+"/api/v1/query?query="+url.QueryEscape(query), &answer), query)
	for _, result := range answer.Data.Result {
		found = append(found, result.Metric)
	}
	return found
}

func (p *prometheusServer) await(query string) {
	require.NoError(p.t, testbed.Until(patiently(p.t), query, func() (bool, error) { return len(p.series(query)) > 0, nil }))
}

func metricsAddresses(nodes []*testbed.Node) (addresses []string) {
	for _, n := range nodes {
		addresses = append(addresses, strings.TrimSuffix(strings.TrimPrefix(n.MetricsURL(), "http://"), "/metrics"))
	}
	return addresses
}

// A query that names a metric or a label wrongly is no error to Prometheus: it just finds nothing.
func TestDashboardFindsRealMetrics(t *testing.T) {
	waits(t)
	r, traffic := newRig(t), newReplay(t)
	r.gateways(2, "preset:span-metrics", "DECISION_WAIT=1s", quickMetrics)
	r.call(r.Nodes[0], http.MethodPost, "/rules", acmeRule)
	play(t, traffic, r.Nodes)
	p := startPrometheus(t, readFile(t, monitoringDir+"/alerts.yaml"), map[string][]string{"gateway": metricsAddresses(r.Nodes), "spans": {r.Nodes[0].SpanMetrics, r.Nodes[1].SpanMetrics}})

	text := readFile(t, monitoringDir+"/dashboard.json")
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(text), &dashboard))
	require.Greater(t, len(dashboard.Panels), 15)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			p.await(strings.NewReplacer("$instance", ".*", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	for _, metric := range p.series(`count by (__name__) ({__name__=~"otelcol_processor_tailbatch_.+"})`) {
		assert.True(t, strings.Contains(text, metric["__name__"]+"{"), "no panel shows %s", metric["__name__"])
	}
}
