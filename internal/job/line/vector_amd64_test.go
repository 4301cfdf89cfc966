//go:build !purego

package line

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// A kernel that left every line to Parse, or doubted them all, would still give
// the right answers. So this calls the kernels with no driver to cover for them.
func TestKernelsDoTheWorkThemselves(t *testing.T) {
	data, lines := easyLines(head+"a=b|c", "1|2|3|4|5|s|"+strings.Repeat("n", 200)+"|h|", head+"a=b \t"+strings.Repeat(" ", 70))
	buf := padded(data)
	var want Index
	(&Scanner{rule: ContestRule()}).Scan(buf, 0, len(data), &want)

	all := vectorScanners(ContestRule())
	if len(all) == 0 {
		t.Skip("this CPU runs no kernel")
	}
	assert.Equal(t, all[len(all)-1].name, NewScanner(ContestRule()).vector.name)
	for _, v := range all {
		t.Run(v.name, func(t *testing.T) {
			s := new(scratch)
			v.mark(&buf[Padding], len(data), &v.probe, s)
			extents, ids := make([]Extent, lines), make([]pcommon.TraceID, lines)
			next, took, doubts := v.take(&buf[Padding], 0, 0, len(data), &v.probe, s, &extents[0], &ids[0], lines)
			require.Equal(t, []int{len(data), lines}, []int{next, took})
			assert.Equal(t, want.Extents, extents)
			assert.Equal(t, want.IDs, ids)
			assert.Equal(t, want.Errors, s.doubts[:doubts])
		})
	}
}
