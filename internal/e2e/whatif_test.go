//go:build unix

package e2e

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/whatif"
)

// A real node samples some traffic, while the file exporter records it in each of its formats.
func TestWhatIfGivesALiveNodesAnswer(t *testing.T) {
	waits(t)
	r, dir := newRig(t), t.TempDir()
	sampler := "processors::tailbatch: {decision_wait: 1h, policies: [" + dropHealth + ", " + keepErrors + ", " + keepSlow(500) +
		", {name: share, type: probabilistic, probabilistic: {sampling_percentage: 10}}" +
		`, {name: ottl, type: ottl_condition, ottl_condition: {span: ['attributes["http.route"] == "/checkout"']}}]}`
	config, formats := []string{sampler, "processors::tailbatch::recall::directory: " + filepath.Join(dir, "recall")}, []string{"json", "proto", "json-zstd", "proto-zstd"}
	for _, name := range formats {
		format, compression, _ := strings.Cut(name, "-")
		config = append(config, fmt.Sprintf("exporters::file/%s: {path: %q, format: %s, compression: %q}", name, filepath.Join(dir, name), format, compression))
	}
	a, random := r.alone(append(config, "service::pipelines::traces/record: {receivers: [otlp], exporters: [file/"+strings.Join(formats, ", file/")+"]}")...), rand.New(rand.NewPCG(1, 1))
	var sent int64
	for _, td := range replay.Generate(1) {
		service, _ := td.ResourceSpans().At(0).Resource().Attributes().Get("service.name")
		for span := range replay.Spans(td) {
			span.SetName(service.Str())
			sent++
			switch random.IntN(40) {
			case 0:
				span.Status().SetCode(ptrace.StatusCodeError)
			case 1:
				span.SetStartTimestamp(span.StartTimestamp() - pcommon.Timestamp(time.Second))
			case 2:
				span.Attributes().PutStr("url.path", "/health")
			}
		}
		r.send(a, td)
	}
	require.NoError(t, a.Stop(patiently(t)))

	try := func(files ...string) *whatif.Result {
		loaded, err := whatif.Load(t.Context(), []string{"preset:live-single", "yaml:" + sampler}, "")
		require.NoError(t, err)
		result, err := whatif.Run(t.Context(), whatif.Config{Sampler: loaded, Files: files, Nodes: 1})
		require.NoError(t, err)
		return result
	}
	var kept int64
	for _, name := range formats {
		result, byService := try(filepath.Join(dir, name)), map[string]int{}
		for _, s := range result.Config.Services {
			byService[s.Name] = int(s.Kept.Spans)
		}
		assert.Equal(t, r.counts(), byService, name)
		assert.Equal(t, sent, result.Received.Spans, name)
		for _, p := range result.Config.Policies[1:] {
			assert.Positive(t, p.Only.Spans, p.Name)
		}
		kept = result.Config.Kept.Spans
	}
	journaled := try(filepath.Join(dir, "recall"))
	assert.Equal(t, []int64{sent, kept}, []int64{journaled.Received.Spans, journaled.Config.Kept.Spans})
}
