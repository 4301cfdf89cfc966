package status

import (
	"embed"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"sync"

	"github.com/dustin/go-humanize"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/status"
)

var (
	//go:embed assets
	assets embed.FS
	//go:embed page.html
	pageText string
)

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"count":    humanize.Comma,
		"bytes":    func(n int64) string { return humanize.IBytes(uint64(n)) },
		"percent":  func(part, whole int64) string { return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(max(whole, 1))) },
		"sum":      func(a, b int64) int64 { return a + b },
		"clock":    clock,
		"duration": duration,
		"minutes":  func(s status.Seconds) string { return fmt.Sprintf("%.1f minutes", s/60) },
		"series":   series,
	}).Parse(pageText))
})

// view is what the template shows.
type view struct {
	History status.Seconds
	Reports []report
	// Trace is the id as it was typed. If it is no id, TraceError says so.
	Trace, TraceError string
	Explanations      []explanation
	AllowChanges      bool
}

// CanExplain reports whether any source remembers traces.
func (v view) CanExplain() bool { return len(v.Reports) > 0 && v.Reports[0].Live != nil }

func (p *page) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", p.servePage)
	mux.Handle("GET /assets/", http.FileServerFS(assets))
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, _ *http.Request) { serveJSON(w, p.reports()) })
	mux.HandleFunc("GET /explain.json", func(w http.ResponseWriter, r *http.Request) {
		if id, err := parseID(r.URL.Query().Get("trace")); err != nil {
			http.Error(w, "trace: "+err.Error(), http.StatusBadRequest)
		} else {
			serveJSON(w, p.explain(id))
		}
	})
	c := changes{changers: p.changers, reports: p.reports, logger: p.telemetry.Logger}
	mux.HandleFunc("POST /recall", p.config.guard(c.recall))
	mux.HandleFunc("GET /rules", c.listRules)
	mux.HandleFunc("POST /rules", p.config.guard(c.addRule))
	mux.HandleFunc("DELETE /rules/{name}", p.config.guard(c.endRule))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		policy := "default-src 'self'; base-uri 'none'; form-action 'self'"
		if p.config.AllowChanges {
			policy += "; frame-ancestors 'none'" // or another site could lay its own page over the buttons
		}
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func (p *page) servePage(w http.ResponseWriter, r *http.Request) {
	v := view{History: status.In(p.config.History), Reports: p.reports(), Trace: r.URL.Query().Get("trace"), AllowChanges: p.config.AllowChanges}
	if id, err := parseID(v.Trace); err == nil {
		v.Explanations = p.explain(id)
	} else if v.Trace != "" {
		v.TraceError = err.Error()
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if err := pageTemplate().Execute(w, v); err != nil {
		p.telemetry.Logger.Debug("Could not send the status page", zap.Error(err))
	}
}

func serveJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // it fails only if the client has gone
}
