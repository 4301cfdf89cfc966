package status

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"go.opentelemetry.io/collector/client"
	"go.uber.org/zap"
)

// authorizeChange wraps each route that changes anything, and refuses the requests that may not.
func (c *Config) authorizeChange(change http.HandlerFunc) http.HandlerFunc {
	sites := http.NewCrossOriginProtection()
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !c.AllowChanges:
			http.Error(w, "this page is read-only; set ALLOW_CHANGES=true (allow_changes: true on tailbatch_status), and off loopback STATUS_PASSWORD (auth) too", http.StatusForbidden)
		case sites.Check(r) != nil:
			http.Error(w, "another site's page may not make changes", http.StatusForbidden)
		case !c.Auth.HasValue() && !isAddressedToLoopback(r.Host):
			http.Error(w, "without auth on tailbatch_status, changes must be addressed to localhost or a loopback address", http.StatusForbidden)
		default:
			change(w, r)
		}
	}
}

// forbiddenError is a request that the guards do not let through.
type forbiddenError string

func (e forbiddenError) Error() string { return string(e) }

const errNotAddressedHere forbiddenError = "without auth on tailbatch_status, a request for spans must be addressed to localhost or a loopback address"

// checkSearch guards all that shows what spans contain. Another site may link to it, but not fetch it, whatever the server's CORS allows.
func (c *Config) checkSearch(r *http.Request) error {
	switch site := r.Header.Get("Sec-Fetch-Site"); {
	case !c.AllowSearch:
		return forbiddenError("this page does not show what spans contain; set STATUS_PASSWORD (auth on tailbatch_status), or on loopback allow_search: true")
	case (site == "cross-site" || site == "same-site" || r.Header.Get("Origin") != "" && site == "") && r.Header.Get("Sec-Fetch-Dest") != "document":
		return forbiddenError("another site's page may not read spans")
	case !c.Auth.HasValue() && !isAddressedToLoopback(r.Host):
		return errNotAddressedHere
	}
	return nil
}

// isAddressedToLoopback takes a Host header. A site whose name has come to resolve to loopback is, to a browser, the same origin.
func isAddressedToLoopback(host string) bool { return isLoopback((&url.URL{Host: host}).Hostname()) }

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback() || strings.EqualFold(host, "localhost")
}

func (c *Config) isOnLoopback() bool { return isLoopbackEndpoint(c.NetAddr.Endpoint) }

func isLoopbackEndpoint(endpoint string) bool {
	host, _, _ := net.SplitHostPort(endpoint) // A bad endpoint gives no host, which is not loopback.
	return isLoopback(host)
}

// isOpenToAll reports whether anyone on the network can read the page.
func (c *Config) isOpenToAll() bool {
	return !c.Auth.HasValue() && !c.isOnLoopback() && !strings.HasPrefix(string(c.NetAddr.Transport), "unix")
}

// requester returns log fields that say who made a request. The stock authenticators name a user under one of two keys.
func requester(r *http.Request) []zap.Field {
	fields := []zap.Field{zap.String("from", r.RemoteAddr)}
	if auth := client.FromContext(r.Context()).Auth; auth != nil {
		for _, key := range []string{"username", "subject"} {
			if user, ok := auth.GetAttribute(key).(string); ok && user != "" {
				return append(fields, zap.String("user", user))
			}
		}
	}
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		fields = append(fields, zap.String("user", r.TLS.VerifiedChains[0][0].Subject.CommonName))
	}
	return fields
}
