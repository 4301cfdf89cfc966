package settings

import (
	"time"

	"go.uber.org/zap"
)

// Upstream takes the keys of tail_sampling that have no work to do here,
// so that a renamed block loads. Nil means not set.
type Upstream struct {
	NumTraces                     *uint64        `mapstructure:"num_traces"`
	ExpectedNewTracesPerSec       *uint64        `mapstructure:"expected_new_traces_per_sec"`
	BlockOnOverflow               *bool          `mapstructure:"block_on_overflow"`
	DecisionWaitAfterRootReceived *time.Duration `mapstructure:"decision_wait_after_root_received"`
	DecisionCache                 *decisionCache `mapstructure:"decision_cache"`
	TailStorage                   *string        `mapstructure:"tail_storage"`
	SamplingStrategy              *string        `mapstructure:"sampling_strategy"`
	DropPendingTracesOnShutdown   *bool          `mapstructure:"drop_pending_traces_on_shutdown"`
	MaximumTraceSizeBytes         *uint64        `mapstructure:"maximum_trace_size_bytes"`
	NumShards                     *uint32        `mapstructure:"num_shards"`
}

type decisionCache struct {
	SampledCacheSize    int `mapstructure:"sampled_cache_size"`
	NonSampledCacheSize int `mapstructure:"non_sampled_cache_size"`
}

// Warn names what replaces each key that is set.
func (u *Upstream) Warn(logger *zap.Logger) {
	for _, k := range []struct {
		set          bool
		key, instead string
	}{
		{u.NumTraces != nil, "num_traces", "max_memory_mib bounds the window, in bytes"},
		{u.ExpectedNewTracesPerSec != nil, "expected_new_traces_per_sec", "tables grow as needed, within max_memory_mib"},
		{u.BlockOnOverflow != nil, "block_on_overflow", "on_full chooses: refuse pushes back on senders, release_oldest does not"},
		{u.DecisionWaitAfterRootReceived != nil, "decision_wait_after_root_received", "a keep that nothing can overturn is released at once, and the rest wait decision_wait"},
		{u.DecisionCache != nil, "decision_cache", "verdicts are always remembered, for verdict_ttl"},
		{u.TailStorage != nil, "tail_storage", "storage takes any storage extension, such as file_storage"},
		{u.SamplingStrategy != nil, "sampling_strategy", "spans are judged as they arrive, and verdicts cover the whole trace"},
		{u.DropPendingTracesOnShutdown != nil, "drop_pending_traces_on_shutdown", "a stopping node waits for its peers' verdicts, and then decides on what it knows"},
		{u.MaximumTraceSizeBytes != nil, "maximum_trace_size_bytes", "one trace may hold a quarter of max_memory_mib; a drop policy with span_count drops large traces"},
		{u.NumShards != nil, "num_shards", "policies already run on the receivers' goroutines"},
	} {
		if k.set {
			logger.Warn("This tail_sampling setting has no effect", zap.String("key", k.key), zap.String("instead", k.instead))
		}
	}
}
