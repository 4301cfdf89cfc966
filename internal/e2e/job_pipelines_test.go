//go:build unix

package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

func TestWrongLayoutsAreRefused(t *testing.T) {
	computes(t)
	d := written(t, nil, root("a", 1, failed))
	const processors, spans = "service::pipelines::traces::processors: ", "receivers::tracefile::emit: spans"
	for cause, settings := range map[string][]string{
		"tailbatch must be the first processor":    {"processors::batch: {}", processors + "[batch, tailbatch]"},
		"so a tailbatch processor must come first": {processors + "[]"},
		"the checksum exporter needs a tailbatch":  {processors + "[]", spans},
		"can be in only one pipeline":              {"service::pipelines::traces/2: {receivers: [tracefile], processors: [tailbatch], exporters: [checksum]}"},
		"a collector has one tracefile receiver":   {"receivers::tracefile/2::sources: [x]", "service::pipelines::traces::receivers: [tracefile, tracefile/2]"},
		"from a tracefile receiver only":           {"receivers::otlp::protocols::grpc::endpoint: " + loopback(freePort(t)), "service::pipelines::traces::receivers: [tracefile, otlp]"},
		"listed in service::extensions":            {"service::extensions: []"},
		"only one checksum exporter":               {"exporters::checksum/2: {}", "service::pipelines::traces::exporters: [checksum, checksum/2]"},
		"attributes to raw_line, both or bundle":   {"receivers::tracefile::attributes: tags"},
		"no tailbatch processor of a job kept":     {spans, "service::pipelines::traces/2: {receivers: [tracefile], exporters: [checksum]}"},
		"a URL with {port} needs the contest":      {`receivers::tracefile::sources: ["http://127.0.0.1:{port}/a"]`},
	} {
		t.Run(cause, func(t *testing.T) { requireFailure(t, runFiles(t, d.files, settings...), cause) })
	}
}

func TestTwoSamplersOnOneReceiver(t *testing.T) {
	computes(t)
	d := plain(t)
	gold := root("a", 1, "tier=gold")
	files := slices.Concat(written(t, nil, gold).files, d.files)
	for _, emit := range []string{"blocks", "spans"} {
		t.Run(emit, func(t *testing.T) {
			out := new(sink)
			exit := runFiles(t, files, "receivers::tracefile::emit: "+emit, otlpHTTP(serve(t, 0, out).Port),
				"exporters::checksum::processor: tailbatch", `
processors::tailbatch/gold:
  coordinator: coordinator
  window: {lines: 100}
  policies: [{name: gold, type: string_attribute, string_attribute: {key: tier, values: [gold]}}]
service::pipelines::traces/gold: {receivers: [tracefile], processors: [tailbatch/gold], exporters: [otlp_http]}`)
			requireReport(t, exit, d.want)
			require.Len(t, out.spans(), 1)
			require.Equal(t, gold[:len(gold)-1], out.spans()[0].Attributes().AsRaw()["tailbatch.raw_line"])
		})
	}
}

func TestBatchAfterTheSamplerLosesNothing(t *testing.T) {
	computes(t)
	solveBothWays(t, small(t), "processors::batch: {}", "service::pipelines::traces::processors: [tailbatch, batch]")
}

func TestErrorRuleIsConfigurable(t *testing.T) {
	computes(t)
	fatal := root("a", 1, "level=fatal")
	d := written(t, gen.Answers{"a": checksum(fatal)}, fatal, root("b", 2, failed))
	solveBothWays(t, d, "receivers::tracefile::error_rule: {error_key: level, error_values: [fatal]}")
}
