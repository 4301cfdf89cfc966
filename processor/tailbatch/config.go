package tailbatch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	contestWindow = 20_000

	summariesNominated = "nominated"
	summariesAll       = "all"

	onFullRefuse        = "refuse"
	onFullReleaseOldest = "release_oldest"
)

// Config says which traces to keep, and how long to wait for the evidence. The README lists its keys.
type Config struct {
	// Policies are written as in tail_sampling.
	Policies []policy.Config `mapstructure:"policies"`
	// Coordinator is the id of a coordinator extension. Unset, this node samples alone.
	Coordinator *component.ID `mapstructure:"coordinator"`
	// MaxMemoryMiB bounds the window.
	MaxMemoryMiB int `mapstructure:"max_memory_mib"`
	// SampleOnFirstMatch stops at the first policy that keeps a trace, as in tail_sampling.
	SampleOnFirstMatch bool `mapstructure:"sample_on_first_match"`
	// RecordPolicies writes every matching policy's name on the kept spans.
	RecordPolicies bool `mapstructure:"record_policies"`
	// RecordThreshold writes the W3C ot=th on the kept spans.
	RecordThreshold bool `mapstructure:"record_threshold"`

	// Window applies to jobs. The fields after it apply to live work.
	Window Window `mapstructure:"window"`

	// DecisionWait is how far apart the spans of one trace may arrive.
	DecisionWait time.Duration `mapstructure:"decision_wait"`
	// PeerTimeout is how long the window holds on for a silent peer, or an
	// unreachable coordinator. Zero means 3 x DecisionWait, and at least 10s.
	PeerTimeout time.Duration `mapstructure:"peer_timeout"`
	// MinPeers is how many other nodes there should be. With fewer, this one reports a problem, and goes on.
	MinPeers int `mapstructure:"min_peers"`
	// VerdictTTL is how long after a trace's last span its verdict is remembered.
	// Zero means 4 x DecisionWait, and at least a minute.
	VerdictTTL time.Duration `mapstructure:"verdict_ttl"`
	// Summaries is "nominated", or "all", which makes latency and span_count exact.
	Summaries string `mapstructure:"summaries"`
	// OnFull is what a full window does: "refuse" new spans, or "release_oldest".
	OnFull string `mapstructure:"on_full"`
	// MetadataKeys lists the client metadata that tells tenants apart, and travels on with their spans.
	MetadataKeys []string `mapstructure:"metadata_keys"`
	// DryRun hands on every span, marked with its verdict.
	DryRun bool `mapstructure:"dry_run"`
	// MaxLinkedTraces is how many traces one kept trace may keep by linking to them. Zero follows no link.
	MaxLinkedTraces int `mapstructure:"max_linked_traces"`
	// MaxKeptSpansPerSecond caps what the whole fleet keeps on evidence. Zero is no cap.
	MaxKeptSpansPerSecond int64 `mapstructure:"max_kept_spans_per_second"`
	// Storage is the id of a file_storage extension, whose directory gets the journal. With neither it nor Recall, spans are in memory only.
	Storage *component.ID `mapstructure:"storage"`
	// MaxDiskMiB bounds the journal, together with that of Recall.
	MaxDiskMiB int64 `mapstructure:"max_disk_mib"`
	// Recall asks for a journal too, and keeps dropped spans in it for a while, so that they can be brought back.
	Recall configoptional.Optional[Recall] `mapstructure:"recall"`
	// MaxServices is how many services are counted apart. The rest are counted as one.
	MaxServices int `mapstructure:"max_services"`
	// SpanMetrics and ServiceGraph count every span that is acknowledged, for a tailbatch_metrics receiver to report.
	SpanMetrics  configoptional.Optional[traffic.SpanMetrics]  `mapstructure:"span_metrics"`
	ServiceGraph configoptional.Optional[traffic.ServiceGraph] `mapstructure:"service_graph"`
	// Logs applies if a logs pipeline has this processor too.
	Logs Logs `mapstructure:"logs"`
	// DecisionLog writes a line for each verdict. Unset, there are none.
	DecisionLog configoptional.Optional[DecisionLog] `mapstructure:"decision_log"`

	Upstream Upstream `mapstructure:",squash"`

	_ struct{} // prevents unkeyed literals
}

// Window is how far apart the lines of one trace may lie without being read again. Unset, that is 20,000 lines.
type Window struct {
	// Lines measures it in span lines, for files whose line numbers line up.
	Lines int64 `mapstructure:"lines"`
	// SpanTime measures it between start times.
	SpanTime time.Duration `mapstructure:"span_time"`
	// Disorder is how far a start time may lie behind an earlier line's. Unset means SpanTime.
	Disorder *time.Duration `mapstructure:"disorder"`
	// Whole reads every source twice, and so needs no window. The other fields are then not used.
	Whole bool `mapstructure:"whole"`
	// Trust takes every trace to fit the window, as the contest's rules promise, and so spares the work of checking that.
	Trust bool `mapstructure:"trust"`
}

// Recall says where dropped spans are kept, and how many.
type Recall struct {
	// Directory gets the journal, unless Storage is set. It is created if it is missing. Empty means $XDG_STATE_HOME/tailbatch.
	Directory string `mapstructure:"directory"`
	// KeepFor is how long after they were dropped spans can be recalled. Zero keeps none.
	KeepFor time.Duration `mapstructure:"keep_for"`
	// MaxDiskMiB is added to the processor's own. The oldest dropped spans go first.
	MaxDiskMiB int64 `mapstructure:"max_disk_mib"`
}

// Validate checks the ranges.
func (r *Recall) Validate() error {
	switch {
	case r.KeepFor != 0 && r.KeepFor < time.Second || r.KeepFor > 7*24*time.Hour:
		return errors.New("keep_for must be 0, or 1s to 168h; give it a unit, as in 15m")
	case r.MaxDiskMiB < 0 || r.MaxDiskMiB > 1<<18:
		return errors.New("max_disk_mib must be 0 to 262144")
	}
	return nil
}

// DecisionLog bounds the lines.
type DecisionLog struct {
	MaxPerSecond int `mapstructure:"max_per_second"`
}

// Validate checks the range.
func (d *DecisionLog) Validate() error {
	if d.MaxPerSecond < 1 || d.MaxPerSecond > 100_000 {
		return errors.New("max_per_second must be 1 to 100000")
	}
	return nil
}

// Validate checks the ranges, and compiles the policies.
func (c *Config) Validate() error {
	const day = 24 * time.Hour
	switch {
	case c.MaxMemoryMiB < 1 || c.MaxMemoryMiB > 1<<20:
		return errors.New("max_memory_mib must be 1 to 1048576")
	case c.DecisionWait < time.Millisecond || c.DecisionWait > day:
		return errors.New("decision_wait must be 1ms to 24h; give it a unit, as in 30s")
	case c.PeerTimeout != 0 && (c.PeerTimeout < 5*c.heartbeat() || c.PeerTimeout > 7*day):
		return fmt.Errorf("peer_timeout must be at least five heartbeats (%v), and at most 168h", 5*c.heartbeat())
	case c.MinPeers < 0 || c.MinPeers > 0 && c.Coordinator == nil:
		return errors.New("min_peers must not be negative, and needs a coordinator")
	case c.VerdictTTL != 0 && (c.VerdictTTL < c.DecisionWait || c.VerdictTTL > 7*day):
		return errors.New("verdict_ttl must be at least decision_wait, and at most 168h")
	case c.Summaries != summariesNominated && c.Summaries != summariesAll:
		return fmt.Errorf("summaries must be nominated or all, not %q", c.Summaries)
	case c.OnFull != onFullRefuse && c.OnFull != onFullReleaseOldest:
		return fmt.Errorf("on_full must be refuse or release_oldest, not %q", c.OnFull)
	case c.MaxKeptSpansPerSecond < 0:
		return errors.New("max_kept_spans_per_second must not be negative")
	case c.MaxDiskMiB < 1 || c.MaxDiskMiB > 1<<30:
		return errors.New("max_disk_mib must be 1 to 1073741824")
	case c.MaxServices < 0 || c.MaxServices > 1000:
		return errors.New("max_services must be 0 to 1000")
	case c.MaxLinkedTraces < 0:
		return errors.New("max_linked_traces must not be negative")
	case c.Window != Window{} && c.Coordinator == nil:
		return errors.New("window is for jobs, which need a coordinator; live work uses decision_wait")
	case len(slices.Compact(c.tenantKeys())) != len(c.MetadataKeys):
		return errors.New("metadata_keys lists a key twice; case does not count")
	}
	_, err := c.Compile()
	return err
}

// Compile returns the policies for live work, with no telemetry. It is for this module's tools, and no part of the stable API.
func (c *Config) Compile() (*policy.Set, error) {
	quiet := component.TelemetrySettings{Logger: zap.NewNop(), MeterProvider: noop.NewMeterProvider(), TracerProvider: tracenoop.NewTracerProvider()}
	return policy.Compile(c.Policies, c.policyOptions(quiet))
}

// policyOptions are those of live work.
func (c *Config) policyOptions(telemetry component.TelemetrySettings) policy.Options {
	return policy.Options{
		Telemetry:      telemetry,
		FirstMatch:     c.SampleOnFirstMatch,
		RecordPolicies: c.RecordPolicies,
		Thresholds:     c.RecordThreshold,
		AllSummaries:   c.Summaries == summariesAll,
		TenantKeys:     c.tenantKeys(),
	}
}

// tenantKeys is MetadataKeys in a form that does not depend on how a node lists them.
func (c *Config) tenantKeys() []string {
	keys := make([]string, len(c.MetadataKeys))
	for i, key := range c.MetadataKeys {
		keys[i] = strings.ToLower(key)
	}
	slices.Sort(keys)
	return keys
}

// heartbeat is short beside the window, since a watermark lags by up to two.
func (c *Config) heartbeat() time.Duration {
	return min(max(c.DecisionWait/10, engine.Tick), time.Second)
}

// timeout is PeerTimeout, or its default.
func (c *Config) timeout() time.Duration {
	return cmp.Or(c.PeerTimeout, max(3*c.DecisionWait, 10*time.Second))
}

// TTL is VerdictTTL, or its default.
func (c *Config) TTL() time.Duration {
	return cmp.Or(c.VerdictTTL, max(4*c.DecisionWait, time.Minute))
}

// Core is the live settings, with their defaults worked out. It is for this module's tools, and no part of the stable API.
func (c *Config) Core(policies *policy.Set) core.Config {
	config := core.Config{
		Config: decide.Config{
			Policies: policies, Wait: c.DecisionWait, TTL: c.TTL(), AllSummaries: c.Summaries == summariesAll,
			DryRun: c.DryRun, MaxLinks: c.MaxLinkedTraces, MaxKeptRate: float64(c.MaxKeptSpansPerSecond),
		},
		Member:   peers.FleetConfig{Heartbeat: c.heartbeat(), Timeout: c.timeout()},
		MaxBytes: c.MaxMemoryMiB << 20, ReleaseOldest: c.OnFull == onFullReleaseOldest, TenantKeys: c.tenantKeys(), MaxServices: c.MaxServices, LogRules: c.Logs.rules(),
		Traffic: traffic.Config{Spans: c.SpanMetrics.Get(), Graph: c.ServiceGraph.Get(), Wait: c.DecisionWait},
	}
	if after := c.Upstream.DecisionWaitAfterRootReceived; after != nil && c.Coordinator == nil && *after < c.DecisionWait {
		config.AfterRoot = max(*after, 0)
	}
	if c.Storage != nil {
		config.DiskBytes = c.MaxDiskMiB << 20
	}
	if r := c.Recall.Get(); r != nil {
		config.KeepFor, config.DiskBytes = r.KeepFor, (c.MaxDiskMiB+r.MaxDiskMiB)<<20
	}
	return config
}

func (c *Config) countsTraffic() bool { return c.SpanMetrics.HasValue() || c.ServiceGraph.HasValue() }

// checkForJob refuses the settings that a job would have to ignore.
func (c *Config) checkForJob() error {
	if c.DryRun || c.MaxLinkedTraces > 0 || len(c.MetadataKeys) > 0 || c.OnFull != onFullRefuse || c.Storage != nil || c.MaxKeptSpansPerSecond > 0 || c.MinPeers > 0 || c.Recall.HasValue() || c.DecisionLog.HasValue() || c.countsTraffic() {
		return errors.New("decision_log, dry_run, max_kept_spans_per_second, max_linked_traces, metadata_keys, min_peers, on_full, recall, service_graph, span_metrics and storage are for live work, not for a job")
	}
	return nil
}

// Validate checks the ranges.
func (w *Window) Validate() error {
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

// clock is what a job measures its window by.
func (w *Window) clock() wire.Clock {
	if w.Whole {
		return wire.Clock{Whole: true, Window: math.MaxInt64}
	}
	if w.SpanTime == 0 {
		return wire.Clock{Window: cmp.Or(w.Lines, contestWindow), Trust: w.Trust}
	}
	return wire.Clock{ByTime: true, Window: w.SpanTime.Microseconds(), Disorder: cmp.Or(w.Disorder, &w.SpanTime).Microseconds(), Trust: w.Trust}
}
