// Package host has every workaround for something that the Collector does not offer its components.
// Each file says what is missing. The tests run a real Collector, so they fail if an upgrade breaks a workaround.
//
// The Collector builds its config providers and converters apart from its components, and builds the components anew at a
// reload. So what passes between them here belongs to the process, and a process may run one collector at a time.
package host

import (
	"sync"

	"go.opentelemetry.io/collector/component"
)

var process struct {
	sync.Mutex
	// config is nil until the pipelinecheck converter has seen one.
	config *config
	// providerOpen says that the preset provider has been made, and not shut down.
	providerOpen bool
	parked       map[place]parkedWindow
	// usualGCPercent comes back when there are no fullWindows.
	fullWindows, usualGCPercent int
}

// place is a processor in one pipeline.
type place struct {
	processor component.ID
	pipeline  string
}

// IsComplete reports whether the distribution has the converter and the provider that this package learns from.
// Without them every request is decoded, and a reload is taken for a stop.
func IsComplete() bool {
	process.Lock()
	defer process.Unlock()
	return process.config != nil && process.providerOpen
}
