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
	Traces        []recalledTrace `json:"traces"`
	Answered      []string        `json:"answered"`
	NoAnswer      []string        `json:"no_answer"`
	WithoutRecall []string        `json:"without_recall"`
	// CannotTakePart is always an empty list.
	CannotTakePart [0]string `json:"cannot_take_part"`
}

type recalledTrace struct {
	ID      string `json:"trace_id"`
	Spans   uint64 `json:"spans"`
	Earlier uint64 `json:"already_recalled"`
}

func (h changeHandler) recall(w http.ResponseWriter, r *http.Request) {
	request, err := readJSON[recallRequest](w, r)
	ids, idErr := request.ids()
	fleets, noSampler := h.fleets()
	if err := cmp.Or(err, idErr, noSampler); err != nil {
		refuse(w, err)
		return
	}
	h.logger.Info("Recalling traces", append(requester(r), zap.Int("traces", len(ids)), zap.Stringers("first_ids", ids[:min(len(ids), 20)]))...)
	answers, err := inParallel(fleets, func(fleet report) (status.FleetAnswers[*wire.Answer], error) {
		return fleet.source.Recall(r.Context(), newChangeID(), ids)
	})
	if err != nil {
		refuse(w, err)
		return
	}
	serveJSON(w, newRecallAnswer(ids, answers))
}

func newRecallAnswer(ids []pcommon.TraceID, fleets []status.FleetAnswers[*wire.Answer]) recallAnswer {
	traces := make([]recalledTrace, len(ids))
	for i, id := range ids {
		traces[i].ID = id.String()
	}
	var answered, silent, withoutRecall []string
	for _, fleet := range fleets {
		silent = append(silent, fleet.Silent...)
		for _, from := range fleet.Answers {
			answered = append(answered, from.Node)
			if from.Answer.Off {
				withoutRecall = append(withoutRecall, from.Node)
			}
			for i := range traces {
				traces[i].Spans += from.Answer.Spans[i]
				traces[i].Earlier += from.Answer.Earlier[i]
			}
		}
	}
	return recallAnswer{Traces: traces, Answered: nodeNames(answered), NoAnswer: nodeNames(silent), WithoutRecall: nodeNames(withoutRecall)}
}
