package status

import (
	"go.opentelemetry.io/collector/component"
)

type page struct {
	component.StartFunc
	component.ShutdownFunc
	config    *Config
	telemetry component.TelemetrySettings
}
