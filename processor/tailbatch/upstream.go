package tailbatch

import "time"

// Upstream takes the other keys of tail_sampling, so that a renamed block loads. Nil means not set.
// Only DecisionWaitAfterRootReceived has work to do here, on a node that samples alone.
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

// Unused is a key that is set and has no effect, and what to do instead.
type Unused struct{ Key, Instead string }

// Unused lists them. alone says that there is no coordinator.
func (u *Upstream) Unused(alone bool) (unused []Unused) {
	for _, k := range []struct {
		set          bool
		key, instead string
	}{
		{u.NumTraces != nil, "num_traces", "set max_memory_mib, which bounds the window in bytes"},
		{u.ExpectedNewTracesPerSec != nil, "expected_new_traces_per_sec", "remove it: tables grow as needed, within max_memory_mib"},
		{u.BlockOnOverflow != nil, "block_on_overflow", "set on_full: refuse pushes back on senders, release_oldest does not"},
		{u.DecisionWaitAfterRootReceived != nil && !alone, "decision_wait_after_root_received", "lower decision_wait: with a coordinator, only the node that has the root would know when to stop waiting, and telling the others would cost a message for every trace"},
		{u.DecisionCache != nil, "decision_cache", "set verdict_ttl, for which verdicts are always remembered"},
		{u.TailStorage != nil, "tail_storage", "set storage to any storage extension, such as file_storage"},
		{u.SamplingStrategy != nil, "sampling_strategy", "remove it: spans are judged as they arrive, and verdicts cover the whole trace"},
		{u.DropPendingTracesOnShutdown != nil, "drop_pending_traces_on_shutdown", "remove it: a stopping node waits for its peers' verdicts, and then decides on what it knows"},
		{u.MaximumTraceSizeBytes != nil, "maximum_trace_size_bytes", "add a drop policy with span_count; without one, a trace may hold a quarter of max_memory_mib"},
		{u.NumShards != nil, "num_shards", "remove it: policies already run on the receivers' goroutines"},
	} {
		if k.set {
			unused = append(unused, Unused{k.key, k.instead})
		}
	}
	return unused
}
