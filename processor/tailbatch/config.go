package tailbatch

import "github.com/tailbatch/tailbatch/internal/settings"

// Config says which traces to keep, and how long to wait for the evidence. The README lists its keys.
type Config settings.Config

// Validate checks the ranges, and compiles the policies.
func (c *Config) Validate() error { return (*settings.Config)(c).Validate() }
