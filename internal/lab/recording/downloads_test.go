package recording_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each has the same trace: a root, and its failed child, which ends first.
func downloads() map[string]string {
	const (
		jaeger = `{"traceID": "fb", "processes": {"p1": {"serviceName": "shop", "tags": []}}, "spans": [
			{"traceID": "fb", "spanID": "1", "operationName": "root", "startTime": 1000, "duration": 900, "processID": "p1", "references": [], "logs": null},
			{"traceID": "fb", "spanID": "2", "operationName": "pay", "startTime": 1100, "duration": 100, "processID": "p1",
			"references": [{"refType": "CHILD_OF", "traceID": "fb", "spanID": "1"}],
			"tags": [{"key": "error", "type": "bool", "value": true}, {"key": "order", "type": "int64", "value": "9007199254740993"}]}]}`
		zipkin = `[{"traceId": "00000000000000fb", "id": "0000000000000001", "name": "root", "timestamp": 1000, "duration": 900, "localEndpoint": {"serviceName": "shop"}},
			{"traceId": "00000000000000fb", "id": "0000000000000002", "parentId": "0000000000000001", "name": "pay", "timestamp": 1100, "duration": 100,
			"localEndpoint": {"serviceName": "shop"}, "tags": {"error": "true", "order": "9007199254740993"}}]`
		otlp = `[{"resource": {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}, "%s": [{"spans": [
			{"traceId": "%s", "spanId": "%s", "name": "root", "startTimeUnixNano": "1000000", "endTimeUnixNano": "1900000"},
			{"traceId": "%[2]s", "spanId": "%[4]s", "parentSpanId": "%[3]s", "name": "pay", "startTimeUnixNano": "1100000", "endTimeUnixNano": 1200000,
			"status": {"code": "STATUS_CODE_ERROR"}, "attributes": [{"key": "order", "value": {"intValue": "9007199254740993"}}]}]}]}]`
	)
	inBase64 := fmt.Sprintf(otlp, "scopeSpans", "AAAAAAAAAAAAAAAAAAAA+w==", "AAAAAAAAAAE=", "AAAAAAAAAAI=")
	inHex := func(scopes string) string {
		return fmt.Sprintf(otlp, scopes, "000000000000000000000000000000fb", "0000000000000001", "0000000000000002")
	}
	return map[string]string{
		"Jaeger's page":   `{"data": [` + jaeger + `], "total": 0, "errors": null}`,
		"Jaeger's trace":  jaeger,
		"Jaeger's API":    `{"result": {"resourceSpans": ` + inHex("scopeSpans") + `}}`,
		"Tempo":           `{"batches": ` + inBase64 + `}`,
		"Tempo's API v2":  `{"trace": {"resourceSpans": ` + inBase64 + `}}`,
		"Grafana":         `{"batches": ` + inHex("instrumentationLibrarySpans") + `}`,
		"Zipkin":          zipkin,
		"Zipkin's search": "\ufeff[\r\n" + zipkin + "]",
	}
}

func TestEachBackendsDownloadGivesItsSpansAsTheyEnded(t *testing.T) {
	for name, text := range downloads() {
		loaded, err := load(t, []byte(text))
		require.NoError(t, err, name)
		var got []string
		for _, td := range loaded {
			rs := td.ResourceSpans().At(0)
			s := rs.ScopeSpans().At(0).Spans().At(0)
			got = append(got, fmt.Sprint(rs.Resource().Attributes().AsRaw()["service.name"], " ", s.Name(), " ", s.TraceID(), " ", s.ParentSpanID(), " ",
				s.Status().Code(), " ", int64(s.EndTimestamp()), " ", s.Attributes().AsRaw()["order"]))
		}
		assert.Equal(t, []string{
			"shop pay 000000000000000000000000000000fb 0000000000000001 Error 1200000 9007199254740993",
			"shop root 000000000000000000000000000000fb  Unset 1900000 <nil>",
		}, got, name)
	}
}

func TestABadDownloadIsRefusedWithoutBeingQuoted(t *testing.T) {
	for text, want := range map[string]string{
		`{"data": [{"spans": [{"traceID": "hunter2"}]}]}`:         "trace 1 has an id that is not in hex",
		`{"data": "hunter2"}`:                                     "not a list of Jaeger's traces",
		`[{"traceId": "hunter2", "id": "1"}]`:                     "not of Zipkin's",
		`[{"name": "hunter2"}, null]`:                             "not of Zipkin's",
		`{"batches": [{"scopeSpans": [{"spans": "hunter2"}]}]}`:   "not OTLP traces",
		`{"traces": [{"traceID": "hunter2", "durationMs": 557}]}`: "nor a download",
	} {
		_, err := load(t, []byte(text))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
