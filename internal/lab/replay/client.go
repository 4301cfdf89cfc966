package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/klauspost/compress/gzip"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

var (
	errNoAnswer = errors.New("no answer")
	errRefused  = errors.New("refused for now")
)

// These are the values of the grpc-status header that the client tells apart.
const grpcOK, grpcResourceExhausted, grpcUnavailable = "0", "8", "14"

// client posts requests as plain OTLP/HTTP, or with gRPC and gzip.
type client struct {
	http.Client
	grpc       bool
	compressor *gzip.Writer
}

func newClient(grpc bool) *client {
	transport := &http.Transport{MaxIdleConnsPerHost: maxInFlight, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!grpc)
	transport.Protocols.SetUnencryptedHTTP2(grpc)
	return &client{Client: http.Client{Transport: transport, Timeout: retryFor}, grpc: grpc, compressor: gzip.NewWriter(nil)}
}

// encode returns a body for post. Unlike post, it is not safe for concurrent use.
func (c *client) encode(td ptrace.Traces) []byte {
	message, _ := new(ptrace.ProtoMarshaler).MarshalTraces(td) // It has no way to fail.
	if !c.grpc {
		return message
	}
	framed := bytes.NewBuffer([]byte{1, 0, 0, 0, 0})
	c.compressor.Reset(framed)
	_, _ = c.compressor.Write(message) // It writes to memory.
	_ = c.compressor.Close()
	body := bytes.Clone(framed.Bytes())
	binary.BigEndian.PutUint32(body[1:], uint32(len(body)-5))
	return body
}

// post returns nil if the target has acknowledged the body.
func (c *client) post(ctx context.Context, target string, body []byte) error {
	path, header := "/v1/traces", http.Header{"Content-Type": {"application/x-protobuf"}}
	if c.grpc {
		path = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
		header = http.Header{"Content-Type": {"application/grpc"}, "Grpc-Encoding": {"gzip"}, "Te": {"trailers"}}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = header
	response, err := c.Do(request)
	if err != nil {
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body) // gRPC's status is in the trailers, which follow the body.
	status := cmp.Or(response.Header.Get("Grpc-Status"), response.Trailer.Get("Grpc-Status"))
	switch {
	case response.StatusCode == http.StatusOK && (!c.grpc || status == grpcOK):
		return nil
	case response.StatusCode == http.StatusServiceUnavailable, response.StatusCode == http.StatusTooManyRequests,
		status == grpcUnavailable, status == grpcResourceExhausted:
		return fmt.Errorf("%s: %w", target, errRefused)
	}
	return fmt.Errorf("%s answered %s %s%s", target, response.Status, response.Header.Get("Grpc-Message"), response.Trailer.Get("Grpc-Message"))
}
