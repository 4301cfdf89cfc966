package example

import (
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Named gives a span its name.
func Named(name string) SpanOption { return func(s ptrace.Span) { s.SetName(name) } }

// Event gives it one with that name.
func Event(name string) SpanOption {
	return func(s ptrace.Span) { s.Events().AppendEmpty().SetName(name) }
}

// Child gives it a parent.
func Child(s ptrace.Span) { s.SetParentSpanID(pcommon.SpanID{1}) }

// All applies each option to one span.
func All(options ...SpanOption) SpanOption {
	return func(s ptrace.Span) {
		for _, option := range options {
			option(s)
		}
	}
}

// Failures has spans that failed, as senders write them, by the mark that finds them.
var Failures = map[string][]SpanOption{
	"status": {Failed, All(Failed, Attr[int64]("http.response.status_code", 404))},
	"http_status": {
		Attr[int64]("http.response.status_code", 500), Attr("http.response.status_code", "502"), Attr[int64]("http.status_code", 599),
		Attr("http.status_code", "503"), Attr("http.status_code", "504 Gateway Timeout"), Attr("http.status_code", 500.0), Attr("outcome", "SERVER_ERROR"),
		All(Attr[int64]("http.status_code", 500), func(s ptrace.Span) { s.Status().SetCode(ptrace.StatusCodeOk) }),
	},
	"grpc_status": {
		Attr[int64]("rpc.grpc.status_code", 2), Attr[int64]("rpc.grpc.status_code", 4), Attr[int64]("rpc.grpc.status_code", 12),
		Attr("rpc.grpc.status_code", "13"), Attr("grpc.status_code", "14"), Attr[int64]("grpc.status_code", 15),
		Attr("rpc.response.status_code", "DEADLINE_EXCEEDED"), Attr("rpc.response.status_code", "DataLoss"), Attr("rpc.connect_rpc.error_code", "unavailable"),
	},
	"error_attribute": {
		Attr("error", true), Attr("error", "true"), Attr("error", "True"), Attr[int64]("error", 1), Attr("error", "connection refused"),
		Attr("otel.status_code", "ERROR"), All(Attr("error", "true"), Attr("http.status_code", "0")),
	},
	"error_type": {Attr("error.type", "java.net.UnknownHostException"), Attr("error.type", "500"), Attr("error.type", "_OTHER"), Attr("error.type", "UNAVAILABLE")},
	"exception_event": {
		Event("exception"), Event("error"), All(Event("retry"), Event("exception"), Event("done")), All(Event("exception"), Attr[int64]("http.status_code", 200)),
	},
}

// NearFailures are spans that only look as if they had failed.
var NearFailures = []SpanOption{
	Attr[int64]("http.response.status_code", 404), Attr("http.status_code", "404"), Attr[int64]("http.status_code", 499), Attr[int64]("http.status_code", 600),
	Attr("http.status_code", "5000"), Attr("http.status_code", "50"), Attr("outcome", "CLIENT_ERROR"),
	Attr[int64]("rpc.grpc.status_code", 0), Attr[int64]("rpc.grpc.status_code", 1), Attr("grpc.status_code", "5"), Attr[int64]("rpc.grpc.status_code", 1<<32+2),
	Attr("rpc.response.status_code", "NOT_FOUND"), Attr("rpc.response.status_code", "-32602"),
	Attr("error", false), Attr("error", "false"), Attr("error", ""), Attr("error", "none"), Attr[int64]("error", 0), Attr("otel.status_code", "OK"),
	Attr("error.type", ""), Attr("error.type", "404"), Attr("error.type", "INVALID_ARGUMENT"), Event("exceptional"),
	All(Attr("error.type", "Http404"), Event("exception"), Attr[int64]("http.response.status_code", 404)),
	All(Event("exception"), Attr[int64]("rpc.grpc.status_code", 5)),
}

// Probes are spans that make a trace a health check, if they are its root.
var Probes = []SpanOption{
	Attr("url.path", "/health"), Attr("url.path", "/healthz"), Attr("url.path", "/livez"), Attr("url.path", "/ready"), Attr("url.path", "/readyz"),
	Attr("url.path", "/health/"), Attr("url.path", "/Health"), Attr("url.path", "/api/health"), Attr("url.path", "/api/v1/healthcheck"), Attr("url.path", "/ping"),
	Attr("url.path", "/actuator/health"), Attr("url.path", "/shop/actuator/health/db"), Attr("url.path", "/q/health/live"), Attr("url.path", "/-/healthy"),
	Attr("url.path", "/healthz/ready"), Attr("url.path", "/app-health/cart/readyz"),
	Attr("http.target", "/health?full=1"), Attr("http.route", "/health"), Attr("http.path", "/health"),
	Attr("http.url", "http://10.0.0.1:8080/healthz?verbose"), Attr("http.url", "/actuator/health"), Attr("url.full", "https://[::1]/ready#top"), Named("GET /health"),
	All(Attr("url.path", "/"), Attr("user_agent.original", "kube-probe/1.31")), Attr("http.user_agent", "ELB-HealthChecker/2.0"),
	Attr("rpc.method", "grpc.health.v1.Health/Check"), Attr("rpc.method", "grpc.health.v1.Health/Watch"), Attr("rpc.service", "grpc.health.v1.Health"),
	Named("grpc.health.v1.Health/Watch"), Named("/grpc.health.v1.Health/Check"), Named("Recv.grpc.health.v1.Health.Check"), Named("Sent.grpc.health.v1.Health.Check"),
	Named("grpc.health.v1.health/check"), Attr("http.url", "http://cart:7070/grpc.health.v1.Health/Check"),
}

// NearProbes are spans that only look like one.
var NearProbes = []SpanOption{
	Attr("url.path", "/healthy-recipes"), Attr("url.path", "/health/records"), Attr("url.path", "/patient/health"), Attr("url.path", "/orders/7/ready"),
	Attr("url.path", "/"), Attr("url.path", "/api/status"), Attr("url.path", "/live"), Attr("url.path", "/actuator/metrics"),
	Attr("http.target", "/login?next=/health"), Attr("http.target", "/go?to=http://a/health"), Attr("http.url", "http://health"), Attr("http.url", "http://health/buy"),
	All(Attr("http.target", "/healthy-recipes"), Attr("http.route", "/health")), Named("health"), Named("PING"),
	Attr("rpc.service", "grpc.health.v1.HealthRecords"), Attr("rpc.method", "shop.Health/Check"), Attr("user_agent.original", "Mozilla/5.0"),
	All(Attr("url.path", "/health"), Child), All(Named("grpc.health.v1.Health/Check"), Child),
}
