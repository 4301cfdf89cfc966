package tailbatch

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
	"github.com/tailbatch/tailbatch/processor/tailbatch/internal/metadata"
)

// series maps the values of a metric's one attribute to their numbers.
type series = map[string]int64

// instruments are the metrics of one processor.
type instruments struct {
	*metadata.TelemetryBuilder
	id attribute.KeyValue
}

// startMetrics registers those that jobs and live work both have, and then their own. Call stop even after an error.
func (p *tailbatch) startMetrics(s *status.Stages, own func(instruments) error) (stop func(), err error) {
	b, err := metadata.NewTelemetryBuilder(p.settings.TelemetrySettings)
	if err != nil {
		return func() {}, err
	}
	m := instruments{b, attribute.String("processor", p.settings.ID.String())}
	return b.Shutdown, errors.Join(
		b.RegisterProcessorTailbatchWindowLimitCallback(m.one(func() int64 { return int64(p.config.MaxMemoryMiB) << 20 })),
		b.RegisterProcessorTailbatchStageTimeCallback(status.FloatGauges(m.id, "stage", func() map[string]float64 {
			return map[string]float64{"ingest": s.Ingest.Seconds(), "select": s.Select.Seconds(), "export": s.Export.Seconds(), "exchange": s.Exchange.Seconds()}
		})),
		own(m),
	)
}

func (m instruments) one(value func() int64) metric.Int64Callback {
	return func(_ context.Context, o metric.Int64Observer) error {
		o.Observe(value(), metric.WithAttributes(m.id))
		return nil
	}
}

func (m instruments) seconds(value func() time.Duration) metric.Float64Callback {
	return func(_ context.Context, o metric.Float64Observer) error {
		o.Observe(value().Seconds(), metric.WithAttributes(m.id))
		return nil
	}
}

func (m instruments) registerJob(s *window.Sampler, j *job.Job) error {
	return errors.Join(
		m.RegisterProcessorTailbatchWindowBytesCallback(m.one(func() int64 {
			held, _ := s.Bytes()
			return int64(held)
		})),
		m.RegisterProcessorTailbatchQueueBytesCallback(status.IntGauges(m.id, "stage", func() series {
			_, leaving := s.Bytes()
			return series{"select": int64(leaving), "exchange": int64(j.Log.Backlog())}
		})),
	)
}

// registerLive reads the engine in its first callback, for all that follow, so that the counts of one scrape balance.
func (m instruments) registerLive(l *live) error {
	var reading atomic.Pointer[core.Stats]
	reading.Store(l.engine.Stats())
	s := reading.Load
	return errors.Join(
		m.RegisterProcessorTailbatchSpansCallback(status.IntGauges(m.id, "outcome", func() series {
			reading.Store(l.engine.Stats())
			return series{
				"received": s().Received, "refused": s().Refused, "kept": s().Kept, "dropped": s().Dropped,
				"exported": s().Export.Exported, "lost": s().Export.Rejected + s().Export.Damaged, "recalled": s().Journal.Recalled,
			}
		})),
		m.RegisterProcessorTailbatchHeldSpansCallback(m.one(func() int64 { return s().Intake + s().Held + s().Export.Waiting })),
		m.RegisterProcessorTailbatchLostSpansCallback(status.IntGauges(m.id, "cause", func() series {
			return series{"rejected": s().Export.Rejected, "damaged": s().Export.Damaged}
		})),
		m.RegisterProcessorTailbatchHurriedSpansCallback(status.IntGauges(m.id, "reason", func() series {
			return series{"unconfirmed": s().Unconfirmed, "early": s().Early, "oversized": s().Oversized}
		})),
		m.RegisterProcessorTailbatchQueueBytesCallback(status.IntGauges(m.id, "stage", func() series {
			return series{"ingest": s().IntakeBytes, "export": s().Export.Bytes, "exchange": s().LogBacklog}
		})),
		m.RegisterProcessorTailbatchBackendOutageCallback(func(_ context.Context, o metric.Float64Observer) error {
			var answer, cause string
			if outage := s().Export.Outage; outage != nil {
				answer, cause = outage.Status, outage.LikelyCause()
			}
			o.Observe(s().Export.OutageFor.Seconds(), metric.WithAttributes(m.id, attribute.String("status", answer), attribute.String("likely_cause", cause)))
			return nil
		}),
		m.RegisterProcessorTailbatchCappedTracesCallback(m.one(func() int64 { return s().Capped })),
		m.RegisterProcessorTailbatchDamagedRecordsCallback(m.one(func() int64 { return s().DamagedRecords })),
		m.RegisterProcessorTailbatchRefusedRequestsCallback(m.one(func() int64 { return s().RefusedRequests })),
		m.RegisterProcessorTailbatchRefusalsCallback(status.IntGauges(m.id, "refusal", func() series { return l.engine.Refusals.ByReason() })),
		m.RegisterProcessorTailbatchLateSpansCallback(m.one(func() int64 { return s().Late })),
		m.RegisterProcessorTailbatchPartialTracesCallback(m.one(func() int64 { return s().Partial })),
		m.RegisterProcessorTailbatchWindowBytesCallback(m.one(func() int64 { return s().Bytes })),
		m.RegisterProcessorTailbatchWindowSpansCallback(m.one(func() int64 { return s().Held })),
		m.RegisterProcessorTailbatchWindowTracesCallback(m.one(func() int64 { return int64(s().Traces) })),
		m.RegisterProcessorTailbatchWindowLengthCallback(m.seconds(func() time.Duration { return s().Length })),
		m.RegisterProcessorTailbatchRulesCallback(m.one(func() int64 { return int64(len(s().Rules)) })),
		m.registerExchange(s),
		m.registerJournal(l.directory != "", s),
		m.registerRecall(l.config.Recall.HasValue(), s),
		m.registerTraffic(l.config.countsTraffic(), s),
		m.registerLogs(len(l.logsPipeline) > 0, s),
		m.registerPolicies(l, s),
		m.registerCosts(func() *status.Costs { return &s().Costs }),
	)
}

func (m instruments) registerExchange(s func() *core.Stats) error {
	return errors.Join(
		m.RegisterProcessorTailbatchPeersCallback(status.IntGauges(m.id, "policies", func() series {
			peers := series{"same": 0, "other": 0}
			for _, who := range s().Members {
				if who.IsPeer() && who.SamePolicies {
					peers["same"]++
				} else if who.IsPeer() {
					peers["other"]++
				}
			}
			return peers
		})),
		m.RegisterProcessorTailbatchMissingPeersCallback(m.one(func() int64 { return s().MissingPeers })),
		m.RegisterProcessorTailbatchExchangeVersionCallback(m.one(func() int64 { return wire.LiveVersion })),
		m.RegisterProcessorTailbatchExchangeBytesCallback(status.IntGauges(m.id, "direction", func() series {
			return series{"sent": s().SentBytes, "received": s().HeardBytes}
		})),
		m.RegisterProcessorTailbatchExchangeFaultsCallback(status.IntGauges(m.id, "fault", func() series {
			return series{"unreadable": s().Unreadable, "missed": s().Missed, "no_memory": s().Ignored}
		})),
		m.RegisterProcessorTailbatchExchangeLagCallback(m.seconds(func() (lag time.Duration) {
			for _, who := range s().Members {
				if who.Waited || who.Self {
					lag = max(lag, who.Lag)
				}
			}
			return lag
		})),
		m.RegisterProcessorTailbatchExchangeUpCallback(m.one(func() int64 { return oneIfNil(s().LogErr) })),
	)
}

// registerJournal has no series for a node without one, so that staying in memory on purpose sets off no alert.
func (m instruments) registerJournal(on bool, s func() *core.Stats) error {
	if !on {
		return nil
	}
	return errors.Join(
		m.RegisterProcessorTailbatchJournalDurableCallback(m.one(func() int64 { return oneIfNil(s().Journal.Failure) })),
		m.RegisterProcessorTailbatchUnwrittenSpansCallback(m.one(func() int64 { return s().Unwritten })),
		m.RegisterProcessorTailbatchJournalBytesCallback(m.one(func() int64 { return s().Journal.Bytes })),
		m.RegisterProcessorTailbatchJournalOwedBytesCallback(m.one(func() int64 { return s().Journal.OwedBytes })),
		m.RegisterProcessorTailbatchJournalLimitCallback(m.one(func() int64 { return s().Journal.Quota })),
		m.RegisterProcessorTailbatchJournalRoomCallback(m.one(func() int64 { return max(s().Journal.Room, 0) })),
	)
}

func oneIfNil(err error) int64 {
	if err != nil {
		return 0
	}
	return 1
}

// registerRecall has the faults without recall too, so that their alert finds a series on every node.
func (m instruments) registerRecall(on bool, s func() *core.Stats) error {
	err := m.RegisterProcessorTailbatchRecallFaultsCallback(status.IntGauges(m.id, "harm", func() series {
		r := &s().Journal
		return series{"slow_disk": r.SlowDisk, "unwritten": r.Unwritten, "unread": r.Missed, "damaged": r.Damaged, "unasked": r.Unasked}
	}))
	if !on {
		return err
	}
	return errors.Join(
		err,
		m.RegisterProcessorTailbatchRecallReachCallback(func(_ context.Context, o metric.Float64Observer) error {
			o.Observe(s().Journal.Reach.Minutes(), metric.WithAttributes(m.id))
			return nil
		}),
		m.RegisterProcessorTailbatchRecallSpansCallback(m.one(func() int64 { return s().Journal.Dropped })),
		m.RegisterProcessorTailbatchRecallDiskBytesCallback(m.one(func() int64 { return s().Journal.Bytes })),
		m.RegisterProcessorTailbatchRecallMemoryBytesCallback(m.one(func() int64 { return s().Journal.MemoryBytes })),
	)
}

func (m instruments) registerLogs(on bool, s func() *core.Stats) error {
	if !on {
		return nil
	}
	return errors.Join(
		m.RegisterProcessorTailbatchLogRecordsCallback(status.IntGauges(m.id, "outcome", func() series {
			l := &s().Logs
			return series{"received": l.Received, "refused": l.Refused, "kept": l.Kept, "dropped": l.Dropped, "exported": l.Export.Exported, "lost": l.Lost, "recalled": l.Recalled}
		})),
		m.RegisterProcessorTailbatchHeldLogRecordsCallback(m.one(func() int64 { return s().Logs.Waiting() })),
	)
}

func (m instruments) registerTraffic(on bool, s func() *core.Stats) error {
	if !on {
		return nil
	}
	return errors.Join(
		m.RegisterProcessorTailbatchMetricSeriesCallback(m.one(func() int64 { return s().Traffic.Series })),
		m.RegisterProcessorTailbatchOverflowSpansCallback(m.one(func() int64 { return s().Traffic.Overflown })),
		m.RegisterProcessorTailbatchUnpairedSpansCallback(status.IntGauges(m.id, "lacking", func() series {
			u := s().Traffic.Unpaired
			return series{"server": u.NoServer, "client": u.NoClient, "room": u.NoRoom}
		})),
	)
}

func (m instruments) registerPolicies(l *live, s func() *core.Stats) error {
	return errors.Join(
		m.RegisterProcessorTailbatchPolicyTimeCallback(status.FloatGauges(m.id, "policy", func() map[string]float64 {
			spent := map[string]float64{}
			timings := l.engine.Input.Timings
			for i := range timings.Spent {
				spent[l.config.Policies[i].Name] = timings.Spent[i].Seconds()
			}
			return spent
		})),
		m.RegisterProcessorTailbatchVerdictsCallback(func(_ context.Context, o metric.Int64Observer) error {
			for i, tally := range s().Tallies {
				// Only the verdicts that the policy can give, so that each series starts at 0.
				name, verdicts := s().Costs.Policies[i].Name, series{"keep": tally.Keeps}
				if name == "" {
					verdicts["pass"], verdicts["veto"] = tally.Passes, tally.Vetoes
				} else if l.config.Policies[i].Type == "drop" {
					verdicts = series{"veto": tally.Vetoes}
				}
				for verdict, n := range verdicts {
					o.Observe(n, metric.WithAttributes(m.id, attribute.String("policy", name), attribute.String("verdict", verdict)))
				}
			}
			return nil
		}),
	)
}

func (m instruments) registerCosts(costs func() *status.Costs) error {
	byPolicy := func(value func(status.PolicyCost) int64) metric.Int64Callback {
		return status.IntGauges(m.id, "policy", func() series {
			values := series{}
			for _, p := range costs().Policies {
				values[p.Name] += value(p)
			}
			return values
		})
	}
	byService := func(value func(status.Amount) int64) metric.Int64Callback {
		return func(_ context.Context, o metric.Int64Observer) error {
			for _, s := range costs().Services {
				name := attribute.String("span_service", s.Name)
				o.Observe(value(s.Received), metric.WithAttributes(m.id, name, attribute.String("stream", "received")))
				o.Observe(value(s.Kept), metric.WithAttributes(m.id, name, attribute.String("stream", "kept")))
			}
			return nil
		}
	}
	return errors.Join(
		m.RegisterProcessorTailbatchPolicySpansCallback(byPolicy(func(p status.PolicyCost) int64 { return p.Kept.Spans })),
		m.RegisterProcessorTailbatchPolicyBytesCallback(byPolicy(func(p status.PolicyCost) int64 { return p.Kept.Bytes })),
		m.RegisterProcessorTailbatchPolicyOnlySpansCallback(byPolicy(func(p status.PolicyCost) int64 { return p.Only.Spans })),
		m.RegisterProcessorTailbatchPolicyOnlyBytesCallback(byPolicy(func(p status.PolicyCost) int64 { return p.Only.Bytes })),
		m.RegisterProcessorTailbatchServiceSpansCallback(byService(func(a status.Amount) int64 { return a.Spans })),
		m.RegisterProcessorTailbatchServiceBytesCallback(byService(func(a status.Amount) int64 { return a.Bytes })),
	)
}
