package otlpraw

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

const oldScope = `{"instrumentationLibrary" : {"name": "a\\"}, "spans": [{"name": "instrumentationLibrary", "traceState": "\"instrumentationLibrary\":"}]}`

func TestOldJSONKeysGiveTheSameSpansOnce(t *testing.T) {
	const scope = `{"scope": {"name": "a\\"}, "spans": [{"name": "instrumentationLibrary", "traceState": "\"instrumentationLibrary\":"}]}`
	want, err := new(ptrace.JSONUnmarshaler).UnmarshalTraces([]byte(`{"resourceSpans": [{"scopeSpans": [` + scope + `]}]}`))
	require.NoError(t, err)
	report, err := (&servers{settings: receivertest.NewNopSettings(NewFactory().Type())}).report("http")
	require.NoError(t, err)
	for _, resource := range []string{
		`"instrumentationLibrarySpans": [` + oldScope + `]`,
		`"instrumentation_library_spans"` + "\n:[" + oldScope + `]`,
		`"instrumentationLibrarySpans": [` + oldScope + `], "scopeSpans": [` + scope + `]`,
	} {
		sink := new(consumertest.TracesSink)
		export, err := tracesTo(sink).decode([]byte(`{"resourceSpans": [{`+resource+`}]}`), true)
		require.NoError(t, err)
		require.NoError(t, export(t.Context(), report))
		require.Len(t, sink.AllTraces(), 1)
		wanted, _ := new(ptrace.JSONMarshaler).MarshalTraces(want)
		got, _ := new(ptrace.JSONMarshaler).MarshalTraces(sink.AllTraces()[0])
		assert.JSONEq(t, string(wanted), string(got), resource)
	}
}

// Renaming must keep valid JSON valid, and change nothing but old keys.
func FuzzRenameOldKeys(f *testing.F) {
	f.Add([]byte(oldScope))
	f.Add([]byte(`["instrumentationLibrary", "\`))
	f.Fuzz(func(t *testing.T, data []byte) {
		renamed := bytes.Clone(data)
		renameOldKeys(renamed)
		if !json.Valid(data) {
			return
		}
		require.True(t, json.Valid(renamed))
		before, after := json.NewDecoder(bytes.NewReader(data)), json.NewDecoder(bytes.NewReader(renamed))
		for was, err := before.Token(); err == nil; was, err = before.Token() {
			is, err := after.Token()
			require.NoError(t, err)
			if was != is {
				require.Equal(t, renamedKeys[`"`+was.(string)+`"`], `"`+is.(string)+`"`)
				require.True(t, bytes.HasPrefix(bytes.TrimSpace(data[before.InputOffset():]), []byte(":")), "a value was changed")
			}
		}
	})
}
