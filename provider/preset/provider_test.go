package preset

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/confmap/confmaptest"
	"go.opentelemetry.io/collector/confmap/provider/envprovider"

	"github.com/tailbatch/tailbatch/exporter/checksum"
	"github.com/tailbatch/tailbatch/extension/contest"
	"github.com/tailbatch/tailbatch/extension/coordinator"
	"github.com/tailbatch/tailbatch/processor/tailbatch"
	"github.com/tailbatch/tailbatch/receiver/tracefile"
)

type env map[string]string

// resolve reads presets, with spaces between their names, as the collector does, with no setting but those given.
func resolve(t *testing.T, names string, settings env) (*confmap.Conf, error) {
	return resolver(t, names, settings).Resolve(t.Context())
}

func resolver(t *testing.T, names string, settings env) *confmap.Resolver {
	for _, entry := range os.Environ() {
		key, _, _ := strings.Cut(entry, "=")
		t.Setenv(key, "") // so that it is put back
		require.NoError(t, os.Unsetenv(key))
	}
	for key, value := range settings {
		t.Setenv(key, value)
	}
	var uris []string
	for name := range strings.FieldsSeq(names) {
		uris = append(uris, "preset:"+name)
	}
	resolver, err := confmap.NewResolver(confmap.ResolverSettings{
		URIs: uris, DefaultScheme: "env", ProviderFactories: []confmap.ProviderFactory{NewFactory(), envprovider.NewFactory()},
	})
	require.NoError(t, err)
	return resolver
}

func TestScheme(t *testing.T) {
	require.NoError(t, confmaptest.ValidateProviderScheme(NewFactory().Create(confmaptest.NewNopProviderSettings())))
}

func TestPresetsConfigureValidComponents(t *testing.T) {
	factories := map[string]component.Factory{
		"extensions::coordinator": coordinator.NewFactory(),
		"extensions::contest":     contest.NewFactory(),
		"receivers::tracefile":    tracefile.NewFactory(),
		"processors::tailbatch":   tailbatch.NewFactory(),
		"exporters::checksum":     checksum.NewFactory(),
	}
	for name, want := range map[string]int{"files": 4, "contest-filter": 4, "contest-backend": 3} {
		conf, err := resolve(t, name, env{"SERVER_PORT": "8000", "TRACE_FILES": "a"})
		require.NoError(t, err)
		found := 0
		for key, factory := range factories {
			if !conf.IsSet(key) {
				continue
			}
			found++
			sub, err := conf.Sub(key)
			require.NoError(t, err)
			config := factory.CreateDefaultConfig()
			require.NoError(t, sub.Unmarshal(config), "%s: %s", name, key)
			require.NoError(t, confmap.Validate(config), "%s: %s", name, key)
		}
		require.Equal(t, want, found, name)
	}
}

func TestEnvironment(t *testing.T) {
	const sources = "receivers::tracefile::sources"
	for _, c := range []struct {
		preset string
		env    env
		key    string
		want   any
	}{
		{"files", env{"TRACE_FILES": "a b.data, *.gz,-,,[x].data"}, sources, []any{"a b.data", "*.gz", "-", "[x].data"}},
		{"files", env{"TRACE_FILES": "\"a,b\",c\nd"}, sources, []any{"a,b", "c", "d"}},
		{"files", env{"TRACE_FILES": "${env:TRACE_FILE},$$a,007"}, sources, []any{"${env:TRACE_FILE}", "$$a", "007"}},
		{"files", env{"TRACE_FILES": "a", "TRACE_SPAN_TIME": "30s"}, "processors::tailbatch::window::span_time", "30s"},
		{"contest-filter", env{"SERVER_PORT": "8000"}, sources, []any{"http://localhost:{port}/trace1.data"}},
		{"contest-filter", env{"SERVER_PORT": "8001"}, sources, []any{"http://localhost:{port}/trace2.data"}},
		{"contest-filter", env{"SERVER_PORT": "9", "TRACE_FILE": "x.data"}, sources, []any{"http://localhost:{port}/x.data"}},
		{"contest-filter", env{"SERVER_PORT": "8001"}, "extensions::contest::endpoint", "127.0.0.1:8001"},
		{"contest-filter", env{"SERVER_PORT": "8000", "NATS_PORT": "9"}, "extensions::coordinator::urls", []any{"nats://127.0.0.1:9"}},
		{"contest-filter", env{"SERVER_PORT": "8000"}, "exporters::otlp_raw::endpoint", "http://127.0.0.1:8004"},
		{"contest-backend", nil, "extensions::contest::endpoint", "127.0.0.1:8002"},
		{"contest-backend", nil, "extensions::coordinator::server::endpoint", "127.0.0.1:8003"},
		{"contest-backend", env{"OTLP_PORT": "9"}, "receivers::otlp_raw::protocols::http::endpoint", "127.0.0.1:9"},
		// A filter replays the log from its first entry, however long after the backend it starts.
		{"contest-backend", nil, "extensions::coordinator::log::max_age", "720h"},
	} {
		conf, err := resolve(t, c.preset, c.env)
		require.NoError(t, err)
		require.Equal(t, c.want, conf.Get(c.key), "%v", c.env)
	}
}

func TestErrorsSayWhatToSet(t *testing.T) {
	for name, want := range map[string]string{
		"files":          "set TRACE_FILES",
		"contest-filter": "set SERVER_PORT to 8000 or 8001",
		"../provider":    `unknown preset "../provider"; there are contest-backend, contest-filter, files`,
	} {
		_, err := resolve(t, name, env{"SERVER_PORT": "8002", "TRACE_FILES": ","})
		require.ErrorContains(t, err, want)
	}
}
