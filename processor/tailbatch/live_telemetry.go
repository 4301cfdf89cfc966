package tailbatch

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tailbatch/tailbatch/internal/meter"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/window"
)

// counts is what the shell counts. The window counts the rest.
type counts struct {
	received, refused, lost, damaged  atomic.Int64
	sentBytes, heardBytes, unreadable atomic.Int64
	stages
}

// timeOneIn is how seldom a request is judged again, one policy at a time, under a clock.
// The real pass cannot be timed by policy: it answers all their questions span by span.
const timeOneIn = 256

// policyClocks estimates the time that each policy takes.
type policyClocks struct {
	requests   *atomic.Int64
	rehearsals []func(context.Context, ptrace.Traces)
	spent      []meter.Stopwatch
}

func newPolicyClocks(policies *policy.Set) policyClocks {
	c := policyClocks{requests: new(atomic.Int64)}
	for i := range policies.Describe() {
		c.rehearsals = append(c.rehearsals, policies.Rehearsal(uint16(i)))
	}
	c.spent = make([]meter.Stopwatch, len(c.rehearsals))
	return c
}

func (c *policyClocks) sample(ctx context.Context, td ptrace.Traces) {
	n := c.requests.Add(1)
	if n%timeOneIn != 1 {
		return
	}
	for i, rehearse := range c.rehearsals {
		began := time.Now()
		rehearse(ctx, td)
		c.spent[i].Add(time.Since(began) * time.Duration(min(n, timeOneIn)))
	}
}

// reading is the window at one moment.
type reading struct {
	window.Stats
	bytes, traces int64
	length        time.Duration
	members       []window.Member
	tallies       []window.Tally
}

func (s *liveShell) read() reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.window
	return reading{Stats: w.Stats, bytes: int64(w.Bytes()), traces: int64(w.Traces()), length: w.Length(), members: w.Members(), tallies: w.Tallies()}
}

func (r reading) peers() series {
	peers := series{"same": 0, "other": 0}
	for _, who := range r.members {
		switch {
		case who.Self || !who.Waited:
		case who.SamePolicies:
			peers["same"]++
		default:
			peers["other"]++
		}
	}
	return peers
}

func (r reading) lag() (lag time.Duration) {
	for _, who := range r.members {
		if who.Waited || who.Self {
			lag = max(lag, who.Lag)
		}
	}
	return lag
}

// policyName is empty for an index that is no policy's.
func (s *liveShell) policyName(index int) string {
	if index >= len(s.config.Policies) {
		return ""
	}
	return s.config.Policies[index].Name
}

// watch starts the metrics, and puts the processor on the status page.
func (s *liveShell) watch(set processor.Settings) (stop func(), err error) {
	stopMetrics, err := startInstruments(set, s.config, &s.counts.stages, func(m instruments) error {
		return errors.Join(s.registerWindow(m), s.registerExchange(m), s.registerPolicies(m))
	})
	if err != nil {
		return nil, err
	}
	hide := status.Show(s.host, set.ID.String(), s)
	return func() {
		hide()
		stopMetrics()
	}, nil
}

func (m instruments) seconds(value func() time.Duration) metric.Float64Callback {
	return func(_ context.Context, o metric.Float64Observer) error {
		o.Observe(value().Seconds(), metric.WithAttributes(m.id))
		return nil
	}
}

func (s *liveShell) registerWindow(m instruments) error {
	c := &s.counts
	return errors.Join(
		m.RegisterProcessorTailbatchSpansCallback(meter.Ints(m.id, "outcome", func() series {
			r := s.read()
			return series{"received": c.received.Load(), "refused": c.refused.Load(), "kept": r.Kept, "dropped": r.Dropped, "lost": c.lost.Load()}
		})),
		m.RegisterProcessorTailbatchHurriedSpansCallback(meter.Ints(m.id, "reason", func() series {
			r := s.read()
			return series{"unconfirmed": r.Unconfirmed, "early": r.Early, "oversized": r.Oversized}
		})),
		m.RegisterProcessorTailbatchQueueBytesCallback(meter.Ints(m.id, "stage", func() series {
			return series{"ingest": s.openBytes(), "export": int64(s.exports.backlog()), "exchange": int64(s.log.Backlog())}
		})),
		m.RegisterProcessorTailbatchCappedTracesCallback(m.one(func() int64 { return s.read().Capped })),
		m.RegisterProcessorTailbatchDamagedRecordsCallback(m.one(c.damaged.Load)),
		m.RegisterProcessorTailbatchLateSpansCallback(m.one(func() int64 { return s.read().Late })),
		m.RegisterProcessorTailbatchPartialTracesCallback(m.one(func() int64 { return s.read().Partial })),
		m.RegisterProcessorTailbatchWindowBytesCallback(m.one(func() int64 { return s.read().bytes })),
		m.RegisterProcessorTailbatchWindowSpansCallback(m.one(func() int64 { return s.read().Held })),
		m.RegisterProcessorTailbatchWindowTracesCallback(m.one(func() int64 { return s.read().traces })),
		m.RegisterProcessorTailbatchWindowLengthCallback(m.seconds(func() time.Duration { return s.read().length })),
	)
}

func (s *liveShell) registerExchange(m instruments) error {
	c := &s.counts
	return errors.Join(
		m.RegisterProcessorTailbatchPeersCallback(meter.Ints(m.id, "policies", func() series { return s.read().peers() })),
		m.RegisterProcessorTailbatchExchangeBytesCallback(meter.Ints(m.id, "direction", func() series {
			return series{"sent": c.sentBytes.Load(), "received": c.heardBytes.Load()}
		})),
		m.RegisterProcessorTailbatchExchangeFaultsCallback(meter.Ints(m.id, "fault", func() series {
			r := s.read()
			return series{"unreadable": c.unreadable.Load(), "missed": r.Missed, "no_memory": r.Ignored}
		})),
		m.RegisterProcessorTailbatchExchangeLagCallback(m.seconds(func() time.Duration { return s.read().lag() })),
		m.RegisterProcessorTailbatchExchangeUpCallback(m.one(func() int64 {
			if s.log.Err() != nil {
				return 0
			}
			return 1
		})),
	)
}

func (s *liveShell) registerPolicies(m instruments) error {
	return errors.Join(
		m.RegisterProcessorTailbatchPolicySpansCallback(meter.Ints(m.id, "policy", func() series {
			spans := series{}
			for i, tally := range s.read().tallies {
				spans[s.policyName(i)] = tally.KeptSpans
			}
			return spans
		})),
		m.RegisterProcessorTailbatchPolicyTimeCallback(meter.Floats(m.id, "policy", func() map[string]float64 {
			spent := map[string]float64{}
			for i := range s.clocks.spent {
				spent[s.policyName(i)] = s.clocks.spent[i].Seconds()
			}
			return spent
		})),
		m.RegisterProcessorTailbatchVerdictsCallback(func(_ context.Context, o metric.Int64Observer) error {
			for i, tally := range s.read().tallies {
				// Only the verdicts that the policy can give, so that each series starts at 0.
				verdicts := series{"keep": tally.Keeps}
				if name := s.policyName(i); name == "" {
					verdicts["pass"], verdicts["veto"] = tally.Passes, tally.Vetoes
				} else if s.config.Policies[i].Type == "drop" {
					verdicts = series{"veto": tally.Vetoes}
				}
				for verdict, n := range verdicts {
					o.Observe(n, metric.WithAttributes(m.id, attribute.String("policy", s.policyName(i)), attribute.String("verdict", verdict)))
				}
			}
			return nil
		}),
	)
}
