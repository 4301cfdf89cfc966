// Package jaeger serves Jaeger's remote storage API, version 2, from the fleet's searches.
package jaeger

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/extension/status/internal/jaeger/storage"
	"github.com/tailbatch/tailbatch/internal/live/search"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/query"
)

// warningsKey is the attribute whose items Jaeger shows as a span's warnings.
const warningsKey = "@jaeger@warnings"

// Reader is a jaeger.storage.v2.TraceReader.
type Reader struct {
	storage.UnimplementedTraceReaderServer
	// Client returns the one to ask now, or a gRPC status.
	Client func() (search.Client, error)
}

// Register adds it to a server.
func (r *Reader) Register(server *grpc.Server) { storage.RegisterTraceReaderServer(server, r) }

type traceStream = grpc.ServerStreamingServer[tracev1.TracesData]

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.Unavailable, err.Error())
}

// nothingFound is an error if some node's spans are missing, since the API has no other way to say that.
func nothingFound(gaps []string) error {
	if len(gaps) == 0 {
		return nil
	}
	return status.Error(codes.Unavailable, "Nothing was found. "+strings.Join(gaps, " "))
}

// GetTraces sends nothing for a trace that no node has.
func (r *Reader) GetTraces(request *storage.GetTracesRequest, stream traceStream) error {
	var ids []pcommon.TraceID
	for _, wanted := range request.GetQuery() {
		if len(wanted.GetTraceId()) != len(pcommon.TraceID{}) || len(ids) == query.MaxLimit {
			return status.Errorf(codes.InvalidArgument, "query: must list at most %d ids, of 16 bytes each", query.MaxLimit)
		}
		ids = append(ids, pcommon.TraceID(wanted.GetTraceId()))
	}
	return r.send(ids, nil, stream)
}

// send takes what a search has missed already.
func (r *Reader) send(ids []pcommon.TraceID, gaps []string, stream traceStream) error {
	client, err := r.Client()
	if err != nil {
		return err
	}
	isFound := false
	for _, id := range ids {
		trace, err := client.Read(stream.Context(), id)
		if err != nil {
			return unavailable(err)
		}
		isFound, gaps = isFound || !trace.IsEmpty(), slices.Compact(slices.Sorted(slices.Values(append(trace.Gaps(), gaps...))))
		if err := sendTrace(&trace, gaps, stream); err != nil {
			return err
		}
	}
	if isFound {
		return nil
	}
	return nothingFound(gaps)
}

// sendTrace writes the warnings on its first span.
func sendTrace(trace *search.Trace, warnings []string, stream traceStream) error {
	for piece, err := range trace.Pieces {
		if err != nil {
			return unavailable(err)
		}
		if len(warnings) > 0 {
			marks := make([]*otlp.Mark, len(otlp.TraceIDs(piece)))
			marks[0] = &otlp.Mark{Attributes: []otlp.Attribute{otlp.ListAttribute(warningsKey, warnings)}}
			piece, warnings = otlp.AppendMarked(nil, piece, marks), nil
		}
		// A message writes the fields that it does not know as they are.
		message := new(tracev1.TracesData)
		message.ProtoReflect().SetUnknown(piece)
		if err := stream.Send(message); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) find(ctx context.Context, parameters *storage.TraceQueryParameters) (ids []pcommon.TraceID, gaps []string, err error) {
	q, err := queryOf(parameters)
	if err != nil {
		return nil, nil, status.Error(codes.InvalidArgument, err.Error())
	}
	client, err := r.Client()
	if err != nil {
		return nil, nil, err
	}
	found, err := client.Find(ctx, q)
	for _, hit := range found.Hits {
		ids = append(ids, hit.ID)
	}
	return ids, found.Gaps(), unavailable(err)
}

// FindTraces sends the newest first.
func (r *Reader) FindTraces(request *storage.FindTracesRequest, stream traceStream) error {
	ids, gaps, err := r.find(stream.Context(), request.GetQuery())
	if err != nil {
		return err
	}
	return r.send(ids, gaps, stream)
}

// FindTraceIDs leaves out the times, which are only a hint for GetTraces.
func (r *Reader) FindTraceIDs(ctx context.Context, request *storage.FindTracesRequest) (*storage.FindTraceIDsResponse, error) {
	ids, gaps, err := r.find(ctx, request.GetQuery())
	if err == nil && len(ids) == 0 {
		err = nothingFound(gaps)
	}
	response := new(storage.FindTraceIDsResponse)
	for _, id := range ids {
		response.TraceIds = append(response.TraceIds, &storage.FoundTraceID{TraceId: id[:]})
	}
	return response, err
}

func (r *Reader) operations(ctx context.Context) ([]otlp.Operation, error) {
	client, err := r.Client()
	if err != nil {
		return nil, err
	}
	operations, err := client.Operations(ctx)
	return operations, unavailable(err)
}

// GetServices has those of the nodes that answer.
func (r *Reader) GetServices(ctx context.Context, _ *storage.GetServicesRequest) (*storage.GetServicesResponse, error) {
	operations, err := r.operations(ctx)
	var services []string
	for _, o := range operations {
		services = append(services, o.Service)
	}
	return &storage.GetServicesResponse{Services: slices.Compact(services)}, err
}

// GetOperations is like GetServices.
func (r *Reader) GetOperations(ctx context.Context, request *storage.GetOperationsRequest) (*storage.GetOperationsResponse, error) {
	operations, err := r.operations(ctx)
	response := new(storage.GetOperationsResponse)
	for _, o := range operations {
		kind := strings.ToLower(o.Kind.String())
		if o.Service == request.GetService() && cmp.Or(request.GetSpanKind(), kind) == kind {
			response.Operations = append(response.Operations, &storage.Operation{Name: o.Name, SpanKind: kind})
		}
	}
	return response, err
}
