package status

import (
	"errors"
	"time"

	"go.opentelemetry.io/collector/config/confighttp"
)

// Config says where the page is served, and how far back its plots reach.
type Config struct {
	confighttp.ServerConfig `mapstructure:",squash"`
	// History is the length of the plots. They have the same number of points whatever it is.
	History time.Duration `mapstructure:"history"`
	// AllowChanges turns on the routes that recall traces, and add and end rules.
	AllowChanges bool `mapstructure:"allow_changes"`

	_ struct{} // prevents unkeyed literals
}

// Validate checks the ranges.
func (c *Config) Validate() error {
	if c.History < 30*time.Second || c.History > 24*time.Hour {
		return errors.New("history must be 30s to 24h")
	}
	if c.AllowChanges && !c.Auth.HasValue() && !c.isLocal() {
		return errors.New("allow_changes needs auth, unless the endpoint is on loopback")
	}
	return nil
}
