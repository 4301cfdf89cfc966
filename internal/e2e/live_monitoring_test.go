//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/proc"
)

// A query that names a metric or a label wrongly is no error to Prometheus: it just finds nothing.
func TestDashboardAndAlertsFindRealMetrics(t *testing.T) {
	t.Parallel()
	prometheus, r, f := program(t, "prometheus"), newReplay(t), newFleet(t)
	require.NoError(t, f.Embedded(patiently(t), 2, liveSpec(t, r, "processors::tailbatch::decision_wait: 1s")))
	play(t, r, f.Nodes)

	dir, address := t.TempDir(), loopback(freePort(t))
	monitoring, err := filepath.Abs(filepath.Join(moduleRoot, "deploy/monitoring"))
	require.NoError(t, err)
	alerts := writeFile(t, dir, "alerts.yaml", readFile(t, filepath.Join(monitoring, "alerts.yaml")))
	target, err := url.Parse(f.Nodes[1].MetricsURL())
	require.NoError(t, err)
	start(t, proc.Spec{Name: "prometheus", Path: prometheus, Args: []string{
		"--web.listen-address", address, "--storage.tsdb.path", filepath.Join(dir, "data"), "--config.file", writeFile(t, dir, "prometheus.yaml", fmt.Sprintf(
			"global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\nscrape_configs: [{job_name: t, static_configs: [{targets: [%q]}]}]", alerts, target.Host)),
	}})
	finds := func(query string) bool {
		var answer struct {
			Data struct{ Result []json.RawMessage }
		}
		return getJSON("http://"+address+"/api/v1/query?query="+url.QueryEscape(query), &answer) && len(answer.Data.Result) > 0
	}

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, filepath.Join(monitoring, "dashboard.json"))), &dashboard))
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$instance", ".*", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	var rules struct {
		Data struct {
			Groups []struct{ Rules []struct{ Query string } }
		}
	}
	eventually(t, func() bool { return getJSON("http://"+address+"/api/v1/rules", &rules) && len(rules.Data.Groups) > 0 }, "the rules to load")
	threshold := regexp.MustCompile(` (>|==) [\d.]+$`)
	for _, rule := range rules.Data.Groups[0].Rules {
		require.Regexp(t, threshold, rule.Query)
		queries = append(queries, threshold.ReplaceAllString(rule.Query, ""))
	}
	require.Greater(t, len(queries), 25)
	for _, query := range queries {
		eventually(t, func() bool { return finds(query) }, query)
	}

	f.Nodes[0].Kill()
	eventually(t, func() bool { return finds(`ALERTS{alertname="TailbatchCutOff"}`) }, "the alert")
}
