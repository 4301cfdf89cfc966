package contest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension/extensioncapabilities"

	"github.com/tailbatch/tailbatch/internal/job"
)

var _ extensioncapabilities.ConfigSnapshotWatcher = (*contest)(nil)

type contest struct {
	config    *Config
	telemetry component.TelemetrySettings
	host      component.Host
	server    *http.Server
	running   sync.WaitGroup
}

func (c *contest) Start(_ context.Context, host component.Host) error {
	c.host = host
	return nil
}

// NotifyConfigSnapshot comes after every extension's Start and before any
// pipeline's, so the job exists by now, in whatever order they are listed.
func (c *contest) NotifyConfigSnapshot(ctx context.Context, _ extensioncapabilities.ConfigSnapshot) error {
	j := job.Find(c.host)
	if j == nil {
		return fmt.Errorf("the contest extension %w", job.ErrNoJob)
	}
	j.Port.Expect()
	server, err := c.config.ToServer(ctx, c.host.GetExtensions(), c.telemetry, routes(j))
	if err != nil {
		return err
	}
	listener, err := c.config.ToListener(ctx)
	if err != nil {
		return err
	}
	c.server = server
	c.running.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			j.Fail(fmt.Errorf("serve the scorer: %w", err))
		}
	})
	return nil
}

func (c *contest) Shutdown(ctx context.Context) error {
	if c.server == nil {
		return nil
	}
	// A short job can end before its /setParameter is answered.
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	_ = c.server.Shutdown(ctx) // Close deals with what lingers
	defer c.running.Wait()
	return c.server.Close()
}

func routes(j *job.Job) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-j.Joined():
			fmt.Fprint(w, "suc")
		default:
			http.Error(w, "not yet connected to the coordinator", http.StatusServiceUnavailable)
		}
	})
	setParameter := func(w http.ResponseWriter, r *http.Request) {
		if port, err := portOf(r); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		} else if err := j.Port.Set(port); err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
		} else {
			fmt.Fprint(w, "suc")
		}
	}
	for _, method := range []string{"GET", "POST"} {
		mux.HandleFunc(method+" /setParameter", setParameter)
		mux.HandleFunc(method+" /setParamter", setParameter) // as an early statement of the contest spelled it
	}
	return mux
}

// portOf takes the port from the query, or from a JSON or form body.
func portOf(r *http.Request) (int, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return 0, err
	}
	var fields struct{ Port, DataPort json.Number }
	_ = json.Unmarshal(body, &fields) // the body may be of the other kind, or empty
	form, _ := url.ParseQuery(string(body))
	query := r.URL.Query()
	text := cmp.Or(query.Get("port"), query.Get("dataport"), string(fields.Port), string(fields.DataPort), form.Get("port"), form.Get("dataport"))
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("port must be a number from 1 to 65535")
	}
	return int(port), nil
}
