package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/grpc/codes"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

var (
	// httpStatusKeys are the semantic conventions' key, and the one before it, which Envoy, nginx, Zipkin and Jaeger have too.
	httpStatusKeys = []string{"http.response.status_code", "http.status_code"}
	// grpcStatusKeys are the semantic conventions' key, those before it, and Envoy's.
	grpcStatusKeys = []string{"rpc.response.status_code", "rpc.grpc.status_code", "rpc.connect_rpc.error_code", "grpc.status_code"}

	// grpcNames has gRPC's name for each code.
	grpcNames = []string{
		"OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED",
		"FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
	}
	// wordsForNoError are what senders that always set an error attribute write in it when all went well.
	wordsForNoError = []string{"", "false", "0", "no", "none", "null", "nil", "<nil>"}
)

// failureMarks has, for each way in which senders mark a span as failed, what sets up its test.
// Nodes match questions by these names, so a test that changes its meaning needs a new text in askFailure.
var failureMarks = map[string]func(*questions) func(*otlp.Span) bool{
	"status": func(*questions) func(*otlp.Span) bool {
		return func(span *otlp.Span) bool { return span.Status == ptrace.StatusCodeError }
	},
	"http_status": func(q *questions) func(*otlp.Span) bool {
		// Spring's spans have the class of their status under outcome.
		keys, outcome := q.indexes(httpStatusKeys...), q.key("outcome")
		return func(span *otlp.Span) bool {
			return anyValue(span, keys, isHTTPServerError) || span.Attributes[outcome].Str == "SERVER_ERROR"
		}
	},
	"grpc_status": func(q *questions) func(*otlp.Span) bool {
		keys := q.indexes(grpcStatusKeys...)
		return func(span *otlp.Span) bool { return anyValue(span, keys, isGRPCServerError) }
	},
	"error_attribute": func(q *questions) func(*otlp.Span) bool {
		// These stand for the status in formats that have none, such as Zipkin's and Jaeger's.
		flag, status := q.key("error"), q.key("otel.status_code")
		return func(span *otlp.Span) bool {
			return saysError(&span.Attributes[flag]) || strings.EqualFold(span.Attributes[status].Str, "ERROR")
		}
	},
	"error_type": func(q *questions) func(*otlp.Span) bool {
		key, isNotFound := q.key("error.type"), q.notFoundTest()
		return func(span *otlp.Span) bool {
			kind := &span.Attributes[key]
			return saysError(kind) && !blamesTheCaller(kind) && !isNotFound(span)
		}
	},
	"exception_event": func(q *questions) func(*otlp.Span) bool {
		isNotFound := q.notFoundTest()
		return func(span *otlp.Span) bool {
			// OpenTracing's name for the event is error.
			return (slices.Contains(span.Events, "exception") || slices.Contains(span.Events, "error")) && !isNotFound(span)
		}
	},
}

func (q *questions) askFailure(c FailureConfig) (evidence.Condition, error) {
	all, marks := slices.Sorted(maps.Keys(failureMarks)), sortedSet(c.Marks)
	if len(marks) == 0 {
		marks = all
	}
	var tests []func(*otlp.Span) bool
	for _, mark := range marks {
		if failureMarks[mark] == nil {
			return 0, fmt.Errorf("marks: %q is not one of %s", mark, strings.Join(all, ", "))
		}
		tests = append(tests, failureMarks[mark](q))
	}
	return q.askSpan(fmt.Sprintf("failure %q", marks), func(span *otlp.Span) bool {
		return slices.ContainsFunc(tests, func(test func(*otlp.Span) bool) bool { return test(span) })
	})
}

// notFoundTest is for the marks that a 404 excuses, since many frameworks answer one by throwing an exception.
func (q *questions) notFoundTest() func(*otlp.Span) bool {
	httpKeys, grpcKeys := q.indexes(httpStatusKeys...), q.indexes(grpcStatusKeys...)
	return func(span *otlp.Span) bool {
		return anyValue(span, httpKeys, func(v *otlp.Value) bool { return codeOf(v) == 404 }) ||
			anyValue(span, grpcKeys, func(v *otlp.Value) bool { return grpcCodeOf(v) == int64(codes.NotFound) })
	}
}

// anyValue reports whether the span has one of the attributes, with a value that passes the test.
func anyValue(span *otlp.Span, keys []int, test func(*otlp.Value) bool) bool {
	for _, key := range keys {
		if v := &span.Attributes[key]; v.Found && test(v) {
			return true
		}
	}
	return false
}

// noCode stands for a value that is no status code.
const noCode = -1

// codeOf reads a status code from a number, or from text such as "503" or "503 Service Unavailable".
func codeOf(v *otlp.Value) int64 {
	switch {
	case v.Type == pcommon.ValueTypeInt:
		return v.Int
	case v.Type == pcommon.ValueTypeDouble && v.Double >= 0 && v.Double < 1000:
		return int64(v.Double)
	}
	var code int64
	digits := 0
	for ; digits < min(len(v.Str), 3) && '0' <= v.Str[digits] && v.Str[digits] <= '9'; digits++ {
		code = 10*code + int64(v.Str[digits]-'0')
	}
	if digits == 0 || digits < len(v.Str) && v.Str[digits] != ' ' {
		return noCode
	}
	return code
}

// grpcCodeOf also reads a code's name, as gRPC writes it or as its libraries do: DATA_LOSS, data_loss or DataLoss.
func grpcCodeOf(v *otlp.Value) int64 {
	if code := codeOf(v); code != noCode {
		return code
	}
	for code, name := range grpcNames {
		if strings.EqualFold(v.Str, name) || strings.EqualFold(v.Str, codes.Code(code).String()) {
			return int64(code)
		}
	}
	return noCode
}

func isHTTPServerError(v *otlp.Value) bool { return codeOf(v)/100 == 5 }

// isGRPCServerError is true of the codes that the semantic conventions count as an error on a server's span.
func isGRPCServerError(v *otlp.Value) bool {
	switch grpcCodeOf(v) {
	case int64(codes.Unknown), int64(codes.DeadlineExceeded), int64(codes.Unimplemented), int64(codes.Internal), int64(codes.Unavailable), int64(codes.DataLoss):
		return true
	}
	return false
}

// blamesTheCaller reports whether an error.type only repeats a status that is no fault of the server's.
func blamesTheCaller(kind *otlp.Value) bool {
	if code := codeOf(kind); code != noCode {
		return code/100 == 4
	}
	return slices.Contains(grpcNames, kind.Str) && !isGRPCServerError(kind)
}

// saysError takes any message for an error, as Zipkin does.
func saysError(v *otlp.Value) bool {
	if v.Type == pcommon.ValueTypeStr {
		return !slices.ContainsFunc(wordsForNoError, func(word string) bool { return strings.EqualFold(v.Str, word) })
	}
	return v.Bool || v.Int != 0 || v.Double != 0 || v.Type == pcommon.ValueTypeMap
}
