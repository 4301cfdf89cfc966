package fetch

import (
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/config/configauth"
	"go.opentelemetry.io/collector/config/configopaque"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/collector/extension/extensionauth"
	"go.uber.org/zap"
)

func TestTLS(t *testing.T) {
	for _, major := range []int{1, 2} {
		s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, major, r.ProtoMajor)
			after(100000, hangUp, healthy)(w, r)
		}))
		s.EnableHTTP2 = major == 2
		s.Config.ErrorLog = log.New(io.Discard, "", 0)
		s.StartTLS()
		t.Cleanup(s.Close)

		inEachMode(t, func(t *testing.T, cfg Config) {
			_, err := download(t, cfg, s.URL)
			requireFailure(t, err, "certificate")
			assert.NotContains(t, err.Error(), "gave up")

			cfg.Client.TLS.CAPem = configopaque.String(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}))
			requireDownload(t, cfg, s.URL, oldData)
		})
	}
}

func TestEveryRequestHasTheHeadersAndPassword(t *testing.T) {
	inEachMode(t, func(t *testing.T, cfg Config) {
		cfg.Client.Headers.Set("X-Token", "secret")
		s := serve(t, cut(healthy), healthy)
		requireDownload(t, cfg, strings.Replace(s.URL, "//", "//me:pw@", 1), oldData)
		for _, header := range s.requests() {
			assert.Equal(t, "secret", header.Get("X-Token"))
			assert.Equal(t, "Basic bWU6cHc=", header.Get("Authorization"))
			assert.Equal(t, "identity", header.Get("Accept-Encoding"))
		}
	})
}

type extensions map[component.ID]component.Component

func (e extensions) GetExtensions() map[component.ID]component.Component { return e }

type bearer struct {
	component.StartFunc
	component.ShutdownFunc
	base http.RoundTripper
}

var _ extensionauth.HTTPClient = bearer{}

func (bearer) RoundTripper(base http.RoundTripper) (http.RoundTripper, error) {
	return bearer{base: base}, nil
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer secret")
	return b.base.RoundTrip(r)
}

func TestCredentialsStayWithTheirHost(t *testing.T) {
	other := serve(t, healthy)
	home := serve(t, reply(302, nil, "Location", "/moved"), reply(302, nil, "Location", other.URL))
	id := component.MustNewID("bearer")
	cfg := testConfig(RangesAuto)
	cfg.Client.Headers.Set("X-Token", "secret")
	cfg.Client.Auth = configoptional.Some(configauth.Config{AuthenticatorID: id})
	client, err := NewClient(t.Context(), cfg, extensions{id: bearer{}}, componenttest.NewNopTelemetrySettings())
	require.NoError(t, err)
	defer client.Close()

	body, err := client.Get(t.Context(), home.URL+"/?signature=secret", zap.NewNop())
	require.NoError(t, err)
	defer body.Close()
	got, err := io.ReadAll(body)
	require.NoError(t, err)
	requireBytes(t, oldData, got)

	require.Len(t, home.requests(), 2)
	for _, header := range home.requests() {
		assert.Equal(t, "secret", header.Get("X-Token"))
		assert.Equal(t, "Bearer secret", header.Get("Authorization"))
	}
	for name := range other.requests()[0] {
		assert.NotContains(t, other.requests()[0].Get(name), "secret", name)
	}
}

func TestRedirectLoopIsFinal(t *testing.T) {
	s := serve(t, reply(302, nil, "Location", "/"))
	_, err := download(t, testConfig(RangesAuto), s.URL)
	require.ErrorIs(t, err, errRedirects)
	assert.Len(t, s.requests(), maxRedirects+1)
}

func TestConnectionsAreReusedAndThenClosed(t *testing.T) {
	var opened, closed atomic.Int32
	s := httptest.NewUnstartedServer(healthy)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			opened.Add(1)
		case http.StateClosed:
			closed.Add(1)
		default:
		}
	}
	s.Start()
	defer s.Close()

	body := open(t.Context(), t, testConfig(RangesAlways), s.URL)
	_, err := io.Copy(io.Discard, body)
	require.NoError(t, err)
	assert.Less(t, opened.Load(), int32(50), "connections for 101 ranges")
	require.NoError(t, body.Close())
	body.res.client.Close()
	require.Eventually(t, func() bool { return closed.Load() == opened.Load() }, time.Minute, time.Millisecond)
}
