package status

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const wholeID = "5759e988bd862e3fe1be46a994272793"

var pasted = []string{
	wholeID, strings.ToUpper(wholeID), "0x" + wholeID, " \t\"" + wholeID + "\",\r\n", "`" + wholeID + "`", "“" + wholeID + "”", "\ufeff" + wholeID + "\u200b",
	"5759e988-bd86-2e3f-e1be-46a994272793", "{5759E988-BD86-2E3F-E1BE-46A994272793}",
	"5759e988 bd862e3f\u00a0e1be46a9\u202f94272793",
	"00-" + wholeID + "-00f067aa0ba902b7-01", "traceparent: 00-" + wholeID + "-00f067aa0ba902b7-01",
	wholeID + "-00f067aa0ba902b7", wholeID + "-00f067aa0ba902b7-d", "b3: " + wholeID + "-00f067aa0ba902b7-1-05e3ac9a4f6e3b90", "X-B3-TraceId: " + wholeID,
	wholeID + ":f067aa0ba902b7:0:1", "uber-trace-id: " + wholeID + "%3Af067aa0ba902b7%3A0%3A1",
	"1-5759e988-bd862e3fe1be46a994272793", "Root=1-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8ad8;Sampled=1",
	"X-Amzn-Trace-Id: Self=1-67891234-12456789abcdef012345678a;Root=1-5759e988-bd862e3fe1be46a994272793",
	wholeID + "/123;o=1", `"trace_id": "` + wholeID + `"`, "traceID=" + wholeID, "http://jaeger:16686/trace/" + wholeID + "?uiFind=1",
	"http://127.0.0.1:8890/?trace=" + wholeID + "#span-1", "https://grafana/explore?panes=%7B%22a%22:%7B%22queries%22:%5B%7B%22query%22%3A%22" + wholeID + "%22%7D%5D%7D%7D&orgId=1",
	"TraceId " + wholeID, "INFO [shop," + wholeID + ",00f067aa0ba902b7] 1 --- paid", "projects/p/traces/" + wholeID, "V1npiL2GLj/hvkaplCcnkw==", "dd.trace_id=" + wholeID,
	"http://zipkin/traces/" + wholeID + "/", "level=error trace_id=" + wholeID + " duration=5 span_id=00f067aa0ba902b7",
}

func TestIDsAreTakenAsPeoplePasteThem(t *testing.T) {
	for _, text := range pasted {
		id, err := parseID(text)
		require.NoError(t, err, text)
		assert.Equal(t, wholeID, id.String(), text)
		assert.Empty(t, id.note(), text)
	}
	for _, text := range []string{"e1be46a994272793", "e1be46a994272793-00f067aa0ba902b7-1", "e1be46a994272793:1:0:1", "[dd.service=shop dd.trace_id=16266516598257821587 dd.span_id=1]"} {
		id, err := parseID(text)
		require.NoError(t, err, text)
		assert.Contains(t, id.note(), "64-bit trace id, and padded with zeros to 0000000000000000e1be46a994272793", text)
	}
	id, err := parseID(wholeID[1:])
	require.NoError(t, err)
	assert.Contains(t, id.note(), "only 31 of 32 digits")
}

func TestWhatIsNoIDIsRefused(t *testing.T) {
	for _, text := range []string{"", "0x", "000", wholeID + "0", wholeID + " " + wholeID, wholeID[:31] + "g", "span_id=00f067aa0ba902b7", "a-b-c-d", "Parent=53995c3f42cd8ad8"} {
		_, err := parseID(text)
		assert.Error(t, err, text)
	}
}
