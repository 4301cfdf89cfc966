//go:build (amd64 || arm64) && !purego

package line

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// A kernel that left every line to Parse, or offered every '=', would still give
// the right answers. So this calls the kernels with no driver to cover for them.
func TestKernelsDoTheWorkThemselves(t *testing.T) {
	const lines = 50
	longest := strings.Repeat("aF", 16) + "|1590216545652169|0123456789abcdef|0123456789ABCDEF|1234567||||http.status_code=200\r\n"
	data := longest + "1|2|3||5||||http.status_code=200\n" + strings.Join(strings.SplitAfter(contestBlock(), "\n")[:lines-2], "")
	buf := padded(data)
	clear(buf[Padding+len(data):])
	var want Index
	(&Scanner{rule: ContestRule()}).Scan(buf, len(data), &want)

	all := vectorScanners(ContestRule())
	if len(all) == 0 {
		t.Skip("this CPU runs no kernel")
	}
	assert.Equal(t, all[len(all)-1].name, NewScanner(ContestRule()).vector.name)
	for _, v := range all {
		t.Run(v.name, func(t *testing.T) {
			newlines, equals := v.find(&buf[Padding], 0, len(data), &v.probes, &v.pipes, &v.newlines[1], &v.equals[0])
			require.Equal(t, lines, newlines)
			assert.Equal(t, lines, equals, "one status key a line")
			assert.EqualValues(t, lines*(fieldCount-1), v.pipes)

			v.newlines[0] = newline{at: math.MaxUint32}
			extents, ids := make([]Extent, lines), make([]pcommon.TraceID, lines)
			require.Equal(t, lines, heads(&buf[Padding], &v.newlines[0], lines, &extents[0], &ids[0]))
			assert.Equal(t, want.Extents, extents)
			assert.Equal(t, want.IDs, ids)
		})
	}
}
