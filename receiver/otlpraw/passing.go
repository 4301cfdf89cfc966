package otlpraw

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
)

// passingCost is for the goroutines and the connection of a request that waits for its backend.
const passingCost = 64 << 10

// passesBy reports whether a signal goes to an otlp_raw exporter, and nowhere else.
func passesBy(pipelines []host.Pipeline) bool {
	return len(pipelines) == 1 && len(pipelines[0].Processors) == 0 && len(pipelines[0].Exporters) == 1 && pipelines[0].Exporters[0].Type().String() == "otlp_raw"
}

// pass has the exporter send a request once, and returns the backend's answer. Only JSON is decoded, since backends are sent protobuf.
func (r *request) pass(ctx context.Context, json bool) (err error) {
	more, delivery := len(r.data), &export.Delivery{Route: export.Direct}
	if json {
		more, delivery.Route = jsonWeight(r.data), export.Processed
	}
	if err := r.memory.Grow(more + passingCost); err != nil || len(r.data) == 0 {
		return err
	}
	ctx = export.WithDelivery(ctx, delivery)
	if json {
		send, bad := r.decode(r.data, json)
		if bad != nil {
			return r.refuse(ctx, malformed(json, bad))
		}
		err = send(ctx, r.report)
	} else {
		// A client may go on reading its request after an early answer, and the body's buffer is used again.
		delivery.OTLP, delivery.Spans = bytes.Clone(r.data), r.count(r.data)
		ctx = r.startOp(r.report, ctx)
		err = r.consumeNothing(ctx)
		r.endOp(r.report, ctx, format, delivery.Spans, err)
	}
	r.partial = delivery.Partial
	refusal := export.RefusalOf(err)
	if refusal == nil {
		return nil
	}
	answer := backendAnswerOf(refusal)
	if r.counter != nil {
		r.counter.Passing.NoteRefusal(r.name, answer.status.Code() == codes.Unimplemented, refusal.Detail)
	}
	return answer
}

// backendAnswer is a backend's refusal, in both protocols.
type backendAnswer struct {
	httpCode int
	status   *status.Status
}

func (a backendAnswer) Error() string { return a.status.Message() }

// backendAnswerOf has the backend's own words, but not its address.
func backendAnswerOf(r *export.Refusal) (a backendAnswer) {
	code, words := codes.Unavailable, "the backend cannot be reached, or gives no OTLP answer"
	if _, said, found := strings.Cut(r.Detail.Error(), " answered "); found {
		words = "the backend answered " + said
	}
	switch number, notHTTP := strconv.Atoi(r.Status); {
	case notHTTP == nil && number >= http.StatusBadRequest:
		a.httpCode, code = number, grpcCodeOf(number, r.Retryable)
	case !slices.Contains([]codes.Code{codes.Unknown, codes.Unavailable}, status.Code(r.Detail)):
		code, words = status.Code(r.Detail), "the backend answered "+status.Convert(r.Detail).Message()
	case !r.Retryable:
		a.httpCode, code = http.StatusInternalServerError, codes.Internal
	}
	if r.TooLarge {
		a.httpCode = http.StatusRequestEntityTooLarge
	}
	a.httpCode, a.status = cmp.Or(a.httpCode, httpCodes[code], http.StatusInternalServerError), status.New(code, words)
	if hinted, err := a.status.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(cmp.Or(r.RetryAfter, intake.RetryAfter))}); err == nil && r.Retryable {
		a.status = hinted
	}
	return a
}

func grpcCodeOf(httpCode int, isRetryable bool) codes.Code {
	switch httpCode {
	case http.StatusBadRequest:
		return codes.InvalidArgument
	case http.StatusUnauthorized:
		return codes.Unauthenticated
	case http.StatusForbidden:
		return codes.PermissionDenied
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return codes.Unimplemented
	case http.StatusRequestEntityTooLarge, http.StatusTooManyRequests:
		return codes.ResourceExhausted
	}
	if isRetryable {
		return codes.Unavailable
	}
	return codes.Internal
}
