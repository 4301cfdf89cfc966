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
		case !c.Auth.HasValue() && !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			// A site whose name has come to resolve to loopback is, to a browser, the same origin.
			http.Error(w, "without auth on tailbatch_status, changes must be addressed to localhost or a loopback address", http.StatusForbidden)
		default:
			change(w, r)
		}
	}
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback() || strings.EqualFold(host, "localhost")
}

func (c *Config) isOnLoopback() bool {
	host, _, _ := net.SplitHostPort(c.NetAddr.Endpoint) // A bad endpoint gives no host, which is not loopback.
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
