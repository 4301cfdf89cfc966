package otlpraw

import "bytes"

// objectWeight is the most that pdata allocates for an object of JSON, which is for a span.
const objectWeight = 240

// jsonWeight tells the objects that are nearly empty, and so weigh far more than their text, by how many there are.
func jsonWeight(data []byte) int {
	const usualBytesEach = 24
	return 3*len(data) + objectWeight*max(bytes.Count(data, []byte("{"))-len(data)/usualBytesEach, 0)
}

// renamedKeys are from before OTLP 0.15, and pdata would skip them with all that they hold. It takes what is under a
// "deprecated" key only if the current key has nothing, which is right for senders that write both.
var renamedKeys = map[string]string{
	`"instrumentationLibrary"`:          `"scope"`,
	`"instrumentation_library"`:         `"scope"`,
	`"instrumentationLibrarySpans"`:     `"deprecatedScopeSpans"`,
	`"instrumentation_library_spans"`:   `"deprecatedScopeSpans"`,
	`"instrumentationLibraryMetrics"`:   `"deprecatedScopeMetrics"`,
	`"instrumentation_library_metrics"`: `"deprecatedScopeMetrics"`,
	`"instrumentationLibraryLogs"`:      `"deprecatedScopeLogs"`,
	`"instrumentation_library_logs"`:    `"deprecatedScopeLogs"`,
}

// renameOldKeys works in place, and pads each new key with spaces. No key of OTLP JSON is a user's own text.
func renameOldKeys(data []byte) {
	if !bytes.Contains(data, []byte(`"instrumentation`)) {
		return
	}
	for i := 0; i < len(data); i++ {
		if data[i] != '"' {
			continue
		}
		start := i
		for i++; i < len(data) && data[i] != '"'; i++ {
			if data[i] == '\\' {
				i++
			}
		}
		if i >= len(data) {
			return
		}
		text := data[start : i+1]
		key, isOld := renamedKeys[string(text)]
		if isOld && bytes.HasPrefix(bytes.TrimLeft(data[i+1:], " \t\r\n"), []byte(":")) {
			copy(text, key)
			copy(text[len(key):], bytes.Repeat([]byte(" "), len(text)))
		}
	}
}
