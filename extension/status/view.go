package status

import (
	"embed"
	"encoding/json"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailbatch/tailbatch/internal/query"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

//go:embed templates
var templates embed.FS

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page.html").Funcs(template.FuncMap{
		"count":      humanize.Comma,
		"countOf":    countOf,
		"bytes":      size,
		"perSecond":  func(bytes int64, s status.Seconds) string { return size(int64(float64(bytes) / max(float64(s), 1e-3))) },
		"percent":    percent,
		"tenths":     func(n, tenths int64) int64 { return n * tenths / 10 },
		"timeOfDay":  timeOfDay,
		"duration":   duration,
		"minutes":    func(s status.Seconds) string { return fmt.Sprintf("%.1f minutes", s/60) },
		"quotedList": quotedList,
		"precise":    precise,
		"int64":      func(n int) int64 { return int64(n) },
	}).ParseFS(templates, "templates/*.html"))
})

// view is what the templates show.
type view struct {
	*Config
	Reports []report
	// Trace is the id as it was typed. If that got no explanation, TraceError says why.
	Trace, TraceError string
	Explanations      []explanation
	// Node is the node whose costs are asked for.
	Node string

	// Search is nil unless the URL has one. Found and Waterfall may be nil, and then SearchError may say why.
	Search      url.Values
	Found       *searchAnswer
	Waterfall   *waterfall
	SearchError string
}

// refreshHeader is set by the page when it fetches itself again. It keeps the spans that it has, so they are not looked for again.
const refreshHeader = "Tailbatch-Refresh"

var (
	// attributeText matches KEY=VALUE, and attributesText several with no space in any. idKey says that a trace's id follows.
	attributeText  = regexp.MustCompile(`^[^\s=?]+\s*=\s*[^=\s]`)
	attributesText = regexp.MustCompile(`^([^\s=]+=\S+\s*)+$`)
	idKey          = regexp.MustCompile(`(?i)^(b3|root|self|trace)\s*=|trace[_.-]?(id|parent|context)\b`)
)

// typedSearch reads the page's box. It returns nil unless that has attributes.
func typedSearch(text string) url.Values {
	switch _, notID := parseID(text); {
	case !attributeText.MatchString(text), notID == nil && idKey.MatchString(text):
		return nil
	case attributesText.MatchString(text):
		return url.Values{"attribute": strings.Fields(text)}
	}
	return url.Values{"attribute": {text}}
}

func newView(r *http.Request, searches searchHandler, reports []report) view {
	parameters, badURL := url.ParseQuery(r.URL.RawQuery)
	isRefresh := r.Header.Get(refreshHeader) != ""
	v := view{Config: searches.sources.config, Trace: parameters.Get("trace"), Node: parameters.Get("node")}
	text := strings.TrimSpace(v.Trace)
	id, err := parseID(text)
	v.Search = typedSearch(text)
	switch {
	case badURL != nil:
		v.Search, v.TraceError = nil, fmt.Sprintf("The address cannot be read: %v.", badURL)
	case v.Search != nil:
	case err == nil:
		v.explain(r, searches, reports, searches.resolve(r, id), isRefresh)
	case text != "":
		v.TraceError = fmt.Sprintf("That is no trace id, and no KEY=VALUE: %v.", err)
	case slices.ContainsFunc(query.Parameters, parameters.Has):
		v.Search = parameters
		maps.DeleteFunc(v.Search, func(key string, _ []string) bool { return key == "trace" || key == "node" })
	}
	if v.Search != nil && !isRefresh {
		if v.Found, err = searches.search(r, v.Search); err != nil {
			v.SearchError = fmt.Sprintf("The search was not made: %v.", err)
		}
	}
	v.Reports = withFleetHealth(r.Context(), reports)
	return v
}

func (v *view) explain(r *http.Request, searches searchHandler, reports []report, id parsedID, isRefresh bool) {
	var err error
	if v.Explanations, err = explainTrace(r.Context(), v.Config, reports, id); err != nil {
		v.TraceError = fmt.Sprintf("The fleet could not be asked: %v.", err)
	}
	if isRefresh || !v.AllowSearch || err != nil {
		return
	}
	if v.Waterfall, err = searches.waterfall(r, id.TraceID); err != nil {
		v.SearchError = fmt.Sprintf("Its spans are not shown: %v.", err)
	}
}

// Attributes has those of the search, and an empty one for the form.
func (v view) Attributes() []string {
	return append(slices.DeleteFunc(slices.Clone(v.Search["attribute"]), func(text string) bool { return text == "" }), "")
}

// SearchJSON is the same search's route.
func (v view) SearchJSON() string { return "search.json?" + v.Search.Encode() }

// searchRule keeps what a search finds. Its name follows from the conditions, so a second one replaces the first.
type searchRule struct{ Name, Policy string }

// Rule is nil for a search that finds every trace.
func (v view) Rule() *searchRule {
	q, err := query.Parse(v.Search, time.Now())
	if err != nil || q.IsEmpty() {
		return nil
	}
	conditions := map[string]json.RawMessage{}
	for key, values := range q.Values() {
		switch key {
		case "attribute":
			conditions[key], _ = json.Marshal(values) // these are strings
		case "error":
			conditions[key] = json.RawMessage(values[0])
		default:
			conditions[key], _ = json.Marshal(values[0])
		}
	}
	text, _ := json.Marshal(conditions)
	return &searchRule{fmt.Sprintf("search-%08x", uint32(wire.Hash(string(text)))), `{"type":"search","search":` + string(text) + "}"}
}

// CanExplain reports whether any source remembers traces.
func (v view) CanExplain() bool { return len(v.Reports) > 0 && v.Reports[0].Live != nil }

// IsJob reports whether the collector ends with what it shows.
func (v view) IsJob() bool { return len(v.Reports) > 0 && v.Reports[0].Job != nil }

// LinkTo is a kept trace's page in the backend, or is empty.
func (v view) LinkTo(id string) string { return v.linkTo(id) }

// reportView is one report, for a template of its own.
type reportView struct {
	View view
	report
	// Key begins its elements' ids, by which a refresh finds them again.
	Key string
}

// ReportViews returns a view of each report.
func (v view) ReportViews() (views []reportView) {
	for i, r := range v.Reports {
		views = append(views, reportView{v, r, fmt.Sprint("p", i)})
	}
	return views
}
