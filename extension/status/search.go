package status

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/search"
	"github.com/tailbatch/tailbatch/internal/query"
	"github.com/tailbatch/tailbatch/internal/status"
)

// mostSearches are answered at once, which bounds their memory. Others wait.
const mostSearches = 4

// searchHandler serves the routes that show what spans contain.
type searchHandler struct {
	sources *sources
	turns   chan struct{}
}

func (h searchHandler) inTurn(ctx context.Context, work func() error) error {
	select {
	case h.turns <- struct{}{}:
		defer func() { <-h.turns }()
		return work()
	case <-ctx.Done():
		return fmt.Errorf("%w: too many searches are under way", status.ErrLater)
	}
}

// searchClient asks the processor with an id, or else the first that is no dry run.
func searchClient(reports []report, processor string) (c search.Client, err error) {
	fleets := oneOfEachFleet(reports)
	if len(fleets) == 0 {
		return nil, errNoSampler
	}
	processor = cmp.Or(processor, fleets[max(slices.IndexFunc(fleets, func(r report) bool { return !r.Live.Settings.DryRun }), 0)].ID)
	for _, r := range fleets {
		if fleet, ok := r.source.(search.Fleet); ok && r.ID == processor {
			c = append(c, fleet)
		}
	}
	if c == nil {
		return nil, errors.New("processor: no live one has that id")
	}
	return c, nil
}

// ask lets a request search once it has passed the guard, and has its turn. A tenant's header goes along in the context.
func (h searchHandler) ask(r *http.Request, work func(context.Context, search.Client) error) error {
	if err := h.sources.config.checkSearch(r); err != nil {
		return err
	}
	c, err := searchClient(h.sources.reports(), r.URL.Query().Get("processor"))
	if err != nil {
		return err
	}
	headers := r.Header.Clone()
	if h.sources.config.Auth.HasValue() {
		headers.Del("Authorization") // it is the operator's, even if tenants are told apart by theirs
	}
	ctx := client.NewContext(r.Context(), client.Info{Metadata: client.NewMetadata(headers)})
	return h.inTurn(ctx, func() error { return work(ctx, c) })
}

// searchAnswer is what a search has found.
type searchAnswer struct {
	// Traces has the one that started last first.
	Traces []foundTrace `json:"traces"`
	// More says that the limit has left some out.
	More bool `json:"more"`
	search.Coverage
}

type foundTrace struct {
	ID string `json:"trace_id"`
	// Service and Name are its root's or, unless it HasRoot, its first span's.
	Service  string         `json:"service"`
	Name     string         `json:"name"`
	HasRoot  bool           `json:"has_root"`
	Start    time.Time      `json:"start"`
	Duration status.Seconds `json:"duration_seconds"`
	Spans    int64          `json:"spans"`
	Errors   int64          `json:"errors"`
	Kept     bool           `json:"kept"`
	Waiting  bool           `json:"waiting"`
}

func timeOf(nanoseconds uint64) time.Time { return pcommon.Timestamp(nanoseconds).AsTime() }

func (h searchHandler) search(r *http.Request, parameters url.Values) (answer *searchAnswer, err error) {
	err = h.ask(r, func(ctx context.Context, c search.Client) error {
		parameters = maps.Clone(parameters)
		parameters.Del("processor")
		q, err := query.Parse(parameters, time.Now())
		if err != nil {
			return err
		}
		found, err := c.Find(ctx, q)
		var summaries []search.Summary
		if err == nil {
			summaries, err = c.Describe(ctx, &found)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", status.ErrLater, err)
		}
		answer = &searchAnswer{Traces: []foundTrace{}, More: found.More, Coverage: found.Coverage}
		for _, s := range summaries {
			answer.Traces = append(answer.Traces, foundTrace{
				ID: s.ID.String(), Service: s.Top.Service, Name: s.Top.Name, HasRoot: s.Top.IsRoot, Start: timeOf(s.Start), Duration: status.In(s.Duration()),
				Spans: s.Spans, Errors: s.Errors, Kept: s.IsKept, Waiting: s.IsWaiting && !s.IsKept,
			})
		}
		return nil
	})
	return answer, err
}

func (h searchHandler) serveSearch(w http.ResponseWriter, r *http.Request) {
	// URL.Query would leave out a condition that it cannot read, and so find more than was asked for.
	parameters, err := url.ParseQuery(r.URL.RawQuery)
	var answer *searchAnswer
	if err == nil {
		answer, err = h.search(r, parameters)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	serveJSON(w, answer)
}

// resolve looks for the trace whose id ends in one of 64 bits, since some systems log only that half. It changes nothing unless there is just one.
func (h searchHandler) resolve(r *http.Request, id parsedID) parsedID {
	if id.digits != idDigits/2 {
		return id
	}
	_ = h.ask(r, func(ctx context.Context, c search.Client) error { // whoever may not search gets the id as it was given
		found, err := c.Find(ctx, query.Query{IDEnd: binary.BigEndian.Uint64(id.TraceID[8:]), Limit: 1})
		if len(found.Hits) == 1 && !found.More && found.Hits[0].ID != id.TraceID {
			id = parsedID{found.Hits[0].ID, idDigits}
		}
		return err
	})
	return id
}

// withTrace calls use while the trace's memory is still counted among the searches under way.
func (h searchHandler) withTrace(r *http.Request, id pcommon.TraceID, use func(*search.Trace)) error {
	return h.ask(r, func(ctx context.Context, c search.Client) error {
		trace, err := c.Read(ctx, id)
		if err != nil {
			return fmt.Errorf("%w: %w", status.ErrLater, err)
		}
		use(&trace)
		return nil
	})
}

// waterfall asks for the spans and the logs at once, since each may have to wait for a silent node.
func (h searchHandler) waterfall(r *http.Request, id pcommon.TraceID) (w *waterfall, err error) {
	err = h.ask(r, func(ctx context.Context, c search.Client) error {
		read, err := inParallel([]func(context.Context, pcommon.TraceID) (search.Trace, error){c.Read, c.ReadLogs},
			func(read func(context.Context, pcommon.TraceID) (search.Trace, error)) (search.Trace, error) {
				return read(ctx, id)
			})
		if err == nil {
			w = newWaterfall(id, &read[0], &read[1])
		}
		return err
	})
	return w, err
}

func (h searchHandler) serveTrace(w http.ResponseWriter, r *http.Request) {
	id, err := parseID(r.URL.Query().Get("trace"))
	if err != nil {
		err = cmp.Or(h.sources.config.checkSearch(r), fmt.Errorf("trace: %w", err))
	} else {
		err = h.withTrace(r, h.resolve(r, id).TraceID, func(trace *search.Trace) { writeTrace(w, trace) })
	}
	if err != nil {
		refuse(w, err)
	}
}

// writeTrace decodes a piece at a time. What the answer lacks is in fields of its own, which a reader of OTLP ignores.
func writeTrace(w http.ResponseWriter, trace *search.Trace) {
	w.Header().Set("Content-Type", "application/json")
	if trace.IsEmpty() {
		w.WriteHeader(http.StatusNotFound)
	}
	const start, end = `{"resourceSpans":[`, `]}`
	_, _ = io.WriteString(w, start) // writes fail only if the client has gone
	separator := ""
	for td := range trace.Decoded {
		text, _ := new(ptrace.JSONMarshaler).MarshalTraces(td) // it has no way to fail
		_, _ = fmt.Fprintf(w, "%s%s", separator, bytes.TrimSuffix(bytes.TrimPrefix(text, []byte(start)), []byte(end)))
		separator = ","
	}
	coverage, _ := json.Marshal(trace.Coverage) // it has only strings and numbers
	_, _ = fmt.Fprintf(w, "],%s\n", coverage[1:])
}
