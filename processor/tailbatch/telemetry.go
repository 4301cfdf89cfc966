package tailbatch

import (
	"context"
	"errors"

	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tailbatch/tailbatch/internal/meter"
	"github.com/tailbatch/tailbatch/processor/tailbatch/internal/metadata"
)

// stages times the steps that jobs and live work have in common.
type stages struct{ ingesting, selecting, exporting, exchanging meter.Stopwatch }

// series maps the values of a metric's one attribute to their numbers.
type series = map[string]int64

// instruments are the metrics of one processor.
type instruments struct {
	*metadata.TelemetryBuilder
	id attribute.KeyValue
}

// startInstruments registers the metrics that both shells have, and then the shell's own.
func startInstruments(set processor.Settings, c *Config, s *stages, own func(instruments) error) (stop func(), err error) {
	b, err := metadata.NewTelemetryBuilder(set.TelemetrySettings)
	if err != nil {
		return nil, err
	}
	m := instruments{b, attribute.String("processor", set.ID.String())}
	err = errors.Join(
		b.RegisterProcessorTailbatchWindowLimitCallback(m.one(func() int64 { return int64(c.MaxMemoryMiB) << 20 })),
		b.RegisterProcessorTailbatchStageTimeCallback(meter.Floats(m.id, "stage", func() map[string]float64 {
			return map[string]float64{
				"ingest": s.ingesting.Seconds(), "select": s.selecting.Seconds(), "export": s.exporting.Seconds(), "exchange": s.exchanging.Seconds(),
			}
		})),
		own(m),
	)
	if err != nil {
		b.Shutdown()
	}
	return b.Shutdown, err
}

func (m instruments) one(value func() int64) metric.Int64Callback {
	return func(_ context.Context, o metric.Int64Observer) error {
		o.Observe(value(), metric.WithAttributes(m.id))
		return nil
	}
}

func (s *jobShell) startMetrics(p *tailbatch) (stop func(), err error) {
	bytes := func() (held, leaving int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.window.Bytes()
	}
	return startInstruments(p.settings, p.config, &s.stages, func(m instruments) error {
		return errors.Join(
			m.RegisterProcessorTailbatchWindowBytesCallback(m.one(func() int64 {
				held, _ := bytes()
				return int64(held)
			})),
			m.RegisterProcessorTailbatchQueueBytesCallback(meter.Ints(m.id, "stage", func() series {
				_, leaving := bytes()
				return series{"select": int64(leaving), "exchange": int64(s.job.Log.Backlog())}
			})),
		)
	})
}
