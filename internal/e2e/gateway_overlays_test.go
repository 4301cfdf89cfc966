//go:build unix

package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

func TestPrometheusCountsEverySpanThatWasSent(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.gateways(3, "preset:span-metrics", "SPAN_METRICS_INTERVAL=200ms", "DECISION_WAIT=5s", "SLOW_MS=3600000")
	p := startPrometheus(t, "", map[string][]string{"spans": {r.Nodes[0].SpanMetrics, r.Nodes[1].SpanMetrics, r.Nodes[2].SpanMetrics}})
	call, flush := startServices(t, r.Nodes)
	for i := range 100 {
		call([]string{"/checkout?failed", "/healthz?check", "/?plain", "/?plain", "/?plain"}[i%5])
	}
	flush()
	r.requireExported(map[string]int{"failed": 3 * 20})
	for query, want := range map[string]int{
		`traces_span_metrics_calls_total`:                                                          3 * 100,
		`traces_span_metrics_duration_milliseconds_count`:                                          3 * 100,
		`traces_span_metrics_calls_total{span_name="plain"}`:                                       3 * 60,
		`traces_span_metrics_calls_total{service_name="checkout",status_code="STATUS_CODE_ERROR"}`: 20,
	} {
		p.await(fmt.Sprintf("sum(%s) == %d", query, want))
	}
}

func TestTenantsHeaderReachesTheBackend(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.answer = func(request *http.Request, td ptrace.Traces) int {
		for span := range replay.Spans(td) {
			span.SetName(strings.Join(request.Header.Values("X-Scope-OrgID"), "+") + " " + span.Name())
		}
		return http.StatusOK
	}
	r.gateways(2, "preset:tenants", "DEFAULT_TENANT=nobody")
	a, b := r.Nodes[0], r.Nodes[1]
	// The tenants use the same ids.
	r.send(a, traces(0, 30, "root", 0), "x-scope-orgid", "acme")
	r.send(a, traces(0, 30, "root", 0), "x-scope-orgid", "globex")
	failed := overGRPC(false, encode(traces(0, 10, "e!", 0)))
	failed.header.Set("X-Scope-OrgID", "acme")
	_, err := failed.do(b)
	require.NoError(t, err)
	r.send(b, traces(0, 1, "e!", 0))
	want := map[string]int{"acme root": 10, "acme e!": 10, "nobody e!": 1}
	r.requireExported(want)
	r.awaitSum(a, 50, "recall_spans")

	r.send(b, traces(0, 10, "late", 0), "x-scope-orgid", "acme")
	want["acme late"] = 10
	r.requireExported(want)

	r.send(b, traces(10, 15, "late!", 0), "x-scope-orgid", "globex")
	want["globex late!"], want["globex root"] = 5, 5
	r.requireExported(want)

	assert.Equal(t, 2*10, r.recall(b, 20, 30).Spans())
	want["acme root"], want["globex root"] = 20, 15
	r.requireExported(want)
}

// selfSigned writes a certificate for loopback, good for a server and for a client.
func selfSigned(t *testing.T) (pair tls.Certificate, certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	dir := t.TempDir()
	certFile = writeFile(t, dir, "tls.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	keyFile = writeFile(t, dir, "tls.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	pair, err = tls.LoadX509KeyPair(certFile, keyFile)
	require.NoError(t, err)
	return pair, certFile, keyFile
}

// offerOverTLS sends one error span over each protocol, and returns how many were taken. Without settings, it uses no TLS.
func offerOverTLS(t *testing.T, n *testbed.Node, settings *tls.Config, token, name string) (taken int) {
	for i, address := range []string{strings.TrimPrefix(n.URL, "http://"), n.GRPC} {
		body := encode(traces(i, i+1, name+"!", 0))
		c := []call{{http.MethodPost, "/v1/traces", http.Header{"Content-Type": {"application/x-protobuf"}}, bytes.NewReader(body)}, overGRPC(false, body)}[i]
		transport, scheme := &http.Transport{TLSClientConfig: settings.Clone(), Protocols: new(http.Protocols)}, "https://"
		transport.Protocols.SetHTTP2(true)
		transport.Protocols.SetUnencryptedHTTP2(true)
		if settings == nil {
			scheme = "http://"
		}
		request, err := http.NewRequest(c.method, scheme+address+c.path, c.body)
		require.NoError(t, err)
		request.Header = c.header
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		if response, err := transport.RoundTrip(request); err == nil {
			// gRPC puts a refusal in the headers, and a success in the trailers.
			response.Body.Close()
			if response.StatusCode == http.StatusOK && response.Header.Get("Grpc-Status") == "" {
				taken++
			}
		}
		transport.CloseIdleConnections()
	}
	return taken
}

func TestGatewayDemandsTLSAndAToken(t *testing.T) {
	waits(t)
	const token = "007-${secret}"
	server, certFile, keyFile := selfSigned(t)
	client, clientFile, _ := selfSigned(t)
	roots := x509.NewCertPool()
	roots.AddCert(server.Leaf)
	trusting := &tls.Config{RootCAs: roots}

	r := newRig(t)
	env := []string{"TLS_CERT_FILE=" + certFile, "TLS_KEY_FILE=" + keyFile, "OTLP_TOKEN=" + token}
	n := r.add(asGateway(r.spec, "preset:tls preset:token preset:tenants", env...))
	assert.Equal(t, 2, offerOverTLS(t, n, trusting, token, "good"))
	assert.Zero(t, offerOverTLS(t, n, trusting, "", "no token"))
	assert.Zero(t, offerOverTLS(t, n, trusting, "008", "wrong token"))
	assert.Zero(t, offerOverTLS(t, n, nil, token, "no TLS"))

	mutual := r.add(asGateway(r.spec, "preset:tls", append(env, "TLS_CLIENT_CA_FILE="+clientFile)...))
	assert.Equal(t, 2, offerOverTLS(t, mutual, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{client}}, "", "known"))
	assert.Zero(t, offerOverTLS(t, mutual, trusting, "", "no certificate"))

	r.requireExported(map[string]int{"good!": 2, "known!": 2})
	assert.NotContains(t, n.Stderr(), token)
}
