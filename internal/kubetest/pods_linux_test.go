package kubetest

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// natsSecret would be a bad number, a comment and a variable, if NATS read it as config.
var natsSecret = map[string]string{"token": "1e#a/b+c=$d{", "route": "007abc"}

const span = `{"resourceSpans": [{"resource": {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]},
	"scopeSpans": [{"spans": [{"traceId": "0102030405060708090a0b0c0d0e0f10", "spanId": "0102030405060708", "name": "pay"}]}]}]}`

// startNATS runs the chart's servers, if there are any.
func (k *kubelet) startNATS() (servers []*pod) {
	for _, w := range k.release.workloads()[1:] {
		for i := range *w.object.(*appsv1.StatefulSet).Spec.Replicas {
			servers = append(servers, k.start(w, fmt.Sprint(w.GetName(), "-", i), ""))
		}
	}
	for _, server := range servers {
		server.awaitReady()
	}
	return servers
}

// usersNATS starts a server that the chart knows nothing of, and returns the values for it.
func usersNATS(t *testing.T, user, password string) string {
	output, err := build()
	require.NoError(t, err, "%s", output)
	port, err := testbed.FreePort()
	require.NoError(t, err)
	server, err := testbed.Start(testbed.ProcessSpec{Name: "nats", Path: programs["nats"], Args: []string{
		"--addr", "127.0.0.1", "--port", fmt.Sprint(port), "--jetstream", "--store_dir", t.TempDir(), "--user", user, "--pass", password,
	}})
	require.NoError(t, err)
	t.Cleanup(func() { server.Kill() })
	return fmt.Sprintf("nats: {urls: ['nats://%s'], replicas: 1, authSecret: theirs}", testbed.Loopback(port))
}

func TestRollingRestartLosesNoTrace(t *testing.T) {
	for kind, values := range map[string]func(*testing.T) string{
		"Deployment":  func(*testing.T) string { return "{}" },
		"StatefulSet": func(*testing.T) string { return "nats: {replicas: 1}" },
		"DaemonSet": func(t *testing.T) string {
			return "{storage: {enabled: true}, recall: {enabled: true}, " + usersNATS(t, "me", "${p}") + "}"
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			traffic, err := replay.New(replay.Generate(1), 1, replay.Traffic{SpansPerSecond: 1000, ErrorShare: 0.1})
			require.NoError(t, err)
			backend := httptest.NewServer(traffic)
			t.Cleanup(backend.Close)
			k := newKubelet(t, render(t, values(t), fmt.Sprintf(
				"{kind: %s, backend: {url: %q}, sampling: {decisionWaitSeconds: 5, healthPaths: [/nowhere]}, config: {processors: {tailbatch: {peer_timeout: 2m}}}}", kind, backend.URL,
			)), map[string]map[string]string{"nats": natsSecret, "theirs": {"username": "me", "password": "${p}"}})

			servers, gateway := k.startNATS(), k.release.workloads()[0]
			var pods []*pod
			// route is the Service.
			route := func(to []*pod) {
				var urls []string
				for _, p := range to {
					urls = append(urls, "http://"+p.endpoint("otlp-http"))
				}
				traffic.Change(func(t *replay.Traffic) { t.Targets = urls })
			}
			// settle waits until the pods hear each other, and nobody else.
			settle := func() {
				route(pods)
				until(t, "the pods to meet", func() (bool, error) {
					return !slices.ContainsFunc(pods, func(p *pod) bool { return p.metric("peers") != 2 || p.metric("exchange_up") != 1 }), nil
				})
			}
			flow := func() {
				before := traffic.Acknowledged.Load()
				until(t, "more traffic", func() (bool, error) { return traffic.Acknowledged.Load() > before+1000, nil })
			}
			for i := range 3 {
				pods = append(pods, k.start(gateway, fmt.Sprint("tailbatch-", i), fmt.Sprint("node-", i)).awaitReady())
			}
			settle()
			stop, played := make(chan struct{}), make(chan error, 1)
			go func() { played <- traffic.Play(t.Context(), stop) }()

			for i, old := range pods {
				flow()
				name := old.name
				if kind != "StatefulSet" {
					name += "-new"
				}
				if kind == "Deployment" {
					pods[i] = k.start(gateway, name, "").awaitReady()
					route(pods)
					old.stop()
				} else {
					route(slices.Delete(slices.Clone(pods), i, i+1))
					old.stop()
					pods[i] = k.start(gateway, name, old.node).awaitReady()
				}
				settle()
			}
			for _, old := range servers {
				flow()
				old.stop()
				k.start(old.workload, old.name, "").awaitReady()
				settle()
			}
			flow()
			close(stop)
			require.NoError(t, <-played)

			until(t, "the pods to drain", func() (bool, error) {
				return !slices.ContainsFunc(pods, func(p *pod) bool { return p.metric("held_spans") > 0 }), nil
			})
			tally := traffic.Tally(nil)
			t.Log(tally)
			assert.Positive(t, tally.Whole)
			assert.Zero(t, tally.Partial+tally.Lost+tally.Duplicated+tally.Foreign+int(traffic.Refused.Load()), tally)
		})
	}
}

func TestStoredSpansOutlastTheirPod(t *testing.T) {
	t.Parallel()
	for kind, successor := range map[string][2]string{"StatefulSet": {"tailbatch-0", "other-node"}, "DaemonSet": {"other-pod", "node"}} {
		k := newKubelet(t, render(t, "{sampling: {decisionWaitSeconds: 3600}, kind: "+kind+"}"), map[string]map[string]string{"nats": natsSecret})
		p := k.start(k.release.workloads()[0], "tailbatch-0", "node").awaitReady()
		require.Equal(t, http.StatusOK, post(t, "http://"+p.endpoint("otlp-http")+"/v1/traces", span))
		p.Kill()
		p = k.start(p.workload, successor[0], successor[1]).awaitReady()
		until(t, "the span in the "+kind, func() (bool, error) { return p.metric("window_spans") == 1, nil })
	}
}

func post(t *testing.T, url, body string) (status int) {
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

func TestAnUpgradedInstallStartsAndItsPageStaysReadOnly(t *testing.T) {
	t.Parallel()
	const values = `{status: {passwordSecret: status}, config: {service: {extensions: [health_check, tailbatch_status, coordinator, basicauth/status]}}}`
	k := newKubelet(t, upgrade(t, installReleased(t, values), values), map[string]map[string]string{"nats": natsSecret, "status": {"password": "look"}})
	p := k.start(k.release.workloads()[0], "tailbatch-0", "node").awaitReady()
	assert.Equal(t, http.StatusOK, post(t, "http://"+p.endpoint("otlp-http")+"/v1/traces", span))
	assert.EqualValues(t, 1, p.metric("journal_durable"))
	assert.Equal(t, http.StatusForbidden, post(t, "http://admin:look@"+p.endpoint("status")+"/recall", `{"trace_ids": ["a"]}`))
}

func TestEveryOptionReachesTheCollector(t *testing.T) {
	t.Parallel()
	const tenant = `$(FLEET) $$ ${env:FLEET} "{{ x }}" # y: z`
	requests := make(chan http.Header, 10)
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { requests <- r.Header }))
	t.Cleanup(backend.Close)
	// This server only lends its certificate, and a client that trusts it.
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	lender.Client().Transport.(*http.Transport).TLSClientConfig.ServerName = lender.Certificate().DNSNames[0]
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)

	k := newKubelet(t, render(t, everything, fmt.Sprintf(`
backend: {url: %q}
nats: {replicas: 1}
sampling: {maxKeptSpansPerSecond: 20000000, baselinePercent: 0.00001}
tenants: {default: %q}
config:
  receivers: {tailbatch_metrics: {metrics_flush_interval: 100ms}}
  processors: {tailbatch: {policies: [{name: all, type: always_sample}]}}`, backend.URL, tenant)), map[string]map[string]string{
		"nats": natsSecret, "backend": {"headers": "X-Key=007"}, "intake": {"token": "in"}, "status": {"password": "look"},
		"tls": {
			"tls.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})),
			"tls.key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
		},
	})
	k.startNATS()
	p := k.start(k.release.workloads()[0], "tailbatch-0", "").awaitReady()
	call := func(method, url, token, body string) (int, string) {
		request, err := http.NewRequest(method, url, strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("Content-Type", "application/json")
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := lender.Client().Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(answer)
	}
	status := func(code int, _ string) int { return code }

	intake := "https://" + p.endpoint("otlp-http") + "/v1/traces"
	assert.Equal(t, http.StatusUnauthorized, status(call(http.MethodPost, intake, "", span)))
	require.Equal(t, http.StatusOK, status(call(http.MethodPost, intake, "in", span)))
	until(t, "the span", func() (bool, error) { return len(requests) > 0, nil })
	header := <-requests
	assert.Equal(t, []string{tenant, "007"}, []string{header.Get("X-Scope-OrgID"), header.Get("X-Key")})

	assert.Equal(t, http.StatusUnauthorized, status(call(http.MethodGet, "http://"+p.endpoint("status"), "", "")))
	assert.Equal(t, http.StatusOK, status(call(http.MethodGet, "http://admin:look@"+p.endpoint("status"), "", "")))
	until(t, "span metrics", func() (bool, error) {
		_, page := call(http.MethodGet, "http://"+p.endpoint("span-metrics")+"/metrics", "", "")
		return strings.Contains(page, `span_name="pay"`), nil
	})
	// GOMEMLIMIT leaves room for the window that the preset really chooses.
	assert.Equal(t, fmt.Sprintf("%vMiB", 1024-96-p.metric("window_limit")/(1<<20)), k.environment(p)["GOMEMLIMIT"])
}
