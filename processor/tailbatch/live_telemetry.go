package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/window"
	"github.com/tailbatch/tailbatch/processor/tailbatch/internal/metadata"
)

// counts is what the shell counts. The window counts the rest.
type counts struct {
	received, refused, lost, damaged  atomic.Int64
	sentBytes, heardBytes, unreadable atomic.Int64
}

// reading is the window at one moment.
type reading struct {
	window.Stats
	bytes, traces, samePeers, otherPeers int64
}

func (s *liveShell) read() reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := reading{Stats: s.window.Stats, bytes: int64(s.window.Bytes()), traces: int64(s.window.Traces())}
	for _, peer := range s.window.Peers() {
		if peer.SamePolicies {
			r.samePeers++
		} else {
			r.otherPeers++
		}
	}
	return r
}

// series maps the values of a metric's one attribute to their numbers.
type series map[string]int64

func (s *liveShell) startMetrics(set processor.Settings) (stop func(), err error) {
	b, err := metadata.NewTelemetryBuilder(set.TelemetrySettings)
	if err != nil {
		return nil, err
	}
	id := attribute.String("processor", set.ID.String())
	by := func(key string, values func(reading) series) metric.Int64Callback {
		return func(_ context.Context, o metric.Int64Observer) error {
			for value, n := range values(s.read()) {
				o.Observe(n, metric.WithAttributes(id, attribute.String(key, value)))
			}
			return nil
		}
	}
	one := func(value func(reading) int64) metric.Int64Callback {
		return func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(value(s.read()), metric.WithAttributes(id))
			return nil
		}
	}
	c := &s.counts
	err = errors.Join(
		b.RegisterProcessorTailbatchSpansCallback(by("outcome", func(r reading) series {
			return series{"received": c.received.Load(), "refused": c.refused.Load(), "kept": r.Kept, "dropped": r.Dropped, "lost": c.lost.Load()}
		})),
		b.RegisterProcessorTailbatchHurriedSpansCallback(by("reason", func(r reading) series {
			return series{"unconfirmed": r.Unconfirmed, "early": r.Early, "oversized": r.Oversized}
		})),
		b.RegisterProcessorTailbatchPeersCallback(by("policies", func(r reading) series {
			return series{"same": r.samePeers, "other": r.otherPeers}
		})),
		b.RegisterProcessorTailbatchExchangeBytesCallback(by("direction", func(reading) series {
			return series{"sent": c.sentBytes.Load(), "received": c.heardBytes.Load()}
		})),
		b.RegisterProcessorTailbatchExchangeFaultsCallback(by("fault", func(r reading) series {
			return series{"unreadable": c.unreadable.Load(), "missed": r.Missed, "no_memory": r.Ignored}
		})),
		b.RegisterProcessorTailbatchCappedTracesCallback(one(func(r reading) int64 { return r.Capped })),
		b.RegisterProcessorTailbatchDamagedRecordsCallback(one(func(reading) int64 { return c.damaged.Load() })),
		b.RegisterProcessorTailbatchLateSpansCallback(one(func(r reading) int64 { return r.Late })),
		b.RegisterProcessorTailbatchPartialTracesCallback(one(func(r reading) int64 { return r.Partial })),
		b.RegisterProcessorTailbatchWindowBytesCallback(one(func(r reading) int64 { return r.bytes })),
		b.RegisterProcessorTailbatchWindowSpansCallback(one(func(r reading) int64 { return r.Held })),
		b.RegisterProcessorTailbatchWindowTracesCallback(one(func(r reading) int64 { return r.traces })),
	)
	if err != nil {
		b.Shutdown()
	}
	return b.Shutdown, err
}

// outageAfter lets a connection, or a reconnection, pass without a word.
const outageAfter = 2 * time.Second

// health turns changes in the exchange into the component's status and the log.
type health struct {
	shell     *liveShell
	reachedAt time.Duration
	out       bool
	others    []string
}

func (h *health) check(peers []window.Peer) {
	s := h.shell
	switch err := s.log.Err(); {
	case err == nil:
		if h.reachedAt = s.now(); h.out {
			h.out = false
			s.logger.Info("The coordinator is back")
			componentstatus.ReportStatus(s.host, componentstatus.NewEvent(componentstatus.StatusOK))
		}
	case !h.out && s.now()-h.reachedAt > outageAfter:
		h.out = true
		s.logger.Warn("The coordinator is out of reach; the window holds on until peer_timeout", zap.Error(err))
		componentstatus.ReportStatus(s.host, componentstatus.NewRecoverableErrorEvent(fmt.Errorf("the coordinator is out of reach: %w", err)))
	}

	var others []string
	for _, peer := range peers {
		if !peer.SamePolicies {
			others = append(others, peer.Node)
		}
	}
	if slices.Sort(others); slices.Equal(others, h.others) {
		return
	}
	if h.others = others; len(others) > 0 {
		s.logger.Warn("Peers have other policies; verdicts are shared with them, but evidence is not", zap.Strings("nodes", others))
	} else {
		s.logger.Info("All peers have this node's policies again")
	}
}
