package status

import (
	"context"
	"embed"
	"fmt"
	"html/template"
	"net/url"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/tailbatch/tailbatch/internal/status"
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
}

func newView(ctx context.Context, c *Config, reports []report, query url.Values) view {
	v := view{Config: c, Trace: query.Get("trace"), Node: query.Get("node")}
	if id, err := parseID(v.Trace); err == nil {
		if v.Explanations, err = explainTrace(ctx, c, reports, id); err != nil {
			v.TraceError = fmt.Sprintf("The fleet could not be asked: %v.", err)
		}
	} else if strings.TrimSpace(v.Trace) != "" {
		v.TraceError = fmt.Sprintf("That is no trace id: %v.", err)
	}
	v.Reports = withFleetHealth(ctx, reports)
	return v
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
