//go:build unix

package e2e

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// faults has, under the names of the alerts that it should fire, a way to bring each fault about.
// What that returns, if anything, keeps the fault up, and is called again and again with a count.
var faults = map[string]func(*rig) func(i int){
	"LosesKeptSpans": func(r *rig) func(int) {
		r.answer = refusingName("odd!", http.StatusBadRequest)
		n := r.add(asGateway(r.spec, ""))
		return func(i int) { r.send(n, traces(i, i+1, []string{"odd!", "e!"}[i%2], 0)) }
	},
	"BackendOutage": func(r *rig) func(int) {
		r.answer = func(*http.Request, ptrace.Traces) int { return http.StatusUnauthorized }
		return r.sending(r.add(asGateway(r.spec, "")), 1, "e!", 0)
	},
	// The damage is counted before the first scrape, as it is in a new pod.
	"StorageDamaged": func(r *rig) func(int) {
		n := r.add(asGateway(r.spec, "", "DECISION_WAIT=1h"))
		r.send(n, traces(0, 10, "plain", 0))
		n.Kill()
		damageSpan(r.t, n, "plain")
		require.NoError(r.t, n.Start(patiently(r.t)))
		return nil
	},
	"RefusesSpans ExporterBehind WindowNearlyFull": func(r *rig) func(int) {
		r.down.Store(true)
		return r.sending(r.alone("processors::tailbatch::max_memory_mib: 8"), 50, "e!", 4096)
	},
	"CutOff": func(r *rig) func(int) {
		r.add(asGateway(r.spec, "", "NATS_URLS=nats://"+loopback(freePort(r.t))))
		return nil
	},
	"PeersMissing PeerLags": func(r *rig) func(int) {
		spec := r.broker(0, "processors::tailbatch: {min_peers: 1, peer_timeout: 1h}")
		r.add(spec)
		dead := r.add(spec)
		r.meet()
		dead.Kill()
		return nil
	},
	"HurriesSpans": func(r *rig) func(int) {
		return r.sending(r.alone("processors::tailbatch: {max_memory_mib: 2, on_full: release_oldest, decision_wait: 1h}"), 50, "plain", 2048)
	},
	"PartialTraces": func(r *rig) func(int) {
		n := r.alone("processors::tailbatch::decision_wait: 100ms")
		return func(i int) {
			r.send(n, traces(i+10, i+11, "root", 0))
			r.send(n, traces(i, i+1, "late!", 0))
		}
	},
	"PoliciesDiffer": func(r *rig) func(int) {
		spec := r.broker(0)
		r.add(asGateway(spec, "", "SLOW_MS=400"))
		r.add(asGateway(spec, "", "SLOW_MS=500"))
		return nil
	},
	"ExchangeFaults": func(r *rig) func(int) {
		spec := r.broker(0)
		r.add(spec)
		stranger, err := nats.Connect(strings.TrimPrefix(spec.Env[len(spec.Env)-1], "NATS_URLS="))
		require.NoError(r.t, err)
		r.t.Cleanup(stranger.Close)
		return func(int) { require.NoError(r.t, stranger.Publish("tailbatch.fleet-default", []byte("no evidence"))) }
	},
	"NotDurable RecallShortened": func(r *rig) func(int) {
		n := r.add(asGateway(r.spec, ""))
		blockJournal(r.t, n)
		return r.sending(n, 1, "plain", 0)
	},
	"JournalFilling": func(r *rig) func(int) {
		r.down.Store(true)
		return r.sending(r.add(asGateway(r.spec, "", "STORAGE_MIB=1", "RECALL_MIB=1")), 20, "e!", 2048)
	},
	"RecallReachesLittle": func(r *rig) func(int) {
		return r.sending(r.add(asGateway(r.spec, "", "STORAGE_MIB=1", "RECALL_MIB=1")), 20, "plain", 2048)
	},
	"RuleLeftOn": func(r *rig) func(int) {
		r.call(r.add(asGateway(r.spec, "", "ALLOW_CHANGES=true")), http.MethodPost, "/rules", acmeRule)
		return nil
	},
	"CapReached": func(r *rig) func(int) {
		return r.sending(r.add(asGateway(r.spec, "", "MAX_KEPT_SPANS_PER_SECOND=5")), 50, "e!", 0)
	},
}

// sending offers new traces at each call.
func (r *rig) sending(n *testbed.Node, each int, name string, padding int) func(int) {
	return func(i int) { r.offer(n, traces(each*i, each*i+each, name, padding)) }
}

// hastened shortens the times in the rules, and leaves their queries and thresholds as they are.
func hastened(rules string) string {
	rules = regexp.MustCompile(`for: \d+[smh]`).ReplaceAllString(rules, "for: 3s")
	rules = regexp.MustCompile(`offset \d+[smh]`).ReplaceAllString(rules, "offset 10s")
	return regexp.MustCompile(`\[\d+[smh]\]`).ReplaceAllString(rules, "[10s]")
}

// Each fault is a job of one Prometheus, and so is a healthy fleet.
func TestEachAlertFiresAtItsFaultAndNoneOnAHealthyFleet(t *testing.T) {
	waits(t)
	rules := readFile(t, monitoringDir+"/alerts.yaml")
	jobs, silent := map[string][]string{}, map[string]string{}
	rigs, steps := map[string]*rig{}, map[string]func(int){}
	for alerts, begin := range faults {
		r := newRig(t)
		if step := begin(r); step != nil {
			steps[alerts] = step
		}
		rigs[alerts] = r
		jobs[alerts] = metricsAddresses(r.Nodes)
		for alert := range strings.FieldsSeq(alerts) {
			silent["Tailbatch"+alert] = alerts
		}
	}
	var defined []string
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		defined = append(defined, match[1])
	}
	require.ElementsMatch(t, defined, slices.Collect(maps.Keys(silent)))

	healthy := newRig(t)
	healthy.gateways(3, "", "MIN_PEERS=2", "DECISION_WAIT=5s", "BASELINE_PERCENT=5")
	jobs["healthy"] = metricsAddresses(healthy.Nodes)
	steps["healthy"] = func(i int) {
		for j, name := range []string{"root", "child", []string{"e!", "plain", "plain"}[i%3]} {
			healthy.send(healthy.Nodes[(i+j)%3], traces(10*i, 10*i+10, name, 100))
		}
	}

	p := startPrometheus(t, hastened(rules), jobs)
	ctx, pace := patiently(t), time.NewTicker(200*time.Millisecond)
	defer pace.Stop()
	for i := 0; len(silent) > 0; i++ {
		<-pace.C
		require.NoError(t, ctx.Err(), "these never fired: %v", slices.Sorted(maps.Keys(silent)))
		for _, step := range steps {
			step(i)
		}
		for _, alert := range p.series(`max_over_time(ALERTS{alertstate="firing"}[1h])`) {
			if silent[alert["alertname"]] == alert["job"] {
				delete(silent, alert["alertname"])
			}
		}
		// A fault whose alerts have all fired would only take CPU from the others.
		for job, r := range rigs {
			if !slices.Contains(slices.Collect(maps.Values(silent)), job) {
				r.Close()
				delete(rigs, job)
				delete(steps, job)
			}
		}
	}
	p.await(`max_over_time(ALERTS{alertname="TailbatchBackendOutage",status="401",likely_cause=~".*expired.*"}[1h])`)
	p.await(`count(max_over_time(otelcol_processor_tailbatch_spans{job="healthy",outcome=~"exported|dropped"}[1h]) > 0) == 6`)
	assert.Empty(t, p.series(`max_over_time(ALERTS{alertstate="firing",job=~"healthy|"}[1h])`))
}
