// Command shop is the tutorial's application: three services on the OpenTelemetry SDK, which serve four requests and exit.
// It prints each request's trace id, as a line that a shell can read.
//
// Its arguments are OTLP/HTTP endpoints, which the services take in turn. With none, they send to http://127.0.0.1:4318.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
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
	var services []*sdktrace.TracerProvider
	for i, name := range []string{"frontend", "checkout", "database"} {
		exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(endpoints[i%len(endpoints)]+"/v1/traces"))
		if err != nil {
			log.Fatal(err)
		}
		// The SDK's own sampler keeps every trace unless it is told otherwise, which is what tail sampling needs.
		services = append(services, sdktrace.NewTracerProvider(
			sdktrace.WithBatcher(exporter), sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", name)))))
	}
	for _, r := range requests {
		fmt.Printf("%s=%s\n", r.name, r.serve(ctx, services[0].Tracer("shop"), services[1].Tracer("shop"), services[2].Tracer("shop")))
	}
	for _, service := range services {
		if err := service.ForceFlush(ctx); err != nil {
			log.Fatal(err)
		}
	}
}

func (r request) serve(ctx context.Context, frontend, checkout, database trace.Tracer) trace.TraceID {
	ctx, root := frontend.Start(ctx, "GET "+r.path, trace.WithSpanKind(trace.SpanKindServer),
		trace.WithAttributes(attribute.String("url.path", r.path), attribute.String("customer", r.customer)))
	defer root.End()
	ctx, order := checkout.Start(ctx, "look up the order")
	defer order.End()
	_, query := database.Start(ctx, "SELECT")
	defer query.End()
	time.Sleep(r.takes)
	if r.fails {
		query.SetStatus(codes.Error, "connection refused")
	}
	return root.SpanContext().TraceID()
}
