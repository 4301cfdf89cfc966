package export_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/exporter/exportertest"
	"go.opentelemetry.io/collector/exporter/otlphttpexporter"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/internal/live/export"
)

// stockError is what the real otlp_http exporter returns, so an upgrade that rewords it fails here.
func stockError(t *testing.T, answer http.HandlerFunc) error {
	server := httptest.NewServer(answer)
	defer server.Close()
	if answer == nil {
		server.Close()
	}
	factory := otlphttpexporter.NewFactory()
	config := factory.CreateDefaultConfig()
	require.NoError(t, confmap.NewFromStringMap(map[string]any{"endpoint": server.URL, "sending_queue::enabled": false, "retry_on_failure::enabled": false}).Unmarshal(config))
	exporter, err := factory.CreateTraces(t.Context(), exportertest.NewNopSettings(factory.Type()), config)
	require.NoError(t, err)
	require.NoError(t, exporter.Start(t.Context(), componenttest.NewNopHost()))
	defer func() { require.NoError(t, exporter.Shutdown(t.Context())) }()
	return exporter.ConsumeTraces(t.Context(), ptrace.NewTraces())
}

func withoutDetail(r *export.Refusal) export.Refusal {
	r.Detail = nil
	return *r
}

func TestErrorsOfTheStockExporter(t *testing.T) {
	for code, want := range map[int]export.Refusal{
		400: {Status: "400"},
		401: {Status: "401"},
		408: {Status: "408", Retryable: true},
		413: {Status: "413", TooLarge: true},
		429: {Status: "429", Retryable: true, RetryAfter: 90 * time.Second},
		500: {Status: "500"},
		502: {Status: "502", Retryable: true},
	} {
		err := stockError(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "90")
			w.WriteHeader(code)
		})
		assert.Equal(t, want, withoutDetail(export.RefusalOf(err)))
	}
	assert.Equal(t, export.Refusal{Status: export.Unreachable, Retryable: true}, withoutDetail(export.RefusalOf(stockError(t, nil))))
	for _, contentType := range []string{"application/json", "application/x-protobuf"} {
		err := stockError(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			_, _ = w.Write([]byte("OK"))
		})
		require.Error(t, err)
		assert.Nil(t, export.RefusalOf(err), "the spans have arrived")
	}
}

func TestOnlyAMessageThatIsTooLargeMakesResourceExhaustedFinal(t *testing.T) {
	for message, final := range map[string]bool{"grpc: received message larger than max (5 vs. 4)": true, "RATE_LIMITED": false} {
		r := export.RefusalOf(consumererror.NewPermanent(status.Error(codes.ResourceExhausted, message)))
		assert.Equal(t, export.Refusal{Status: "ResourceExhausted", Retryable: !final, TooLarge: final}, withoutDetail(r))
	}
}

func TestRetryableErrorOfOneExporterOutweighsAnothers(t *testing.T) {
	final, retryable := consumererror.NewPermanent(errors.New("no")), errors.New("later")
	assert.True(t, export.RefusalOf(errors.Join(final, retryable)).Retryable)
	assert.True(t, export.RefusalOf(errors.Join(retryable, final)).Retryable)
	assert.False(t, export.RefusalOf(errors.Join(final, final)).Retryable)
}
