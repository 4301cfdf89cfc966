package source

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"

	"github.com/tailbatch/tailbatch/internal/job/source/fetch"
)

// load squashes Config into another struct, as a receiver does.
func load(t *testing.T, yaml string) (Config, error) {
	retrieved, err := confmap.NewRetrievedFromYAML([]byte(yaml))
	require.NoError(t, err)
	conf, err := retrieved.AsConf()
	require.NoError(t, err)
	outer := struct {
		Source Config `mapstructure:",squash"`
	}{DefaultConfig()}
	if err := conf.Unmarshal(&outer); err != nil {
		return Config{}, err
	}
	return outer.Source, confmap.Validate(&outer)
}

func TestConfigKeepsOtherDefaults(t *testing.T) {
	got, err := load(t, `
max_expansion: 0
http:
  headers: {X-Token: secret}
  tls: {server_name_override: traces}
  stall_timeout: 1m
  retry_on_failure: {max_elapsed_time: 1h}
  ranges: {mode: always, parallel: 8}
  hedge: {floor: 5ms}
`)
	require.NoError(t, err)
	want := DefaultConfig()
	want.MaxExpansion = 0
	want.HTTP.Client.Headers.Set("X-Token", "secret")
	want.HTTP.Client.TLS.ServerName = "traces"
	want.HTTP.StallTimeout = time.Minute
	want.HTTP.Retry.MaxElapsedTime = time.Hour
	want.HTTP.Ranges.Mode, want.HTTP.Ranges.Parallel = fetch.RangesAlways, 8
	want.HTTP.Hedge.Floor = 5 * time.Millisecond
	assert.Equal(t, want, got)
}

func TestConfigErrorsNameTheKey(t *testing.T) {
	for yaml, want := range map[string]string{
		"max_expansion: -1":                          "max_expansion must",
		"http: {stall_timeout: -1s}":                 "http: stall_timeout must",
		"http: {stall_timout: 1s}":                   "stall_timout",
		"http: {endpoint: 'http://localhost'}":       "http: endpoint",
		"http: {compression: gzip}":                  "http: compression",
		"http: {headers: {range: x}}":                "http: headers must not set range",
		"http: {ranges: {mode: often}}":              "http::ranges: mode must",
		"http: {ranges: {size: 0}}":                  "http::ranges: size must",
		"http: {ranges: {parallel: 0}}":              "http::ranges: parallel must",
		"http: {hedge: {floor: -1s}}":                "http::hedge: floor must",
		"http: {retry_on_failure: {multiplier: -1}}": "http::retry_on_failure: multiplier",
	} {
		_, err := load(t, yaml)
		assert.ErrorContains(t, err, want, yaml)
	}
}

func TestMissingTLSFileFailsAtStart(t *testing.T) {
	cfg := DefaultConfig()
	cfg.HTTP.Client.TLS.CAFile = "absent.pem"
	_, err := NewOpener(t.Context(), cfg, componenttest.NewNopHost(), componenttest.NewNopTelemetrySettings())
	require.ErrorContains(t, err, "absent.pem")
}
