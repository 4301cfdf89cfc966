package line

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// view is what a scan found, in a form that a naive splitter can also give.
type view struct {
	Spans     []string
	IDs       []pcommon.TraceID
	Errors    []uint32
	Lines     int
	Malformed int
	FirstBad  int
}

// padded surrounds data with bytes that would mislead a scan that heeded them.
func padded(data string) []byte {
	guard := strings.Repeat("a|\nerror=1&", Padding)[:Padding]
	return []byte(guard + data + guard)
}

func scanView(s *Scanner, data string) view {
	var ix Index
	// In two pieces, as a reader scans a block.
	buf, half := padded(data), strings.LastIndexByte(data[:len(data)/2], '\n')+1
	s.Scan(buf, 0, half, &ix)
	s.Scan(buf, half, len(data), &ix)
	v := view{Lines: ix.Lines, Malformed: ix.Malformed, FirstBad: ix.Fault.Line}
	v.Errors = append(v.Errors, ix.Errors...)
	v.IDs = append(v.IDs, ix.IDs...)
	for _, e := range ix.Extents {
		v.Spans = append(v.Spans, data[e.Start:e.End])
	}
	return v
}

var naiveHead = regexp.MustCompile(`^[0-9a-fA-F]{1,32}\|[0-9]+\|[0-9a-fA-F]{1,16}\|[0-9a-fA-F]{0,16}\|`)

func naiveView(rule Rule, data string) view {
	var v view
	for _, text := range strings.Split(strings.TrimSuffix(data, "\n"), "\n") {
		v.Lines++
		text = strings.TrimRight(text, " \t\r")
		for strings.HasPrefix(text, "\ufeff") {
			text = text[3:]
		}
		f := strings.SplitN(text, "|", 9)
		if !naiveValid(text, f) {
			if !isFiller([]byte(text)) {
				v.Malformed++
				if v.Malformed == 1 {
					v.FirstBad = v.Lines - 1
				}
			}
			continue
		}
		if slices.ContainsFunc(strings.Split(f[8], "&"), func(tag string) bool {
			key, value, ok := strings.Cut(tag, "=")
			return ok && key != "" && (key == rule.ErrorKey && slices.Contains(rule.ErrorValues, value) ||
				key == rule.StatusKey && !slices.Contains(rule.OKValues, value))
		}) {
			v.Errors = append(v.Errors, uint32(len(v.Spans)))
		}
		var id pcommon.TraceID
		number, _ := new(big.Int).SetString(f[0], 16)
		number.FillBytes(id[:])
		v.Spans, v.IDs = append(v.Spans, text), append(v.IDs, id)
	}
	return v
}

func naiveValid(text string, f []string) bool {
	if len(f) < 9 || !naiveHead.MatchString(text) {
		return false
	}
	_, startErr := strconv.ParseInt(f[1], 10, 64)
	duration, durationErr := strconv.ParseFloat(f[4], 64)
	_, afterCR, _ := strings.Cut(f[8], "\r")
	return startErr == nil && durationErr == nil && math.Abs(duration) <= math.MaxFloat64 && strings.Count(afterCR, "|") < 8
}

var testRules = []Rule{
	ContestRule(),
	{ErrorKey: "e", ErrorValues: []string{"", "200", "a=b"}, StatusKey: "code", OKValues: []string{"200", "201"}},
	{StatusKey: "error", OKValues: []string{"a-long-ok-value", "1"}},
	{ErrorKey: "http.status_code", ErrorValues: []string{"500"}},
	// Keys that one table cannot tell apart, and keys that it cannot look up.
	{ErrorKey: "e", ErrorValues: []string{"1 ", "200"}, StatusKey: "u", OKValues: []string{"1 "}},
	{ErrorKey: "é", ErrorValues: []string{"1"}, StatusKey: "状态", OKValues: []string{"", "1 "}},
	{StatusKey: "error", OKValues: []string{"1 "}},
	{},
}

// agree checks assembly against portable code against the naive splitter.
func agree(t *testing.T, data string) {
	t.Helper()
	for _, rule := range testRules {
		want := naiveView(rule, data)
		require.Equal(t, want, scanView(&Scanner{rule: rule}, data), "portable, %+v", rule)
		for _, vector := range vectorScanners(rule) {
			require.Equal(t, want, scanView(&Scanner{rule: rule, vector: vector}, data), "%s, %+v", vector.name, rule)
		}
	}
}

const head = "447eb726d7d5e8c|1590216545652169|21f164a0650351|0|1261|Shop|Get|10.0.0.1|"

var awkward = []string{
	head + "error=1", head + "a=b&error=1&c=d", head + "&&error=1&", head + "error=10", head + "xerror=1",
	head + "u=/x?error=1", head + "a=b|error=1", head + "error=1|", head + "error=1\r", head + "error=1\r\r",
	head + "error=1\rx", head + "error=1=", head + "error", head, head + "e=&code=201", head + "e=a=b", head + "e=200",
	head + "error=1 ", head + "a=b\t\r", head + "a=!", head + "a=\x01", head + "a=\xa0",
	head + "http.status_code=200 ", head + "http.status_code=200\t \r", head + "http.status_code=200 &a=b", head + "error=1 &",
	head + "error=1\r ", head + "error=1" + strings.Repeat(" \t", 40), head + "http.status_code= ", head + " ", head + "u=1 &e=1 ",
	head + "é=1", head + "状态=&状态=1 ", head + "http.status_code=200&" + strings.Repeat("x", 480) + "&error=1",
	"1|2|3|4|5|" + strings.Repeat("s", 70) + "|" + strings.Repeat("n", 140) + "|h|error=1", "1|2|3|4|5|s|" + strings.Repeat("n", 70) + "|h",
	head + "http.status_code=200", head + "http.status_code=200\r", head + "http.status_code=2000",
	head + "http.status_code=20", head + "http.status_code=", head + "http.status_code", head + "http.status_code=200=",
	head + "http.status_code=200&http.status_code=500", head + "http.status_code=200&error=1", head + "xhttp.status_code=500",
	"1|2|3|4|5|error=1|&error=1&|http.status_code=500|", "1|2|3||5||||", "1|2||4|5||||", "|2|3|4|5||||", "1||3|4|5||||",
	"1|2|3|4|||||", "1|2|3|4|-1.5||||error=1", "1|2|3|4|NaN||||", "1|2|3|4|5|||", "1|2a|3|4|5||||", "1|-2|3|4|5||||",
	"g|2|3|4|5||||error=1", "@|2|3|4|5||||", "\x10|2|3|4|5||||", "1|2|G|4|5||||", "1|2|3|:|5||||",
	"0123456789abcdefABCDEF0123456789|2|3|4|5||||", "0123456789abcdefABCDEF01234567890|2|3|4|5||||",
	"1|9223372036854775807|3|4|5||||", "1|9223372036854775808|3|4|5||||", "1|2|0123456789abcdef0|4|5||||",
	strings.Repeat("a", 32) + "|123456789012345678|0123456789abcdef|0123456789abcdef|123456789||||",
	strings.Repeat("a", 32) + "|123456789012345678|0123456789abcdef|0123456789abcdef|1234567890||||",
	strings.Repeat("a", 32) + "|123456789012345678|0123456789abcdef|0123456789abcdef|1234567890x||||",
	strings.Repeat("a", 64) + "|2|3|4|5||||", "1|" + strings.Repeat("0", 62) + "|3|4|5||||",
	"", " \t", "\r", "\ufeff" + head + "error=1", "\ufeff", head + "name=\xe8\xb7\x9f\xff", head + "a=b\r" + head,
	"traceId|startTime|spanId|parentSpanId|duration|serviceName|spanName|host|tags",
}

// Sliding each line along puts its every byte, marker and end on every vector
// boundary, and across a segment's edge.
func TestScanAtEveryBoundary(t *testing.T) {
	const segmentEdge = 8 << 10
	for _, text := range awkward {
		for shift := range 64 {
			agree(t, strings.Repeat("\n", shift)+text+"\n")
		}
	}
	long := head + strings.Repeat("x", segmentEdge)
	for _, text := range []string{head + "a&error=1", head + "http.status_code=200\r", head + "http.status_code=500"} {
		for shift := range len(text) + 3 {
			agree(t, long[:segmentEdge-shift]+"\n"+text+"\n"+text+"\n")
		}
	}
}

// The kernels remember the shapes of heads, so every one comes here, sound or not, and twice.
func TestScanEveryShapeOfHead(t *testing.T) {
	var text strings.Builder
	random := rand.New(rand.NewPCG(1, 2))
	for start := range 21 {
		for span := range 19 {
			for parent := range 19 {
				line := fmt.Sprintf("a|%s|%s|%s|%s||||\n", strings.Repeat("9", start), strings.Repeat("b", span), strings.Repeat("C", parent), strings.Repeat("7", random.IntN(30)))
				spoilt := []byte(line)
				spoilt[random.IntN(len(line)-1)] = "f|0gF/:@`"[random.IntN(9)]
				text.WriteString(line + string(spoilt))
			}
		}
	}
	want := naiveView(ContestRule(), text.String())
	for _, vector := range vectorScanners(ContestRule()) {
		require.Equal(t, want, scanView(&Scanner{rule: ContestRule(), vector: vector}, text.String()), vector.name)
	}
}

func TestScanEveryByteInEveryPlaceOfAHead(t *testing.T) {
	var text strings.Builder
	for at := range len(head) {
		for c := range 256 {
			text.WriteString(head[:at] + string([]byte{byte(c)}) + head[at+1:] + "\n")
		}
	}
	want := naiveView(ContestRule(), text.String())
	for _, vector := range vectorScanners(ContestRule()) {
		require.Equal(t, want, scanView(&Scanner{rule: ContestRule(), vector: vector}, text.String()), vector.name)
	}
}

func TestScanDenseSegments(t *testing.T) {
	agree(t, strings.Repeat("\n", 40_000))
	agree(t, head+strings.Repeat("e=", 20_000)+"\n")
	agree(t, strings.Repeat("1|2|3||5||||e=\n", 3_000))
}

func FuzzScan(f *testing.F) {
	for i, text := range awkward {
		f.Add(text+"\n"+awkward[(i+7)%len(awkward)], uint16(i*331))
	}
	f.Fuzz(func(t *testing.T, text string, shift uint16) {
		agree(t, head+strings.Repeat("x", int(shift%17_000))+"\n"+text+"\n")
	})
}

func TestFaultsNameTheirCause(t *testing.T) {
	for text, want := range map[string]string{
		"1|2|3":                              "only 3 of the 9 fields",
		"xyz|2|3|4|5||||":                    `trace id "xyz"`,
		"1|2020-05-23|3|4|5||||":             `start time "2020-05-23"`,
		"1|2|z|4|5||||":                      `span id "z"`,
		"1|2|3|z|5||||":                      `parent span id "z"`,
		"1|2|3|4|5ms||||":                    `duration "5ms"`,
		strings.ReplaceAll(head, "|", ","):   `separator seems to be ","`,
		strings.ReplaceAll(head, "|", "\t"):  `separator seems to be "\t"`,
		"\xff\xfe1\x00|\x002\x00":            "UTF-16",
		"1\x00|\x002\x00":                    "UTF-16",
		"\x1f\x8b\x08":                       "compressed",
		head + "a=b\r" + head + "error=1":    "bare CR",
		"\x1b[2J" + strings.Repeat("y", 999): `"\x1b[2Jyyy`,
	} {
		var ix Index
		NewScanner(ContestRule()).Scan(padded("\n"+text+"\n"), 0, len(text)+2, &ix)
		require.ErrorContains(t, ix.Fault.Err, want)
		assert.Equal(t, 1, ix.Fault.Line)
		assert.Less(t, len(ix.Fault.Err.Error()), 300)
	}
}

func TestFillerIsNeitherSpanNorFault(t *testing.T) {
	data := "\ufefftraceId|startTime|spanId|parentSpanId|duration|serviceName|spanName|host|tags\r\n\n \t\n||||||||\n" +
		"TRACE_ID|Start Time|span_id|parent_span_id|duration|service_name|span_name|host|tags\n"
	assert.Equal(t, view{Lines: 5}, scanView(NewScanner(ContestRule()), data))
}

// contestBlock returns 1,000 lines of about 260 bytes, of which 3 are errors.
func contestBlock() string {
	r := rand.New(rand.NewPCG(1, 2))
	var b bytes.Buffer
	for i := range 1000 {
		status := 200
		if i%400 == 7 {
			status = 503
		}
		fmt.Fprintf(&b, "%x|%d|%x|%x|%d|%s|%s|10.1.2.%d|http.status_code=%d&component=rest-template&span.kind=client&http.url=http://shop/%s?id=4&peer.port=9004&http.method=GET\n",
			r.Uint64()>>1, 1590216545652169+i, r.Uint64()>>1, r.Uint64()>>1, r.IntN(2000), "Inventory", strings.Repeat("n", 5+r.IntN(35)),
			r.IntN(256), status, strings.Repeat("p", r.IntN(60)))
	}
	return b.String()
}

// easyLines returns lines that every kernel must take by itself, then those given, and their number.
func easyLines(more ...string) (string, int) {
	lines := slices.Concat([]string{
		strings.Repeat("aF", 16) + "|1590216545652169|0123456789abcdef|0123456789ABCDEF|1234567||||http.status_code=200\r",
		"1|2|3||5||||http.status_code=200", head + "http.status_code=200 ", head + "http.status_code=200\t \r",
	}, strings.Split(contestBlock(), "\n")[:20], more)
	return strings.Join(lines, "\n") + "\n", len(lines)
}

func TestScanDoesNotAllocate(t *testing.T) {
	data := contestBlock()
	buf := padded(data)
	for _, s := range []*Scanner{NewScanner(ContestRule()), {rule: ContestRule()}} {
		var ix Index
		assert.Zero(t, testing.AllocsPerRun(5, func() { ix.Reset(); s.Scan(buf, 0, len(data), &ix) }))
		assert.Len(t, ix.Errors, 3)
	}
}

// BenchmarkScan times the scan in cache, beside its portable twin.
func BenchmarkScan(b *testing.B) {
	for _, vector := range vectorScanners(ContestRule()) {
		b.Run(vector.name, func(b *testing.B) { benchmarkScan(b, vector, contestBlock()) })
		b.Run(vector.name+"-padded", func(b *testing.B) { benchmarkScan(b, vector, strings.ReplaceAll(contestBlock(), "\n", " \t \n")) })
	}
}

func benchmarkScan(b *testing.B, vector *vectorScanner, data string) {
	buf := padded(data)
	scanners := []*Scanner{{rule: ContestRule(), vector: vector}, {rule: ContestRule()}}
	var spent [2]time.Duration
	var ix Index
	for b.Loop() {
		for i, s := range scanners {
			start := time.Now()
			ix.Reset()
			s.Scan(buf, 0, len(data), &ix)
			spent[i] += time.Since(start)
			if len(ix.IDs) != 1000 || len(ix.Errors) != 3 {
				b.Fatalf("found %d spans and %d errors", len(ix.IDs), len(ix.Errors))
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(spent[0])/float64(b.N*1000), "ns/line")
	b.ReportMetric(float64(len(data)*b.N)/float64(spent[0]), "GB/s")
	b.ReportMetric(float64(spent[1])/float64(spent[0]), "x-portable")
}

func TestBlankLineAfterBlankPadding(t *testing.T) {
	blanks := strings.Repeat(" ", Padding)
	data := blanks[:20] + "\n" + head + "\n"
	for _, vector := range vectorScanners(ContestRule()) {
		var ix Index
		(&Scanner{rule: ContestRule(), vector: vector}).Scan([]byte(blanks+data+blanks), 0, len(data), &ix)
		assert.Equal(t, []Extent{{21, uint32(len(data) - 1)}}, ix.Extents, vector.name)
	}
}
