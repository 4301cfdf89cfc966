//go:build unix

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

type foundTrace struct {
	ID            string `json:"trace_id"`
	Service, Name string
	Spans         int
	Kept          bool
}

type searchAnswer struct {
	Traces       []foundTrace
	More         bool
	NoAnswer     []string `json:"no_answer"`
	StoppedEarly bool     `json:"stopped_early"`
	Nodes        []struct {
		Node  string
		Reach float64 `json:"reach_seconds"`
	}
}

func (r *rig) search(n *testbed.Node, parameters string) (answer searchAnswer) {
	require.NoError(r.t, json.Unmarshal([]byte(r.call(n, http.MethodGet, "/search.json?"+parameters, "")), &answer))
	return answer
}

func (r *rig) readTrace(n *testbed.Node, id string) ptrace.Traces {
	td, err := new(ptrace.JSONUnmarshaler).UnmarshalTraces([]byte(r.call(n, http.MethodGet, "/trace.json?trace="+id, "")))
	require.NoError(r.t, err)
	return td
}

// plainSpan is what a naive search knows of a span. Its values are as a person would type them.
type plainSpan struct {
	trace, service, name string
	start, duration      time.Duration
	failed, isRoot       bool
	attributes           []string
}

// addAttribute gives a map a value of any type, and returns the ways to ask for it.
func addAttribute(random *rand.Rand, to pcommon.Map) []string {
	n := random.IntN(1 << random.IntN(12))
	key, text := []string{"customer", "order", "ratio", "flag", "list", "code"}[random.IntN(6)], strconv.Itoa(n)
	if _, has := to.Get(key); has {
		return nil
	}
	switch key {
	case "customer":
		text = "Zoë & co=" + text
		to.PutStr(key, text)
	case "order":
		to.PutInt(key, int64(n))
	case "ratio":
		text += ".5"
		to.PutDouble(key, float64(n)+0.5)
	case "flag":
		text = strconv.FormatBool(n%2 == 0)
		to.PutBool(key, n%2 == 0)
	case "list":
		list := to.PutEmptySlice(key)
		list.AppendEmpty().SetStr("first")
		list.AppendEmpty().SetInt(int64(n))
		return []string{"list=first", "list=" + text}
	default:
		to.PutStr(key, text)
	}
	return []string{key + "=" + text}
}

// randomRequest has spans of traces from a first on. Each has a start of its own, and only a trace's first span is its root.
func randomRequest(random *rand.Rand, first int, all *[]plainSpan) ptrace.Traces {
	td, ids := ptrace.NewTraces(), idsOf(first, first+150)
	for range 1 + random.IntN(3) {
		rs, service := td.ResourceSpans().AppendEmpty(), fmt.Sprint("service-", random.IntN(1<<random.IntN(5)))
		rs.Resource().Attributes().PutStr("service.name", service)
		shared, spans := addAttribute(random, rs.Resource().Attributes()), rs.ScopeSpans().AppendEmpty().Spans()
		for range 1 + random.IntN(20) {
			span, id := spans.AppendEmpty(), ids[random.IntN(len(ids))]
			p := plainSpan{
				trace: id.String(), service: service, name: fmt.Sprint("name ", random.IntN(1<<random.IntN(9))), failed: random.IntN(200) == 0,
				start: 1_800_000_000*time.Second + time.Duration(len(*all)+random.IntN(500))*time.Second + time.Duration(len(*all)), duration: time.Duration(random.IntN(1 << random.IntN(30))),
				attributes: slices.Concat(shared, addAttribute(random, span.Attributes()), addAttribute(random, span.Attributes())),
			}
			p.isRoot = !slices.ContainsFunc(*all, func(other plainSpan) bool { return other.trace == p.trace })
			span.SetTraceID(id)
			span.SetName(p.name)
			span.SetStartTimestamp(pcommon.Timestamp(p.start))
			span.SetEndTimestamp(pcommon.Timestamp(p.start + p.duration))
			span.Attributes().PutStr("noise", noise(random, 1000))
			if !p.isRoot {
				span.SetParentSpanID(pcommon.SpanID{1})
			}
			if p.failed {
				span.Status().SetCode(ptrace.StatusCodeError)
			}
			*all = append(*all, p)
		}
	}
	return td
}

// randomSearch takes its conditions from one span or from two, so that some find nothing.
func randomSearch(random *rand.Rand, all []plainSpan) (url.Values, func(plainSpan) bool) {
	values, models := url.Values{}, [2]plainSpan{all[random.IntN(len(all))], all[random.IntN(len(all))]}
	var conditions []func(plainSpan) bool
	for _, kind := range random.Perm(8)[:random.IntN(4)] {
		m := models[random.IntN(5)/4]
		add := func(key string, value string, holds func(plainSpan) bool) {
			values.Add(key, value)
			conditions = append(conditions, holds)
		}
		switch kind {
		case 0:
			add("service", m.service, func(s plainSpan) bool { return s.service == m.service })
		case 1:
			add("name", m.name, func(s plainSpan) bool { return s.name == m.name })
		case 2:
			add("min_duration", m.duration.String(), func(s plainSpan) bool { return s.duration >= m.duration })
		case 3:
			add("error", "true", func(s plainSpan) bool { return s.failed })
		case 4:
			add("start", fmt.Sprint(int64(m.start)), func(s plainSpan) bool { return s.start >= m.start })
			add("end", fmt.Sprint(int64(m.start+time.Hour/4)), func(s plainSpan) bool { return s.start <= m.start+time.Hour/4 })
		default:
			item := m.attributes[random.IntN(len(m.attributes))]
			add("attribute", item, func(s plainSpan) bool { return slices.Contains(s.attributes, item) })
		}
	}
	return values, func(s plainSpan) bool {
		return !slices.ContainsFunc(conditions, func(holds func(plainSpan) bool) bool { return !holds(s) })
	}
}

func searchNaively(all []plainSpan, matches func(plainSpan) bool, limit int) (found []foundTrace, more bool) {
	newest, first, summaries := map[string]time.Duration{}, map[string]time.Duration{}, map[string]foundTrace{}
	for _, s := range all {
		t := summaries[s.trace]
		t.ID, t.Spans, t.Kept = s.trace, t.Spans+1, t.Kept || s.failed
		if s.isRoot {
			t.Service, t.Name = s.service, s.name
		}
		summaries[s.trace], first[s.trace] = t, min(cmp.Or(first[s.trace], s.start), s.start)
		if matches(s) {
			newest[s.trace] = max(newest[s.trace], s.start)
		}
	}
	ids := slices.SortedFunc(maps.Keys(newest), func(a, b string) int { return cmp.Compare(newest[b], newest[a]) })
	found = []foundTrace{}
	for _, id := range ids[:min(limit, len(ids))] {
		found = append(found, summaries[id])
	}
	slices.SortFunc(found, func(a, b foundTrace) int { return cmp.Compare(first[b.ID], first[a.ID]) })
	return found, len(ids) > limit
}

// The spans lie in settled segments, with summaries that are whole, damaged and missing; in growing ones; and in the memory of a node with no journal.
func TestSearchFindsWhatANaiveOneDoes(t *testing.T) {
	waits(t)
	r, random := newRig(t), rand.New(rand.NewPCG(1, 26))
	spec := asGateway(r.broker(0), "", "SLOW_MS=3600000")
	a, b := r.add(spec), r.add(spec)
	r.meet()
	var all []plainSpan
	send := func(first int, nodes ...*testbed.Node) {
		before := len(all)
		for range 80 {
			r.send(nodes[random.IntN(len(nodes))], randomRequest(random, first, &all))
		}
		// A trace is kept on every node once its error has been read there.
		for _, s := range all[before:] {
			if s.failed {
				eventually(t, func() bool {
					return strings.Contains(r.call(a, http.MethodGet, "/explain.json?trace="+s.trace, ""), `"kept"`)
				}, "a verdict")
			}
		}
	}
	for round := range 2 {
		send(1+150*round, a, b)
		require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
		for _, n := range r.Nodes {
			require.NoError(t, n.Stop(patiently(t)))
			r.start(n)
		}
		r.meet()
	}
	summaries, err := filepath.Glob(filepath.Join(journalOf(t, b), "*.summary"))
	require.NoError(t, err)
	require.Len(t, summaries, 2)
	require.NoError(t, os.Remove(summaries[0]))
	require.NoError(t, os.Truncate(summaries[1], 500))
	c := r.add(spec.WithEnv("STORAGE_DIR=off", "DECISION_WAIT=10m"))
	r.meet()
	send(301, a, b)
	failed := func(s plainSpan) bool { return s.failed }
	for range 20 { // c has no place for spans that it has sent on
		var own []plainSpan
		if td := randomRequest(random, 1000+150*len(all), &own); !slices.ContainsFunc(own, failed) {
			for i := range own {
				own[i].start += time.Duration(len(all)) * time.Microsecond
			}
			r.send(c, edited(td, func(span ptrace.Span) {
				span.SetStartTimestamp(span.StartTimestamp() + pcommon.Timestamp(len(all)*1000))
				span.SetEndTimestamp(span.EndTimestamp() + pcommon.Timestamp(len(all)*1000))
			}))
			all = append(all, own...)
		}
	}
	found := 0
	for i := range 200 {
		values, matches := randomSearch(random, all)
		limit := 1 << random.IntN(8)
		values.Set("limit", strconv.Itoa(limit))
		got := r.search(r.Nodes[i%3], values.Encode())
		want, more := searchNaively(all, matches, limit)
		require.Equal(t, want, got.Traces, values)
		require.Equal(t, []bool{more, false, true}, []bool{got.More, got.StoppedEarly, len(got.NoAnswer) == 0}, values)
		if len(want) > 0 {
			found++
			require.Equal(t, want[0].Spans, r.readTrace(r.Nodes[i%3], want[0].ID).SpanCount())
		}
	}
	assert.InDelta(t, 160, found, 39)
}

func TestALargeTraceIsReadThroughASmallMaxPayloadAndIsNotExported(t *testing.T) {
	waits(t)
	r := newRig(t)
	spec := asGateway(r.broker(16384), "")
	a, b := r.add(spec), r.add(spec)
	r.meet()
	id := idsOf(1, 2)[0]
	for i := range 5 {
		r.send(b, edited(traces(1000*i, 1000*i+1000, "step", 1000), func(span ptrace.Span) { span.SetTraceID(id) }))
	}
	r.awaitSum(b, 5000, "recall_spans")
	texts := map[string]bool{}
	for span := range replay.Spans(r.readTrace(a, id.String()[16:])) {
		texts[fmt.Sprint(span.Attributes().AsRaw())] = true
	}
	assert.Len(t, texts, 5000)
	assert.Zero(t, r.sum(b, "spans", "outcome=exported")+r.sum(a, "exchange_faults")+r.sum(b, "exchange_faults"))
	assert.Equal(t, http.StatusNotFound, statusOfGet(t, a.StatusURL+"/trace.json?trace="+idsOf(2, 3)[0].String()))
}

func TestAnAnswerSaysWhichNodesItLacks(t *testing.T) {
	waits(t)
	_, program := released(t)
	r := newRig(t)
	spec := asGateway(r.broker(0), "")
	a, silent, gone := r.add(spec), r.add(spec), r.add(spec)
	r.meet()
	for _, n := range r.Nodes {
		r.send(n, traces(1, 2, "span of "+n.Name, 0))
	}
	whole := r.search(a, "")
	assert.Equal(t, []int{3, 3, 0}, []int{whole.Traces[0].Spans, len(whole.Nodes), len(whole.NoAnswer)})
	assert.Positive(t, whole.Nodes[0].Reach)
	spec.Command = []string{program}
	old := r.add(spec)
	r.meet()
	require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes[:3]))
	require.NoError(t, gone.Stop(patiently(t)))
	require.NoError(t, silent.Freeze())
	part := r.search(a, "")
	assert.Equal(t, 1, part.Traces[0].Spans)
	assert.Equal(t, []string{"b", "c", "d"}, part.NoAnswer)
	assert.Contains(t, r.recall(a, 1, 2).NoAnswer, "c")
	assert.Zero(t, r.sum(old, "exchange_faults"))
}

// get returns an answer's status, and whether it shows a text.
func get(t *testing.T, url, text string, change func(*http.Request)) string {
	request, err := http.NewRequestWithContext(patiently(t), http.MethodGet, url, nil)
	require.NoError(t, err)
	change(request)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return fmt.Sprint(response.StatusCode, strings.Contains(string(body), text))
}

func TestSpansAreShownOnlyToTheOperator(t *testing.T) {
	waits(t)
	r := newRig(t)
	open, local := r.add(asGateway(r.spec, "").With("extensions::tailbatch_status::allow_changes: false")), r.add(asGateway(r.spec, ""))
	locked := r.add(asGateway(r.spec, "", "STATUS_PASSWORD=secret"))
	id := idsOf(1, 2)[0].String()
	for _, c := range []struct {
		name   string
		n      *testbed.Node
		change func(*http.Request)
		status int
	}{
		{"loopback", local, func(*http.Request) {}, http.StatusOK},
		{"a name that resolves to loopback", local, func(r *http.Request) { r.Host = "shop.example" }, http.StatusForbidden},
		{"another site", local, func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") }, http.StatusForbidden},
		{"a page that was read-only", open, func(*http.Request) {}, http.StatusForbidden},
		{"no password", locked, func(*http.Request) {}, http.StatusUnauthorized},
		{"the password", locked, func(r *http.Request) { r.SetBasicAuth("admin", "secret") }, http.StatusOK},
	} {
		r.send(c.n, traces(1, 2, "private", 0))
		for _, route := range []string{"/search.json", "/trace.json?trace=" + id} {
			assert.Equal(t, fmt.Sprint(c.status, c.status == http.StatusOK), get(t, c.n.StatusURL+route, "private", c.change), c.name)
		}
		for _, route := range []string{"/?limit=5", "/?trace=" + id} {
			assert.Contains(t, get(t, c.n.StatusURL+route, "private", c.change), fmt.Sprint(c.status == http.StatusOK), c.name)
		}
	}
}

func TestPageLeavesOutNoCondition(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, ""))
	r.send(n, traces(1, 2, "private", 0))
	for _, route := range []string{"/?customer=acme&limit=5", "/?attribute=a=b;c&limit=5"} {
		assert.Equal(t, "200 false", get(t, n.StatusURL+route, "private", func(*http.Request) {}), route)
	}
}

func TestATenantsHeaderNarrowsASearch(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "").With("processors::tailbatch::metadata_keys: [x-tenant]", "receivers::otlp_raw::protocols::http::include_metadata: true"))
	for _, tenant := range []string{"red", "blue"} {
		require.Equal(t, 1, r.offer(n, traces(1, 2, "span of "+tenant, 0), "X-Tenant", tenant))
	}
	assert.Equal(t, 2, r.search(n, "").Traces[0].Spans)
	for _, route := range []string{"/search.json", "/trace.json?trace=" + idsOf(1, 2)[0].String()} {
		asRed := func(r *http.Request) { r.Header.Set("X-Tenant", "red") }
		assert.Equal(t, "200 true", get(t, n.StatusURL+route, "span of red", asRed))
		assert.Equal(t, "200 false", get(t, n.StatusURL+route, "span of blue", asRed))
	}
}
