package pipelinecheck

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
)

func convert(t *testing.T, yaml string) (*confmap.Conf, []observer.LoggedEntry) {
	core, logs := observer.New(zap.WarnLevel)
	conf := jobtest.Conf(t, yaml)
	require.NoError(t, NewFactory().Create(confmap.ConverterSettings{Logger: zap.New(core)}).Convert(t.Context(), conf))
	return conf, logs.All()
}

func TestWarnsOfEachSettingThatVoidsThePromise(t *testing.T) {
	const (
		waits = "sending_queue: {wait_for_result: true, block_on_overflow: true}"
		tries = "retry_on_failure: {max_elapsed_time: 0}"
		sound = waits + ", " + tries
		off   = "sending_queue: {enabled: false}, retry_on_failure: {enabled: false}"
	)
	pipeline := func(exporter, processors, exporters string) string {
		return "processors: {tailbatch/t: {metadata_keys: [a]}, batch: }, exporters: {otlp_http: {" + exporter + "}, file: {path: x}, debug: }, " +
			"service: {pipelines: {traces: {processors: [" + processors + "], exporters: [" + exporters + "]}}}"
	}
	for name, c := range map[string]struct {
		yaml string
		// want has a part of each warning, and then of its fix.
		want []string
	}{
		"the presets":           {pipeline(sound, "tailbatch", "otlp_http"), nil},
		"with batch and a file": {pipeline(sound, "memory_limiter, tailbatch, batch", "otlp_http, file, debug"), nil},
		"both off":              {pipeline(off, "tailbatch", "otlp_http"), nil},
		"no sampler":            {pipeline("", "batch", "otlp_http"), nil},
		"batch first":           {pipeline(sound, "batch/x, tailbatch", "otlp_http"), []string{"batch/x comes before tailbatch", "move it after"}},
		"the defaults":          {pipeline("", "tailbatch", "otlp_http"), []string{"drops spans", "block_on_overflow: true", "gives up", "max_elapsed_time: 0"}},
		"retries end":           {pipeline(waits+", retry_on_failure: {max_elapsed_time: 1m}", "tailbatch", "otlp_http"), []string{"gives up", "max_elapsed_time: 0"}},
		"the queue answers":     {pipeline("sending_queue: {block_on_overflow: true}, "+tries, "tailbatch", "otlp_http"), []string{"outside max_memory_mib", "wait_for_result"}},
		"a persistent queue":    {pipeline("sending_queue: {block_on_overflow: true, storage: disk}, "+tries, "tailbatch", "otlp_http"), nil},
		"batch hides errors":    {pipeline(off, "tailbatch, batch", "otlp_http"), []string{"does not retry", "enabled: true"}},
		"two exporters":         {pipeline(off, "tailbatch", "otlp_http, file"), []string{"same spans again", "enabled: true"}},
		"batch mixes tenants":   {pipeline(sound, "tailbatch/t, batch", "otlp_http"), []string{"mixes the tenants", "metadata_keys"}},
		"otlp_raw":              {"exporters: {otlp_raw: , file: }, service: {pipelines: {traces: {processors: [tailbatch, batch], exporters: [otlp_raw, file]}}}", nil},
		"otlp_raw gives up": {
			"exporters: {otlp_raw: {retry_on_failure: {max_elapsed_time: 1m}}}, service: {pipelines: {traces: {processors: [tailbatch, batch], exporters: [otlp_raw]}}}", []string{"gives up", "max_elapsed_time: 0"},
		},
		"otlp_raw is passed over": {
			"exporters: {otlp_raw: , otlp_http: {" + sound + "}}, service: {pipelines: {traces: {processors: [tailbatch], exporters: [otlp_http]}}}", []string{"BACKEND_HEADERS", "name otlp_raw"},
		},
		"otlp_raw over a live preset": {
			"exporters: {otlp_raw: , otlp_http: {endpoint: x, " + sound + "}}, service: {pipelines: {traces: {processors: [tailbatch], exporters: [otlp_raw]}}}", []string{"have no effect", "move any"},
		},
		"two pipelines": {
			"service: {pipelines: {traces: {processors: [tailbatch]}, traces/b: {processors: [tailbatch]}}}", []string{"(traces, traces/b)", "tailbatch/b"},
		},
		"a job":     {"extensions: {coordinator: {job: }}, service: {extensions: [coordinator], pipelines: {traces: {processors: [tailbatch], exporters: [otlp]}}}", nil},
		"no config": {"service: {pipelines: 5}", nil},
	} {
		t.Run(name, func(t *testing.T) {
			_, logs := convert(t, c.yaml)
			require.Len(t, logs, len(c.want)/2)
			for i, entry := range logs {
				assert.Contains(t, entry.Message, c.want[2*i])
				assert.Contains(t, entry.ContextMap()["fix"], c.want[2*i+1])
			}
		})
	}
}

func TestPersistentQueueOverAPresetStillLoads(t *testing.T) {
	conf, _ := convert(t, "exporters: {otlp/a: {sending_queue: {wait_for_result: true, storage: disk}}, otlp/b: {sending_queue: {wait_for_result: true}}}")
	assert.False(t, conf.IsSet("exporters::otlp/a::sending_queue::wait_for_result"))
	assert.True(t, conf.IsSet("exporters::otlp/b::sending_queue::wait_for_result"))
}
