package otlpraw

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/confighttp"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/tailbatch/tailbatch/internal/live/engine"
)

const (
	protobufType = "application/x-protobuf"
	jsonType     = "application/json"
	// objectWeight is the most that pdata allocates for an object of JSON, which is for a span.
	objectWeight = 240
)

func (s *servers) startHTTP(ctx context.Context, h component.Host) error {
	config := s.config.Protocols.HTTP.Get()
	if config == nil {
		return nil
	}
	report, err := s.report("http")
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	for _, signal := range s.signals {
		mux.Handle(string(signal.path(config)), handler{signal, report})
	}
	options := []confighttp.ToServerOption{confighttp.WithErrorHandler(func(w http.ResponseWriter, r *http.Request, message string, code int) {
		if ticket := earlyTicket(r); ticket != nil && ticket.Read() != nil {
			code, message = http.StatusServiceUnavailable, engine.ErrBusy.Error()
		}
		writeStatus(w, mediaType(r) != protobufType, code, status.New(grpcCodeOf(code), message))
	})}
	if allowed := config.ServerConfig.CompressionAlgorithms; allowed == nil || slices.Contains(allowed, "gzip") {
		options = append(options, confighttp.WithDecoder("gzip", func(r io.ReadCloser) (io.ReadCloser, error) { return newGunzipper(r) }))
	}
	if s.http, err = config.ServerConfig.ToServer(ctx, h.GetExtensions(), s.settings.TelemetrySettings, mux, options...); err != nil {
		return err
	}
	for _, signal := range s.signals {
		if signal.sampler != nil {
			s.http.Handler = reserveForUnpacker(signal.sampler.Door(), string(signal.path(config)), s.http.Handler)
		}
	}
	listener, err := config.ServerConfig.ToListener(ctx)
	if err == nil {
		s.serve(h, "HTTP", listener, s.http.Serve)
	}
	return err
}

type handler struct {
	*signal
	report obsReport
}

func mediaType(r *http.Request) string {
	name := r.Header.Get("Content-Type")
	if name == protobufType {
		return name
	}
	name, _, err := mime.ParseMediaType(name)
	if err != nil {
		return ""
	}
	return name
}

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	media := mediaType(r)
	switch {
	case r.Method != http.MethodPost:
		write(w, "text/plain", http.StatusMethodNotAllowed, []byte("405 method not allowed, supported: [POST]"))
		return
	case media != protobufType && media != jsonType:
		write(w, "text/plain", http.StatusUnsupportedMediaType, []byte("415 unsupported media type, supported: ["+jsonType+", "+protobufType+"]"))
		return
	}
	json, handle := media == jsonType, h.decodeAll
	if h.sampler != nil {
		handle = h.reserveAndRead
	}
	malformed, refusal := handle(w, r, json)
	switch {
	case malformed != nil:
		writeStatus(w, json, http.StatusBadRequest, status.New(codes.InvalidArgument, malformed.Error()))
	case refusal != nil:
		s := status.Convert(refusal)
		writeStatus(w, json, httpCodeOf(s.Code()), s)
	case json:
		answer, _ := h.response.MarshalJSON() // it is empty
		write(w, jsonType, http.StatusOK, answer)
	default:
		answer, _ := h.response.MarshalProto()
		write(w, protobufType, http.StatusOK, answer)
	}
}

func (h handler) decodeAll(_ http.ResponseWriter, r *http.Request, json bool) (malformed, refusal error) {
	data, err := io.ReadAll(r.Body)
	if err != nil {
		return err, nil
	}
	return h.export(r.Context(), h.report, data, json)
}

func (h handler) reserveAndRead(w http.ResponseWriter, r *http.Request, json bool) (malformed, refusal error) {
	ticket := earlyTicket(r)
	if ticket == nil {
		ticket = enter(h.sampler.Door(), w, r)
		defer ticket.Close()
	}
	b := body{ticket: ticket}
	defer b.free()
	unreadable, refusal := b.readFrom(r.Body, r.ContentLength)
	if aborted := ticket.Read(); aborted != nil {
		w.Header().Set("Connection", "close")
		return nil, statusOf(aborted)
	}
	switch {
	case unreadable != nil:
		return unreadable, nil
	case refusal != nil:
		// A sender that is still writing would see a broken connection, and not the answer.
		b.free()
		if _, err := io.Copy(io.Discard, r.Body); errors.As(err, new(*http.MaxBytesError)) {
			return err, nil
		}
		return nil, statusOf(refusal)
	case !json:
		return h.take(r.Context(), h.report, ticket, b.data)
	}
	return h.reserveAndExport(r.Context(), h.report, ticket, b.data, true)
}

// jsonWeight tells the objects that are nearly empty, and so weigh far more than their text, by how many there are.
func jsonWeight(data []byte) int {
	const usualBytesEach = 24
	return 3*len(data) + objectWeight*max(bytes.Count(data, []byte("{"))-len(data)/usualBytesEach, 0)
}

func write(w http.ResponseWriter, media string, code int, body []byte) {
	w.Header().Set("Content-Type", media)
	w.WriteHeader(code)
	_, _ = w.Write(body) // the sender has gone, or will time out
}

func writeStatus(w http.ResponseWriter, json bool, code int, s *status.Status) {
	for _, detail := range s.Details() {
		if retry, ok := detail.(*errdetails.RetryInfo); ok && (code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable) {
			w.Header().Set("Retry-After", strconv.Itoa(int(retry.GetRetryDelay().AsDuration()/time.Second)))
			break
		}
	}
	media, marshal := protobufType, proto.Marshal
	if json {
		media, marshal = jsonType, protojson.Marshal
	}
	body, err := marshal(s.Proto())
	if err != nil {
		media, code, body = jsonType, http.StatusInternalServerError, []byte(`{"code": 13, "message": "failed to marshal error message"}`)
	}
	write(w, media, code, body)
}

// httpCodeOf follows the OTLP specification on which codes may be retried.
func httpCodeOf(code codes.Code) int {
	if slices.Contains([]codes.Code{codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.OutOfRange, codes.DataLoss}, code) {
		code = codes.Unavailable
	}
	for httpCode, same := range sameCodes {
		if same == code {
			return httpCode
		}
	}
	return http.StatusInternalServerError
}

func grpcCodeOf(code int) codes.Code { return cmp.Or(sameCodes[code], codes.Unknown) }

var sameCodes = map[int]codes.Code{
	http.StatusBadRequest: codes.InvalidArgument, http.StatusUnauthorized: codes.Unauthenticated, http.StatusForbidden: codes.PermissionDenied,
	http.StatusNotFound: codes.Unimplemented, http.StatusTooManyRequests: codes.ResourceExhausted, http.StatusServiceUnavailable: codes.Unavailable,
}
