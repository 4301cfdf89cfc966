package audit

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"github.com/tailbatch/tailbatch/internal/status"
)

// DecisionLog writes a line for each verdict, at a bounded rate, and never makes the core wait for the log's output.
// It is for one writer at a time.
type DecisionLog struct {
	limiter *rate.Limiter
	skipped int64
	lines   chan []zap.Field
	closed  chan struct{}
}

// NewDecisionLog allows twice the rate for a moment, since traces are dropped in bursts.
func NewDecisionLog(logger *zap.Logger, perSecond int) *DecisionLog {
	l := &DecisionLog{limiter: rate.NewLimiter(rate.Limit(perSecond), 2*perSecond), lines: make(chan []zap.Field, 2*perSecond), closed: make(chan struct{})}
	go func() {
		defer close(l.closed)
		for fields := <-l.lines; fields != nil; fields = <-l.lines {
			// The logger's own Check would sample them: the Collector's lets through 1 in 100 of a message that repeats.
			if core := logger.Core(); core.Enabled(zap.InfoLevel) {
				_ = core.Write(zapcore.Entry{Level: zap.InfoLevel, Time: time.Now(), Message: "Verdict"}, fields) // there is nowhere else to say so
			}
		}
	}()
	return l
}

// Write gives a trace that is not kept only the half of the burst that keeps leave unused, so that they cannot crowd those out.
func (l *DecisionLog) Write(id pcommon.TraceID, s status.Finding) {
	now := time.Now()
	if len(l.lines) == cap(l.lines) || !s.State.IsKept() && l.limiter.TokensAt(now) < float64(l.limiter.Burst()/2+1) || !l.limiter.AllowN(now, 1) {
		l.skipped++
		return
	}
	fields := []zap.Field{zap.Stringer("trace_id", id), zap.String("state", string(s.State)), zap.Int64("spans", s.Counts.Received)}
	add := func(when bool, field zap.Field) {
		if when {
			fields = append(fields, field)
		}
	}
	add(len(s.Policies) > 0, zap.Strings("policies", s.Policies))
	add(s.KeptBy != "", zap.String("kept_by", s.KeptBy))
	add(s.Linked, zap.Bool("linked", true))
	add(s.Capped, zap.Bool("capped", true))
	add(s.Budget.Policy != "", zap.String("budget", s.Budget.Policy))
	add(s.Budget.Share != "", zap.String("share", s.Budget.Share))
	add(len(s.Evidence) > 0, zap.Strings("evidence", s.Evidence))
	add(s.Tenant != "", zap.String("tenant", s.Tenant))
	add(l.skipped > 0, zap.Int64("skipped_before", l.skipped))
	l.lines <- fields
	l.skipped = 0
}

// Close waits for the lines so far. Later ones go nowhere.
func (l *DecisionLog) Close() {
	l.lines <- nil
	<-l.closed
}
