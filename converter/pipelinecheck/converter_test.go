package pipelinecheck

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
)

// convert also checks that the config stays as it was.
func convert(t *testing.T, level zapcore.Level, yaml string) ([]observer.LoggedEntry, error) {
	core, logs := observer.New(level)
	conf := jobtest.Conf(t, yaml)
	err := NewFactory().Create(confmap.ConverterSettings{Logger: zap.New(core)}).Convert(t.Context(), conf)
	assert.Equal(t, jobtest.Conf(t, yaml).ToStringMap(), conf.ToStringMap())
	return logs.All(), err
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
		"waits and retries":     {pipeline(sound, "tailbatch", "otlp_http"), nil},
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
			"exporters: {otlp_raw: {endpoint: x, headers: {a: b}}, otlp_http: {" + sound + "}}, service: {pipelines: {traces: {processors: [tailbatch], exporters: [otlp_http]}}}", []string{"BACKEND_HEADERS", "name otlp_raw"},
		},
		"otlp_http over a live preset": {
			"exporters: {otlp_raw: {endpoint: x}, otlp_http: {" + sound + "}}, service: {pipelines: {traces: {processors: [tailbatch], exporters: [otlp_http]}}}", nil,
		},
		"two pipelines": {
			"service: {pipelines: {traces: {processors: [tailbatch]}, traces/b: {processors: [tailbatch]}}}", []string{"(traces, traces/b)", "tailbatch/b"},
		},
		"a job":     {"extensions: {coordinator: {job: }}, service: {extensions: [coordinator], pipelines: {traces: {processors: [tailbatch], exporters: [otlp]}}}", nil},
		"no config": {"service: {pipelines: 5}", nil},
	} {
		t.Run(name, func(t *testing.T) {
			logs, err := convert(t, zap.WarnLevel, c.yaml)
			require.NoError(t, err)
			require.Len(t, logs, len(c.want)/2)
			for i, entry := range logs {
				assert.Contains(t, entry.Message, c.want[2*i])
				assert.Contains(t, entry.ContextMap()["fix"], c.want[2*i+1])
			}
		})
	}
}

func TestNotesWhatAStockExportersOwnRetriesCost(t *testing.T) {
	logs, err := convert(t, zap.InfoLevel, "exporters: {otlp: {sending_queue: {enabled: false}, retry_on_failure: {max_elapsed_time: 0}}}, "+
		"service: {pipelines: {traces: {processors: [tailbatch], exporters: [otlp]}}}")
	require.NoError(t, err)
	require.Len(t, logs, 1)
	assert.Contains(t, logs[0].Message, "Retry-After is cut to max_interval")
}

func TestOverlayForThePresetsFormerExporterIsRefusedWithItsStep(t *testing.T) {
	for _, c := range []struct{ overlay, exporters, step string }{
		{"otlp_http: {headers: {a: b}}", "otlp_raw", "rename it"},
		{"otlp_http: {sending_queue: {enabled: true, storage: disk}}", "otlp_raw", "rename it"},
		{"debug: ", "otlp_http, debug", "name otlp_raw"},
		{"otlp_http: {endpoint: y}, debug: ", "otlp_http, debug", "name otlp_raw"},
	} {
		_, err := convert(t, zap.WarnLevel, "exporters: {otlp_raw: {endpoint: x}, "+c.overlay+"}, service: {pipelines: {traces: {processors: [tailbatch], exporters: ["+c.exporters+"]}}}")
		assert.ErrorContains(t, err, c.step, c.overlay)
	}
}
