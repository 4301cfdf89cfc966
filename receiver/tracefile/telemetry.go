package tracefile

import (
	"errors"

	"go.opentelemetry.io/otel/attribute"

	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/receiver/tracefile/internal/metadata"
)

// stages is where the streams' time goes.
type stages struct{ read, scan, deliver status.Stopwatch }

func (r *tracefile) startMetrics() (err error) {
	if r.metrics, err = metadata.NewTelemetryBuilder(r.telemetry); err != nil {
		return err
	}
	id := attribute.String("receiver", r.id.String())
	return errors.Join(
		r.metrics.RegisterReceiverTracefileHedgesCallback(status.IntGauges(id, "outcome", func() map[string]int64 {
			sent, won := r.opener.Hedges()
			return map[string]int64{"sent": sent, "won": won}
		})),
		r.metrics.RegisterReceiverTracefileStageTimeCallback(status.FloatGauges(id, "stage", func() map[string]float64 {
			return map[string]float64{"read": r.stages.read.Seconds(), "scan": r.stages.scan.Seconds(), "deliver": r.stages.deliver.Seconds()}
		})),
	)
}
