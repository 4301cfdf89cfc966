// Command shop is the tutorial's application: three services on the OpenTelemetry SDK, which serve four requests and exit.
// Each service sends its traces, metrics and logs to one endpoint.
// It prints each request's trace id, as a line that a shell can read.
//
// Its arguments are OTLP/HTTP endpoints, which the services take in turn. With none, they send to http://127.0.0.1:4318.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	otellog "go.opentelemetry.io/otel/log"
	"go.opentelemetry.io/otel/trace"
)

type request struct {
	name, path, customer string
	// fails and takes are what the database does with it.
	fails bool
	takes time.Duration
}

var requests = []request{
	{name: "FINE", path: "/products", customer: "acme"},
	{name: "FAILED", path: "/pay", customer: "globex", fails: true},
	{name: "SLOW", path: "/search", customer: "globex", takes: 1100 * time.Millisecond},
	{name: "HEALTH", path: "/healthz", takes: 1100 * time.Millisecond},
}

func main() {
	ctx, endpoints := context.Background(), os.Args[1:]
	if len(endpoints) == 0 {
		endpoints = []string{"http://127.0.0.1:4318"}
	}
	// The SDK would print each refusal of metrics or logs. ForceFlush reports those of traces.
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(error) {}))
	var services []*service
	for i, name := range []string{"frontend", "checkout", "database"} {
		s, err := newService(ctx, name, endpoints[i%len(endpoints)])
		if err != nil {
			log.Fatal(err)
		}
		services = append(services, s)
	}
	for _, r := range requests {
		fmt.Printf("%s=%s\n", r.name, r.serve(ctx, services[0], services[1], services[2]))
	}
	for _, s := range services {
		if err := s.traces.ForceFlush(ctx); err != nil {
			log.Fatal(err)
		}
		// A backend for traces, such as Jaeger, takes neither of these. The gateway's status page then says so.
		_ = errors.Join(s.metrics.ForceFlush(ctx), s.logs.ForceFlush(ctx))
	}
}

func (r request) serve(ctx context.Context, frontend, checkout, database *service) trace.TraceID {
	ctx, root := frontend.begin(ctx, "GET "+r.path, trace.WithSpanKind(trace.SpanKindServer),
		trace.WithAttributes(attribute.String("url.path", r.path), attribute.String("customer", r.customer)))
	defer root.End()
	ctx, order := checkout.begin(ctx, "look up the order")
	defer order.End()
	if r.customer == "acme" {
		checkout.log(ctx, otellog.SeverityWarn, "the customer's card expires soon")
	}
	ctx, query := database.begin(ctx, "SELECT")
	defer query.End()
	time.Sleep(r.takes)
	if r.fails {
		query.SetStatus(codes.Error, "connection refused")
		database.log(ctx, otellog.SeverityError, "connection refused")
	}
	return root.SpanContext().TraceID()
}
