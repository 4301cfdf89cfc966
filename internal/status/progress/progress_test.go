package progress

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestElsewhereThereArePlainLinesAndNoneForShortWork(t *testing.T) {
	var out strings.Builder
	m := New(&out, "tool", 0)
	Steps(With(t.Context(), m), 1, 4, "files")
	fmt.Fprintln(m.Above(&out), "a result")
	m.EndBar()
	assert.Equal(t, "tool: files, 1 of 4 done\na result\n", out.String())

	out.Reset()
	New(&out, "tool", time.Hour).Set(0.5, "half")
	assert.Empty(t, out.String())
}
