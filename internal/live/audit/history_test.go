package audit

import (
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

func TestItHasAllSinceItSaysAndKeepsToItsLimit(t *testing.T) {
	idOf := func(i int) (id pcommon.TraceID) {
		binary.BigEndian.PutUint64(id[8:], uint64(i))
		return id
	}
	for name, fateOf := range map[string]func(int) Fate{
		"few fates":        func(i int) Fate { return Fate{Tenant: uint64(i % 3)} },
		"a new cause each": func(i int) Fate { return Fate{Event: Lost, Cause: fmt.Sprint("request ", i, " was rejected")} },
	} {
		const limit, traces = 256 << 10, 60_000
		h := NewHistory(time.Unix(0, 0), limit)
		for i := range traces {
			h.Add(time.Unix(int64(i), 0), idOf(i), new(fateOf(i)), int64(i%5000))
			require.LessOrEqual(t, h.bytes, limit+limit/8, name)
		}
		require.True(t, h.Forgot, name)
		since := int(h.Since.Unix())
		if name == "few fates" {
			assert.Greater(t, traces-since, limit/entryBytes/2)
		}
		for i := 0; i < traces+1000; i += 7 {
			entries, sum := 0, 0
			h.Find(idOf(i), func(fate *Fate, spans int64) {
				require.Equal(t, fateOf(i), *fate)
				entries, sum = entries+1, sum+int(spans)
			})
			if i > since && i < traces {
				require.Positive(t, entries, "%s: %d", name, i)
				require.Equal(t, i%5000, sum, "%s: %d", name, i)
			} else if i != since {
				require.Zero(t, entries, "%s: %d", name, i)
			}
		}
	}
}
