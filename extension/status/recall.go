package status

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

type recallRequest struct {
	TraceIDs []string `json:"trace_ids"`
}

// ids has each once.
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

func (c changes) recall(w http.ResponseWriter, r *http.Request) {
	request, err := readJSON[recallRequest](w, r)
	ids, idErr := request.ids()
	changers := c.changers()
	err = cmp.Or(err, idErr)
	if err == nil && len(changers) == 0 {
		err = errNoSampler
	}
	if err != nil {
		refuse(w, err)
		return
	}
	c.logger.Info("Recalling traces", append(who(r), zap.Int("traces", len(ids)), zap.Stringers("first_ids", ids[:min(len(ids), 20)]))...)
	fleets, errs := make([]status.Recalled, len(changers)), make([]error, len(changers))
	var asking sync.WaitGroup
	for i, changer := range changers {
		asking.Go(func() { fleets[i], errs[i] = changer.Recall(r.Context(), newID(), ids) })
	}
	asking.Wait()
	if errors.Join(errs...) != nil {
		refuse(w, errors.Join(errs...))
		return
	}
	serveJSON(w, answerOf(ids, fleets))
}

func answerOf(ids []pcommon.TraceID, fleets []status.Recalled) (a recallAnswer) {
	a.Traces = make([]recalledTrace, len(ids))
	for _, f := range fleets {
		for i, id := range ids {
			a.Traces[i] = recalledTrace{id.String(), a.Traces[i].Spans + f.Spans[i], a.Traces[i].Earlier + f.Earlier[i]}
		}
		a.Answered, a.NoAnswer = names(append(a.Answered, f.Answered...)), names(append(a.NoAnswer, f.Silent...))
		a.WithoutRecall, a.CannotTakePart = names(append(a.WithoutRecall, f.Off...)), names(append(a.CannotTakePart, f.Unable...))
	}
	return a
}
