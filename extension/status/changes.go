package status

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/status"
)

// maxBody has room for the most trace ids, each in a traceparent.
const maxBody = 128 << 10

var errNoSampler = fmt.Errorf("%w: this collector runs no live tailbatch processor", status.ErrLater)

// changeHandler serves the routes of recall and rules.
type changeHandler struct {
	sources *sources
	logger  *zap.Logger
}

// fleets returns one report of each fleet, or errNoSampler if there is none.
func (h changeHandler) fleets() ([]report, error) {
	if fleets := oneOfEachFleet(h.sources.reports()); fleets != nil {
		return fleets, nil
	}
	return nil, errNoSampler
}

// readJSON takes any Content-Type, since curl -d sends that of a form.
func readJSON[T any](w http.ResponseWriter, r *http.Request) (body T, err error) {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return body, fmt.Errorf("the body is over %d KiB", maxBody>>10)
	} else if err != nil {
		return body, err
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&body)
	switch wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); {
	case ok && wrong.Field != "":
		return body, fmt.Errorf("%s: a JSON %s does not belong here", wrong.Field, wrong.Value)
	case err != nil:
		return body, fmt.Errorf("the body must be one JSON object, in UTF-8, with the documented fields: %w", err)
	case decoder.More():
		return body, errors.New("the body must be one JSON object, and has more")
	}
	return body, nil
}

func refuse(w http.ResponseWriter, err error) {
	switch _, isForbidden := errors.AsType[forbiddenError](err); {
	case isForbidden:
		http.Error(w, err.Error(), http.StatusForbidden)
	case errors.Is(err, status.ErrLater):
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

// newChangeID returns a random id above the ids that have a meaning of their own.
func newChangeID() uint64 { return rand.Uint64() | 1<<63 }
