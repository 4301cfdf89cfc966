package status

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

type recallRequest struct {
	TraceIDs []string `json:"trace_ids"`
}

// ids returns the ids without repeats.
func (r recallRequest) ids() (ids []pcommon.TraceID, err error) {
	if n := len(r.TraceIDs); n == 0 || n > wire.MaxRecallIDs {
		return nil, fmt.Errorf("trace_ids: must list 1 to %d ids, and has %d", wire.MaxRecallIDs, n)
	}
	for i, text := range r.TraceIDs {
		id, err := parseID(text)
		if err != nil {
			return nil, fmt.Errorf("trace_ids[%d]: %w", i, err)
		}
		if !slices.Contains(ids, id.TraceID) {
			ids = append(ids, id.TraceID)
		}
	}
	return ids, nil
}

type recallAnswer struct {
	Traces         []recalledTrace `json:"traces"`
	Answered       []string        `json:"answered"`
	NoAnswer       []string        `json:"no_answer"`
	WithoutRecall  []string        `json:"without_recall"`
	CannotTakePart []string        `json:"cannot_take_part"`
}

type recalledTrace struct {
	ID      string `json:"trace_id"`
	Spans   uint64 `json:"spans"`
	Earlier uint64 `json:"already_recalled"`
}

func (h changeHandler) recall(w http.ResponseWriter, r *http.Request) {
	request, err := readJSON[recallRequest](w, r)
	ids, idErr := request.ids()
	controllers, noSampler := h.controllers()
	if err := cmp.Or(err, idErr, noSampler); err != nil {
		refuse(w, err)
		return
	}
	h.logger.Info("Recalling traces", append(requester(r), zap.Int("traces", len(ids)), zap.Stringers("first_ids", ids[:min(len(ids), 20)]))...)
	fleets, err := inParallel(controllers, func(c status.FleetController) (status.Recalled, error) {
		return c.Recall(r.Context(), newChangeID(), ids)
	})
	if err != nil {
		refuse(w, err)
		return
	}
	serveJSON(w, newRecallAnswer(ids, fleets))
}

func newRecallAnswer(ids []pcommon.TraceID, fleets []status.Recalled) (a recallAnswer) {
	a.Traces = make([]recalledTrace, len(ids))
	for _, f := range fleets {
		for i, id := range ids {
			a.Traces[i] = recalledTrace{id.String(), a.Traces[i].Spans + f.Spans[i], a.Traces[i].Earlier + f.Earlier[i]}
		}
		a.Answered = nodeNames(a.Answered, f.Answered)
		a.NoAnswer = nodeNames(a.NoAnswer, f.Silent)
		a.WithoutRecall = nodeNames(a.WithoutRecall, f.Off)
		a.CannotTakePart = nodeNames(a.CannotTakePart, f.Unable)
	}
	return a
}
