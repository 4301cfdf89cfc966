package export

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/collector/consumer/consumererror"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The statuses that are no code of HTTP or gRPC.
const (
	Timeout     = "timeout"
	Unreachable = "unreachable"
	WebPage     = "web page"
	// Unknown is for an error of another exporter that names no status.
	Unknown = "error"
)

// Refusal is why a request was not taken.
type Refusal struct {
	// Status is an HTTP status such as "401", a gRPC code such as "Unavailable", or one of this package's constants.
	Status string
	// Retryable is true of the statuses that OTLP calls so, and of timeouts. They never count against a span.
	Retryable bool
	// TooLarge says that the backend named the request's size as the reason.
	TooLarge bool
	// RetryAfter is how long the backend asked to be left alone, or 0.
	RetryAfter time.Duration
	// Detail may quote the backend.
	Detail error
}

func (r *Refusal) Error() string {
	if r.Status == Unknown {
		return r.Detail.Error()
	}
	return fmt.Sprintf("%s (likely cause: %s): %v", r.Status, r.LikelyCause(), r.Detail)
}

func (r *Refusal) Unwrap() error { return r.Detail }

// IsAboutContent reports whether the status says that something in the request is at fault. Any other may be the backend's own trouble.
func (r *Refusal) IsAboutContent() bool {
	return !r.Retryable && (r.TooLarge || slices.Contains([]string{"400", "422", codes.InvalidArgument.String(), Unknown}, r.Status))
}

// FromHTTP is the refusal with an HTTP status.
func FromHTTP(code int, retryAfter time.Duration, detail error) *Refusal {
	const proxyCouldNotConnect, proxyTimedOut = 522, 524 // Cloudflare's
	retryable := []int{
		http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
		http.StatusRequestTimeout, proxyCouldNotConnect, proxyTimedOut,
	}
	return &Refusal{
		Status: strconv.Itoa(code), Retryable: slices.Contains(retryable, code), TooLarge: code == http.StatusRequestEntityTooLarge,
		RetryAfter: retryAfter, Detail: detail,
	}
}

// FromGRPC is the refusal in the error of a call.
func FromGRPC(err error) *Refusal {
	s := status.Convert(err)
	retryable := []codes.Code{codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss}
	delay, hinted := RetryDelay(s)
	r := &Refusal{Status: s.Code().String(), Retryable: slices.Contains(retryable, s.Code()), RetryAfter: delay, Detail: err}
	if s.Code() == codes.ResourceExhausted {
		// OTLP wants a RetryInfo with a rate limit, but not every backend sends one. So only gRPC's own words for a message that is too large are final.
		r.TooLarge = strings.Contains(s.Message(), "larger than max") || strings.Contains(s.Message(), "exceeds maximum size")
		r.Retryable = hinted || !r.TooLarge
	}
	return r
}

// RetryDelay reads a status's RetryInfo, and reports whether it has one.
func RetryDelay(s *status.Status) (delay time.Duration, hinted bool) {
	for _, detail := range s.Details() {
		if retry, ok := detail.(*errdetails.RetryInfo); ok {
			return retry.GetRetryDelay().AsDuration(), true
		}
	}
	return 0, false
}

// Unanswered is the refusal for a request that got no answer.
func Unanswered(err error) *Refusal {
	r := &Refusal{Status: Unreachable, Retryable: true, Detail: err}
	if errors.Is(err, context.DeadlineExceeded) {
		r.Status = Timeout
	}
	return r
}

// The stock exporters give the HTTP status and Retry-After only in the text of their errors.
var (
	stockStatus   = regexp.MustCompile(`responded with HTTP Status Code (\d{3})`)
	stockThrottle = regexp.MustCompile(`Throttle \(([^)]+)\)`)
)

// RefusalOf reads the error of any pipeline. It returns nil if the spans have arrived.
func RefusalOf(err error) *Refusal {
	// A pipeline joins the errors of its exporters.
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		return mildest(several.Unwrap())
	}
	if err == nil {
		return nil
	}
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r
	}
	text, permanent := err.Error(), consumererror.IsPermanent(err)
	r := &Refusal{Status: Unknown, Detail: err}
	_, isGRPC := status.FromError(err)
	switch found := stockStatus.FindStringSubmatch(text); {
	case found != nil:
		code, _ := strconv.Atoi(found[1]) // it is three digits
		r = FromHTTP(code, 0, err)
	case isGRPC:
		r = FromGRPC(err)
	case errors.Is(err, context.DeadlineExceeded), strings.Contains(text, "failed to make an HTTP request"):
		r = Unanswered(err)
	case permanent && (strings.Contains(text, "error parsing protobuf response") || strings.Contains(text, "error parsing json response")):
		return nil // otlp_http says this of a 200 with a strange body
	}
	if found := stockThrottle.FindStringSubmatch(text); found != nil {
		r.RetryAfter, _ = time.ParseDuration(found[1]) // 0 will do
	}
	r.Retryable = r.Retryable || !permanent
	return r
}

// mildest prefers a retryable refusal, so that a span is not given up while one exporter may still take it.
func mildest(errs []error) (chosen *Refusal) {
	for _, err := range errs {
		if r := RefusalOf(err); r != nil && (chosen == nil || !chosen.Retryable || r.Retryable && r.RetryAfter > chosen.RetryAfter) {
			chosen = r
		}
	}
	return chosen
}
