package status

import (
	"errors"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/collector/config/configgrpc"
	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/collector/confmap"
)

const idPlaceholder = "{trace_id}"

// Config says where the page is served, and how far back its plots reach.
type Config struct {
	confighttp.ServerConfig `mapstructure:",squash"`
	// History is how long the plots grow. They have the same number of points whatever it is.
	History time.Duration `mapstructure:"history"`
	// AllowChanges turns on the routes that recall traces, and add and end rules. A config that leaves it out has it on loopback.
	AllowChanges bool `mapstructure:"allow_changes"`
	// AllowSearch turns on all that shows what spans contain. A config that leaves it out has it with auth, or with AllowChanges.
	AllowSearch bool `mapstructure:"allow_search"`
	// Query serves Jaeger's remote storage API. It has the page's auth, unless it has one of its own.
	Query configoptional.Optional[configgrpc.ServerConfig] `mapstructure:"query"`
	// TraceURL links a kept trace to the backend, with its id in place of {trace_id}.
	TraceURL string `mapstructure:"trace_url"`

	_ struct{} // prevents unkeyed literals
}

// Unmarshal gives allow_changes and allow_search their defaults, which depend on the other keys.
func (c *Config) Unmarshal(conf *confmap.Conf) error {
	if err := conf.Unmarshal(c); err != nil {
		return err
	}
	if conf.Get("allow_changes") == nil {
		c.AllowChanges = c.isOnLoopback()
	}
	if conf.Get("allow_search") == nil {
		c.AllowSearch = c.AllowChanges || c.Auth.HasValue()
	}
	return nil
}

// queryServer is nil if there is none.
func (c *Config) queryServer() *configgrpc.ServerConfig {
	if !c.Query.HasValue() {
		return nil
	}
	server := *c.Query.Get()
	server.IncludeMetadata = true // a tenant's header narrows a query
	if !server.Auth.HasValue() && c.Auth.HasValue() {
		server.Auth = configoptional.Some(c.Auth.Get().Config)
	}
	return &server
}

// Validate checks the ranges.
func (c *Config) Validate() error {
	if c.History < 30*time.Second || c.History > 24*time.Hour {
		return errors.New("history must be 30s to 24h")
	}
	if c.AllowChanges && c.isOpenToAll() {
		return errors.New("allow_changes needs auth, unless the endpoint is on loopback; with preset:gateway, set STATUS_PASSWORD or leave ALLOW_CHANGES out")
	}
	if c.AllowSearch && c.isOpenToAll() {
		return errors.New("allow_search needs auth, unless the endpoint is on loopback")
	}
	if q := c.queryServer(); q != nil && !q.Auth.HasValue() && !isLoopbackEndpoint(q.NetAddr.Endpoint) {
		return errors.New("query needs auth, unless its endpoint is on loopback; with preset:gateway, set STATUS_PASSWORD beside QUERY_ENDPOINT")
	}
	if q := c.queryServer(); q != nil && !q.Auth.HasValue() && !c.AllowSearch && c.isOnLoopback() {
		return errors.New("query would show spans that the page hides; give it auth, or with preset:gateway set STATUS_PASSWORD or leave ALLOW_CHANGES out")
	}
	if c.TraceURL == "" {
		return nil
	}
	// The errors leave the URL out, since it may have a password.
	switch u, err := url.Parse(c.linkTo("0")); {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || !strings.Contains(c.TraceURL, idPlaceholder):
		return errors.New("trace_url must be an http or https URL with " + idPlaceholder + " in it")
	case u.User != nil:
		return errors.New("trace_url must have no user or password, since the page shows it")
	}
	return nil
}

// linkTo returns a trace's page in the backend. It is empty without trace_url.
func (c *Config) linkTo(id string) string { return strings.ReplaceAll(c.TraceURL, idPlaceholder, id) }
