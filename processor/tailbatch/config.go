package tailbatch

import (
	"cmp"
	"errors"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const contestWindow = 20_000

// Config says which traces to keep, and how long to wait for the evidence.
type Config struct {
	// Policies are written as in tail_sampling.
	Policies []policy.Config `mapstructure:"policies"`
	// Coordinator is the id of a coordinator extension. Unset, this node samples alone.
	Coordinator *component.ID `mapstructure:"coordinator"`
	// MaxMemoryMiB bounds the window.
	MaxMemoryMiB int `mapstructure:"max_memory_mib"`
	// Window applies to jobs.
	Window windowConfig `mapstructure:"window"`

	_ struct{} // prevents unkeyed literals
}

// windowConfig is how far apart the lines of one trace may lie. Unset, that is 20,000 lines.
type windowConfig struct {
	// Lines measures it in span lines, for files whose line numbers line up.
	Lines int64 `mapstructure:"lines"`
	// SpanTime measures it between start times.
	SpanTime time.Duration `mapstructure:"span_time"`
	// Disorder is how far a start time may lie behind an earlier line's. Unset means SpanTime.
	Disorder *time.Duration `mapstructure:"disorder"`
}

// Validate checks the ranges, and compiles the policies.
func (c *Config) Validate() error {
	if c.MaxMemoryMiB < 1 || c.MaxMemoryMiB > 1<<20 {
		return errors.New("max_memory_mib must be 1 to 1048576")
	}
	quiet := component.TelemetrySettings{Logger: zap.NewNop(), MeterProvider: noop.NewMeterProvider(), TracerProvider: tracenoop.NewTracerProvider()}
	_, err := policy.Compile(c.Policies, c.policyOptions(quiet))
	return err
}

func (c *Config) policyOptions(telemetry component.TelemetrySettings) policy.Options {
	return policy.Options{Telemetry: telemetry}
}

func (w *windowConfig) Validate() error {
	switch {
	case w.Lines < 0 || w.Lines > 1<<40:
		return errors.New("lines must be 1 to 2^40")
	case w.SpanTime != 0 && w.SpanTime < time.Microsecond:
		return errors.New("span_time must be at least 1us; give it a unit, as in 30s")
	case w.Lines > 0 && w.SpanTime > 0:
		return errors.New("set lines or span_time, not both")
	case w.Disorder != nil && (*w.Disorder < 0 || w.SpanTime == 0):
		return errors.New("disorder goes with span_time, and must not be negative")
	}
	return nil
}

func (w *windowConfig) clock() wire.Clock {
	if w.SpanTime == 0 {
		return wire.Clock{Window: cmp.Or(w.Lines, contestWindow)}
	}
	return wire.Clock{ByTime: true, Window: w.SpanTime.Microseconds(), Disorder: cmp.Or(w.Disorder, &w.SpanTime).Microseconds()}
}
