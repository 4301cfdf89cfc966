//go:build !purego

package line

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// A kernel that left every line to Parse, or offered every '=', would still give
// the right answers. So this calls the kernels with no driver to cover for them.
func TestKernelsDoTheWorkThemselves(t *testing.T) {
	data, lines := easyLines()
	buf := padded(data)
	clear(buf[Padding+len(data):])
	var want Index
	(&Scanner{rule: ContestRule()}).Scan(buf, 0, len(data), &want)

	v, s, pipes := NewScanner(ContestRule()).vector, new(scratch), uint32(0)
	newlines, equals := findNEON(&buf[Padding], 0, len(data), &v.probes, &pipes, &s.newlines[1], &s.equals[0])
	require.Equal(t, lines, newlines)
	assert.Equal(t, lines, equals, "one status key a line")
	assert.EqualValues(t, lines*(fieldCount-1), pipes)

	s.newlines[0] = newline{at: math.MaxUint32}
	extents, ids := make([]Extent, lines), make([]pcommon.TraceID, lines)
	require.Equal(t, lines, heads(&buf[Padding], &s.newlines[0], lines, &extents[0], &ids[0]))
	assert.Equal(t, want.Extents, extents)
	assert.Equal(t, want.IDs, ids)
}
