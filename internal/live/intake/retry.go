package intake

import (
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

// RetryAfter is the wait that a refused sender is asked for. Some SDKs take it in place of their own backoff,
// and give an export 10 s in all, so a longer one would leave them few tries.
const RetryAfter = 2 * time.Second

// WithRetryHint adds RetryAfter to the status of a refusal that passes.
func WithRetryHint(s *status.Status) *status.Status {
	hinted, err := s.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(RetryAfter)})
	if err != nil { // the status is OK
		return s
	}
	return hinted
}

// temporaryError is a refusal that passes. The otlp receiver finds its status, and so gives the sender the hint too.
type temporaryError struct{ error }

func (e temporaryError) Unwrap() error { return e.error }

func (e temporaryError) GRPCStatus() *status.Status {
	return WithRetryHint(status.New(codes.Unavailable, e.Error()))
}
