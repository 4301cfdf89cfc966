package status

import (
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Stopwatch sums durations. It is safe for concurrent use.
type Stopwatch struct{ total atomic.Int64 }

// Add adds a duration.
func (s *Stopwatch) Add(d time.Duration) { s.total.Add(int64(d)) }

// Since adds the time since a moment.
func (s *Stopwatch) Since(began time.Time) { s.Add(time.Since(began)) }

// Seconds is the sum so far.
func (s *Stopwatch) Seconds() float64 { return time.Duration(s.total.Load()).Seconds() }

// Stages times the steps that jobs and live work have in common.
type Stages struct{ Ingest, Select, Export, Exchange Stopwatch }

// IntGauges reports one series for each entry of values, whose key becomes the attribute key.
func IntGauges(owner attribute.KeyValue, key string, values func() map[string]int64) metric.Int64Callback {
	return observe[int64, metric.Int64Observer](owner, key, values)
}

// FloatGauges is like IntGauges.
func FloatGauges(owner attribute.KeyValue, key string, values func() map[string]float64) metric.Float64Callback {
	return observe[float64, metric.Float64Observer](owner, key, values)
}

type observer[N int64 | float64] interface {
	Observe(N, ...metric.ObserveOption)
}

func observe[N int64 | float64, O observer[N]](owner attribute.KeyValue, key string, values func() map[string]N) func(context.Context, O) error {
	return func(_ context.Context, o O) error {
		for value, n := range values() {
			o.Observe(n, metric.WithAttributes(owner, attribute.String(key, value)))
		}
		return nil
	}
}
