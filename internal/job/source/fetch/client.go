// Package fetch reads one version of a URL's bytes, exactly, from servers that stall and break.
//
// A Body reads through one stream (stream.go) or through parallel ranges (ranges.go), and
// mode_chooser.go chooses between them. Every response is checked against the first (version.go).
package fetch

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configmiddleware"
	"go.opentelemetry.io/collector/extension/extensionmiddleware"
)

const maxRedirects = 10

var errRedirects = errors.New("too many redirects")

// Client fetches URLs over shared connections. It is safe for concurrent use.
type Client struct {
	cfg  Config
	http *http.Client
	bare *http.Client // only for closing idle connections

	hedgesSent, hedgesWon atomic.Int64
}

// NewClient loads the TLS files and finds the extensions that cfg names. cfg must be valid.
func NewClient(ctx context.Context, cfg Config, host component.Host, set component.TelemetrySettings) (*Client, error) {
	tap, tapID := &transportTap{}, component.MustNewID("transport_tap")
	extensions := map[component.ID]component.Component{tapID: tap}
	maps.Copy(extensions, host.GetExtensions())
	tapped := cfg.Client
	tapped.Middlewares = append(slices.Clone(tapped.Middlewares), configmiddleware.Config{ID: tapID})

	client, err := tapped.ToClient(ctx, extensions, set)
	if err != nil {
		return nil, err
	}
	if transport, ok := tap.transport.(*http.Transport); ok {
		readBlocking(transport)
	}
	client.Transport = redirectGuard{configured: client.Transport, bare: tap.transport}
	client.CheckRedirect = func(req *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return errRedirects
		}
		req.Header.Del("Referer") // it would repeat a signed query
		return nil
	}
	return &Client{cfg: cfg, http: client, bare: &http.Client{Transport: tap.transport}}, nil
}

// Hedges counts the ranges that were requested again, and those whose second request finished first.
func (c *Client) Hedges() (sent, won int64) { return c.hedgesSent.Load(), c.hedgesWon.Load() }

// Close drops idle connections. Close every Body first.
func (c *Client) Close() { c.bare.CloseIdleConnections() }

// transportTap is the innermost middleware, and only notes the transport that it is given.
// confighttp hides that transport in wrappers that do not pass on CloseIdleConnections.
type transportTap struct {
	component.StartFunc
	component.ShutdownFunc
	transport http.RoundTripper
}

func (t *transportTap) GetHTTPRoundTripper(context.Context) (extensionmiddleware.WrapHTTPRoundTripperFunc, error) {
	return func(_ context.Context, base http.RoundTripper) (http.RoundTripper, error) {
		t.transport = base
		return base, nil
	}, nil
}

// redirectGuard keeps the configured headers and auth, which confighttp adds to every hop,
// from following a redirect to another host or out of TLS.
type redirectGuard struct {
	configured, bare http.RoundTripper
}

func (f redirectGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	first := req
	for first.Response != nil {
		first = first.Response.Request
	}
	if req.URL.Host != first.URL.Host || (first.URL.Scheme == "https" && req.URL.Scheme != "https") {
		return f.bare.RoundTrip(req)
	}
	return f.configured.RoundTrip(req)
}
