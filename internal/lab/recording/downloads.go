package recording

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/translator/zipkin/zipkinv2"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
)

var errNoDownload = errors.New("it is JSON, but not OTLP, nor a download from Jaeger, Tempo or Zipkin")

// takeDownload takes what a backend's page or API gives. That is grouped by trace, so it puts the spans in the order in which they ended.
func (d decoder) takeDownload(value []byte) error {
	td, err := readDownload(value)
	if err != nil {
		return err
	}
	ended := func(td ptrace.Traces) pcommon.Timestamp {
		return td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).EndTimestamp()
	}
	singles := replay.Single([]ptrace.Traces{td})
	slices.SortStableFunc(singles, func(a, b ptrace.Traces) int { return cmp.Compare(ended(a), ended(b)) })
	for _, single := range singles {
		if err := d.each(Request{Traces: single}); err != nil {
			return err
		}
	}
	return nil
}

func readDownload(value []byte) (ptrace.Traces, error) {
	if bytes.HasPrefix(value, []byte("[")) {
		return readZipkin(value)
	}
	var file struct {
		// Jaeger's page gives Data. Its API, and Tempo's, wrap OTLP.
		Data, Processes, Result, Trace, Batches json.RawMessage
	}
	switch err := json.Unmarshal(value, &file); {
	case err != nil:
	case file.Data != nil:
		return readJaeger(file.Data)
	case file.Processes != nil:
		return readJaeger(fmt.Appendf(nil, "[%s]", value))
	case file.Batches != nil:
		return readWrapped(fmt.Appendf(nil, `{"resourceSpans":%s}`, file.Batches))
	case bytes.Contains(file.Trace, []byte(`"resourceSpans"`)):
		return readWrapped(file.Trace)
	case bytes.Contains(file.Result, []byte(`"resourceSpans"`)):
		return readWrapped(file.Result)
	}
	return ptrace.Traces{}, errNoDownload
}

var (
	base64ID = regexp.MustCompile(`("(?:traceId|spanId|parentSpanId)"\s*:\s*)"([\w+/]+=+)"`)
	oldScope = regexp.MustCompile(`"instrumentationLibrary(Spans)?"(\s*:)`)
)

// readWrapped takes OTLP whose ids may be in base64, as Tempo's are, and whose scopes may have the old names that Grafana gives them.
func readWrapped(text []byte) (ptrace.Traces, error) {
	return readOTLP(base64ID.ReplaceAllFunc(oldScope.ReplaceAll(text, []byte(`"scope${1}"${2}`)), func(field []byte) []byte {
		parts := base64ID.FindSubmatch(field)
		id, err := base64.StdEncoding.AppendDecode(nil, parts[2])
		if err != nil {
			return field
		}
		return fmt.Appendf(nil, `%s"%x"`, parts[1], id)
	}))
}

// readZipkin takes a list of spans, or a list of such lists. Its error quotes nothing of the file.
func readZipkin(value []byte) (ptrace.Traces, error) {
	var traces [][]json.RawMessage
	if json.Unmarshal(value, &traces) == nil {
		value, _ = json.Marshal(slices.Concat(traces...)) // they have just been read as JSON
	}
	bad := errors.New("it is a list, but not of Zipkin's version 2 spans")
	var ids []struct{ TraceID, ID string }
	if json.Unmarshal(value, &ids) != nil || slices.ContainsFunc(ids, func(s struct{ TraceID, ID string }) bool { return s.TraceID == "" || s.ID == "" }) {
		return ptrace.Traces{}, bad
	}
	td, err := zipkinv2.NewJSONTracesUnmarshaler(false).UnmarshalTraces(value)
	if err != nil {
		return td, bad
	}
	return td, nil
}
