package otlpraw

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/confighttp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/export"
)

const (
	protobufType = "application/x-protobuf"
	jsonType     = "application/json"
	// unpackerBytes is the window of a usual zstd encoder.
	unpackerBytes = 8 << 20
	// discardFor is how long a refused sender may go on writing before its connection is closed.
	discardFor = 5 * time.Second
)

var (
	// hungryEncodings take megabytes inside confighttp before they yield a byte.
	hungryEncodings = []string{"zstd", "snappy", "lz4"}

	errMediaType = &engine.RefusalError{Reason: engine.Unsupported, Cause: "the request's Content-Type is neither " + protobufType + " nor " + jsonType}
)

// httpHandler has a part on each side of confighttp's handlers, which authenticate and unpack.
type httpHandler struct {
	config *confighttp.ServerConfig
	// endpoints are by their path.
	endpoints map[string]*endpoint
	// next is the first of confighttp's handlers, and mux comes after the last.
	next http.Handler
	mux  *http.ServeMux
}

func (s *servers) startHTTP(ctx context.Context, h component.Host) error {
	config := s.config.Protocols.HTTP.Get()
	if config == nil {
		return nil
	}
	report, err := s.report("http")
	if err != nil {
		return err
	}
	handler := &httpHandler{config: &config.ServerConfig, endpoints: map[string]*endpoint{}, mux: http.NewServeMux()}
	options := []confighttp.ToServerOption{confighttp.WithErrorHandler(handler.refuseEarly)}
	if allowed := config.ServerConfig.CompressionAlgorithms; allowed == nil || slices.Contains(allowed, "gzip") {
		options = append(options, confighttp.WithDecoder("gzip", func(r io.ReadCloser) (io.ReadCloser, error) { return newGunzipper(r) }))
	}
	// This also fills in the config's defaults.
	s.http, err = config.ServerConfig.ToServer(ctx, h.GetExtensions(), s.settings.TelemetrySettings, handler.mux, options...)
	if err != nil {
		return err
	}
	for _, signal := range s.signals {
		path := string(signal.path(config))
		handler.endpoints[path] = s.newEndpoint(signal, report, "http", "max_request_body_size", int(config.ServerConfig.MaxRequestBodySize))
		handler.mux.HandleFunc(path, handler.export)
	}
	handler.next = s.http.Handler
	s.http.Handler = handler
	listener, err := config.ServerConfig.ToListener(ctx)
	if err == nil {
		s.serve(h, "HTTP", listener, s.http.Serve)
	}
	return err
}

// httpRequest stands in for the body as it was sent, under any unpacker.
type httpRequest struct {
	*request
	sent io.ReadCloser
	// hungry is set until the unpacker's memory is reserved. That waits for the first read, which comes after authentication.
	hungry bool
	// unreported is what has been read since the last word of progress.
	unreported int
	atEnd      bool
}

type requestKey struct{}

// requestOf is nil for a request that is no export.
func requestOf(r *http.Request) *httpRequest {
	request, _ := r.Context().Value(requestKey{}).(*httpRequest)
	return request
}

func (r *httpRequest) Close() error { return nil } // the server closes what was sent

func (r *httpRequest) Read(into []byte) (int, error) {
	if r.hungry {
		r.hungry = false
		if err := r.reserveForUnpacker(unpackerBytes); err != nil {
			return 0, r.fail(err)
		}
	}
	n, err := r.sent.Read(into)
	r.unreported += n
	if r.unreported >= firstBuffer {
		r.unreported = 0
		r.memory.Progress()
	}
	r.atEnd = errors.Is(err, io.EOF)
	if err != nil && !r.atEnd {
		err = r.fail(incomplete(err))
	}
	return n, err
}

// finishReading is endReading. A connection whose reading was made to fail cannot take another request.
func (r *httpRequest) finishReading(ctx context.Context, w http.ResponseWriter, err error) error {
	err = r.endReading(ctx, err)
	if r.failure != nil {
		w.Header().Set("Connection", "close")
	}
	return err
}

// ServeHTTP comes before confighttp's handlers.
func (h *httpHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, path := h.mux.Handler(r)
	e := h.endpoints[path]
	if e == nil || r.Method != http.MethodPost {
		h.next.ServeHTTP(w, r)
		return
	}
	control := http.NewResponseController(w)
	request := &httpRequest{sent: r.Body, atEnd: r.ContentLength == 0, hungry: slices.Contains(hungryEncodings, r.Header.Get("Content-Encoding"))}
	request.request = e.begin(r.Context(), func(error) {
		_ = control.SetReadDeadline(time.Now()) // it fails only if the connection is closed
	})
	func() {
		defer request.close()
		r := r.WithContext(context.WithValue(r.Context(), requestKey{}, request))
		r.Body = request
		h.next.ServeHTTP(w, r)
	}()
	if !request.atEnd && r.ProtoMajor == 1 {
		discardRest(control, r.Body)
	}
}

// discardRest sends the answer, and then lets the sender finish. Many read only once they have written all, and would otherwise see a broken connection.
func discardRest(control *http.ResponseController, body io.Reader) {
	err := errors.Join(control.EnableFullDuplex(), control.Flush(), control.SetReadDeadline(time.Now().Add(discardFor)))
	if err == nil {
		_, err = io.Copy(io.Discard, body)
	}
	if err != nil {
		// This is how a handler has net/http close the connection, which would take the rest of the body for a request.
		panic(http.ErrAbortHandler)
	}
}

// refuseEarly is for confighttp, which tells only a text and a code.
func (h *httpHandler) refuseEarly(w http.ResponseWriter, r *http.Request, message string, code int) {
	request, encoding := requestOf(r), r.Header.Get("Content-Encoding")
	var err error
	switch {
	case code == http.StatusUnauthorized:
		err = unauthenticated(message)
	case !slices.Contains(h.config.CompressionAlgorithms, encoding):
		w.Header().Set("Accept-Encoding", strings.Trim(strings.Join(h.config.CompressionAlgorithms, ", "), ", "))
		err = &engine.RefusalError{Reason: errEncoding.Reason, Cause: errEncoding.Cause, Answer: message}
	case request != nil && (strings.Contains(message, "exceeds max request body size") || strings.Contains(message, new(http.MaxBytesError).Error())):
		err = request.limit.exceeded
	default:
		err = notUnpacked(message)
	}
	if request != nil {
		err = request.finishReading(r.Context(), w, err)
	}
	writeRefusal(w, mediaType(r) != protobufType, err)
}

// export comes after confighttp's handlers.
func (*httpHandler) export(w http.ResponseWriter, r *http.Request) {
	request, media := requestOf(r), mediaType(r)
	switch {
	case request == nil:
		write(w, "text/plain", http.StatusMethodNotAllowed, []byte("405 method not allowed, supported: [POST]"))
		return
	case media != protobufType && media != jsonType:
		_ = request.finishReading(r.Context(), w, errMediaType)
		write(w, "text/plain", http.StatusUnsupportedMediaType, []byte("415 unsupported media type, supported: ["+jsonType+", "+protobufType+"]"))
		return
	}
	json := media == jsonType
	if request.reporter != nil {
		_ = request.grow(largestPooled) // a job's bundles fill it, and no limit applies that could refuse it
	}
	err := request.finishReading(r.Context(), w, request.readFrom(r.Body, r.ContentLength, request.limit))
	if err == nil {
		err = request.deliver(r.Context(), json)
	}
	switch {
	case err != nil:
		writeRefusal(w, json, err)
	case json:
		answer, _ := request.response().MarshalJSON() // it has no way to fail
		write(w, jsonType, http.StatusOK, answer)
	default:
		answer, _ := request.response().MarshalProto()
		write(w, protobufType, http.StatusOK, answer)
	}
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

// write gives the length, so that the answer is whole as soon as it is flushed.
func write(w http.ResponseWriter, media string, code int, body []byte) {
	w.Header().Set("Content-Type", media)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(code)
	_, _ = w.Write(body) // the sender has gone, or will time out
}

func writeRefusal(w http.ResponseWriter, json bool, refusal error) {
	code, s := answerTo(refusal)
	if delay, hinted := export.RetryDelay(s); hinted && (code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable) {
		w.Header().Set("Retry-After", strconv.Itoa(int(delay/time.Second)))
	}
	media, marshal := protobufType, proto.Marshal
	if json {
		media, marshal = jsonType, protojson.Marshal
	}
	answer := s.Proto()
	answer.Message = strings.ToValidUTF8(answer.GetMessage(), "\uFFFD") // it may quote a damaged request
	body, err := marshal(answer)
	if err != nil {
		media, code, body = jsonType, http.StatusInternalServerError, []byte(`{"code": 13, "message": "failed to marshal error message"}`)
	}
	write(w, media, code, body)
}
