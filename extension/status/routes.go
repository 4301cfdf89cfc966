package status

import (
	"cmp"
	"embed"
	"encoding/json"
	"net/http"
	"time"

	"go.uber.org/zap"
)

// longestWatch is within what proxies commonly let a request take.
const longestWatch = 20 * time.Second

//go:embed assets
var assets embed.FS

func (p *page) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", p.servePage)
	mux.Handle("GET /assets/", http.FileServerFS(assets))
	mux.HandleFunc("GET /last", p.serveLastPage)
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, r *http.Request) { serveJSON(w, withFleetHealth(r.Context(), p.reports())) })
	mux.HandleFunc("GET /explain.json", p.serveExplanation)
	mux.HandleFunc("GET /trace.json", p.searches.serveTrace)
	mux.HandleFunc("GET /search.json", p.searches.serveSearch)
	c := changeHandler{sources: &p.sources, logger: p.telemetry.Logger}
	mux.HandleFunc("POST /recall", p.config.authorizeChange(c.recall))
	mux.HandleFunc("GET /rules", c.listRules)
	mux.HandleFunc("POST /rules", p.config.authorizeChange(c.addRule))
	mux.HandleFunc("DELETE /rules/{name}", p.config.authorizeChange(c.endRule))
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
	v := newView(r, p.searches, p.reports())
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if err := pageTemplate().Execute(w, v); err != nil {
		p.telemetry.Logger.Debug("Could not send the status page", zap.Error(err))
	}
}

// serveLastPage waits for the collector to stop, which it does as soon as its job ends. No refresh would come in time to see that.
func (p *page) serveLastPage(w http.ResponseWriter, r *http.Request) {
	p.watchers.Add(1)
	defer p.watchers.Add(-1)
	select {
	case <-p.stopping.Done():
		p.servePage(w, r)
	case <-time.After(min(cmp.Or(p.config.WriteTimeout/2, longestWatch), longestWatch)):
		w.WriteHeader(http.StatusNoContent)
	case <-r.Context().Done():
	}
}

func (p *page) serveExplanation(w http.ResponseWriter, r *http.Request) {
	id, err := parseID(r.URL.Query().Get("trace"))
	if err != nil {
		http.Error(w, "trace: "+err.Error(), http.StatusBadRequest)
		return
	}
	if explanations, err := explainTrace(r.Context(), p.config, p.reports(), p.searches.resolve(r, id)); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	} else {
		serveJSON(w, explanations)
	}
}

func serveJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // it fails only if the client has gone
}
