package preset

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// gatewayEnv has what the gateway and its overlays require, and then settings.
func gatewayEnv(settings env) env {
	all := env{"BACKEND_URL": "http://127.0.0.1:1", "MEMORY_LIMIT_MIB": "1024", "OTLP_TOKEN": "t", "TLS_CERT_FILE": "c", "TLS_KEY_FILE": "k"}
	maps.Copy(all, settings)
	return all
}

func TestSwitchesAndOverlaysKeepEachOthersExtensions(t *testing.T) {
	switches := env{"NATS_URLS": "nats://a", "STORAGE_DIR": "s", "RECALL_DIR": "r", "STATUS_PASSWORD": "p"}
	for _, c := range []struct {
		presets string
		env     env
		want    []any
	}{
		{"gateway", nil, nil},
		{"gateway", env{"NATS_URLS": "", "STORAGE_DIR": ""}, nil},
		{"gateway", switches, []any{"coordinator", "basicauth/status", "file_storage"}},
		{"gateway tls span-metrics", env{"STORAGE_DIR": "s"}, []any{"file_storage"}},
		{"gateway token tenants token", nil, []any{"bearertokenauth", "headers_setter"}},
		{"gateway tenants tls token span-metrics", switches, []any{"coordinator", "basicauth/status", "file_storage", "headers_setter", "bearertokenauth"}},
	} {
		r := resolver(t, c.presets, gatewayEnv(c.env))
		for range 2 { // the second time is a reload
			conf, err := r.Resolve(t.Context())
			require.NoError(t, err)
			assert.Equal(t, append([]any{"health_check", "tailbatch_status"}, c.want...), conf.Get(extensionsKey), "%s %v", c.presets, c.env)
		}
	}
}

func TestTheJournalsPlaceAndSize(t *testing.T) {
	recall := func(directory, keepFor string, mib int64) map[string]any {
		return map[string]any{"directory": directory, "keep_for": keepFor, "max_disk_mib": mib}
	}
	for name, c := range map[string]struct {
		env env
		// storage is the directory of file_storage.
		storage string
		recall  map[string]any
	}{
		"no setting":      {nil, "", recall("", "15m0s", 8192)},
		"STORAGE_DIR":     {env{"STORAGE_DIR": "s"}, "s", recall("", "15m0s", 8192)},
		"RECALL_DIR":      {env{"RECALL_DIR": "r", "RECALL_MIB": "7"}, "", recall("r", "15m0s", 7)},
		"both":            {env{"STORAGE_DIR": "s", "RECALL_DIR": "r"}, "s", recall("r", "15m0s", 8192)},
		"no dropped span": {env{"RECALL_KEEP_FOR": "0"}, "", recall("", "0s", 8192)},
		"off":             {env{"STORAGE_DIR": "off"}, "", nil},
		"off, by YAML":    {env{"STORAGE_DIR": "false"}, "", nil},
		"off wins":        {env{"STORAGE_DIR": " OFF\n", "RECALL_DIR": "r"}, "", nil},
		"a folder of off": {env{"STORAGE_DIR": "./off"}, "./off", recall("", "15m0s", 8192)},
	} {
		t.Run(name, func(t *testing.T) {
			settings := gatewayEnv(c.env)
			settings["STORAGE_MIB"] = "5"
			conf, err := resolve(t, "gateway", settings)
			require.NoError(t, err)
			got, _ := conf.Get(recallKey).(map[string]any)
			assert.Equal(t, c.recall, got)
			assert.Equal(t, c.recall != nil, conf.IsSet(recallKey), "even an empty key asks for a journal")
			assert.EqualValues(t, 5, conf.Get("processors::tailbatch::max_disk_mib"))
			directory, _ := conf.Get("extensions::file_storage::directory").(string)
			assert.Equal(t, c.storage, directory)
			assert.Equal(t, c.storage != "", conf.IsSet("processors::tailbatch::storage"))
		})
	}
}

// Where the key is left out, the page goes by its endpoint, which an overlay may have changed.
func TestWhenTheGatewaySetsAllowChanges(t *testing.T) {
	for name, c := range map[string]struct {
		env  env
		want any
	}{
		"no setting":            {nil, nil},
		"recall":                {env{"RECALL_DIR": "r"}, nil},
		"a password":            {env{"STATUS_PASSWORD": "p"}, nil},
		"recall and a password": {env{"RECALL_DIR": "r", "STATUS_PASSWORD": "p"}, true},
		"told to":               {env{"ALLOW_CHANGES": "true"}, true},
		"told not to":           {env{"RECALL_DIR": "r", "STATUS_PASSWORD": "p", "ALLOW_CHANGES": "false"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			conf, err := resolve(t, "gateway", gatewayEnv(c.env))
			require.NoError(t, err)
			assert.Equal(t, c.want, conf.Get(changesKey))
		})
	}
}

func TestSecretsStayText(t *testing.T) {
	for _, secret := range []string{"007", "true", "null", "{a: b}", "a #b", "${env:BACKEND_URL}", "$${x}$", "pa$$word", "[", "'"} {
		word := strings.ReplaceAll(secret, " ", "") // a bearer token cannot have a space
		conf, err := resolve(t, "gateway token", gatewayEnv(env{"NATS_URLS": "nats://a", "NATS_TOKEN": secret, "OTLP_TOKEN": word, "BACKEND_HEADERS": "k=" + secret}))
		require.NoError(t, err)
		assert.Equal(t, word, conf.Get("extensions::bearertokenauth::token"))
		for _, key := range []string{"extensions::coordinator::auth::token", "exporters::otlp_raw::headers::k"} {
			assert.Equal(t, secret, conf.Get(key), key)
		}
	}
}

// Compose gives an empty variable for one that is not set.
func TestValuesAsPeopleSetThemGiveTheSameConfig(t *testing.T) {
	const presets = "gateway span-metrics token"
	on := env{"NATS_URLS": "nats://a", "STORAGE_DIR": "s", "RECALL_DIR": "r", "STATUS_PASSWORD": "p"}
	want, err := resolve(t, presets, gatewayEnv(on))
	require.NoError(t, err)
	for _, variable := range strings.Fields(`SLOW_MS BASELINE_PERCENT DECISION_WAIT MAX_KEPT_SPANS_PER_SECOND ALLOW_CHANGES MIN_PEERS NATS_REPLICAS STORAGE_MIB RECALL_MIB RECALL_KEEP_FOR
		STATUS_ENDPOINT HEALTH_ENDPOINT OTLP_GRPC_ENDPOINT OTLP_HTTP_ENDPOINT METRICS_HOST METRICS_PORT SPAN_METRICS_ENDPOINT SPAN_METRICS_INTERVAL`) {
		on[variable] = ""
	}
	for _, more := range []env{nil, {"SLOW_MS": " 01000", "STATUS_PASSWORD": "p\n", "OTLP_TOKEN": "t\n", "BACKEND_URL": " http://127.0.0.1:1\n"}} {
		maps.Copy(on, more)
		got, err := resolve(t, presets, gatewayEnv(on))
		require.NoError(t, err)
		assert.Equal(t, want.ToStringMap(), got.ToStringMap())
	}
}

func TestTheLogOutlastsALongWait(t *testing.T) {
	conf, err := resolve(t, "gateway", gatewayEnv(env{"NATS_URLS": "nats://a", "DECISION_WAIT": "2m"}))
	require.NoError(t, err)
	assert.Equal(t, "10m0s", conf.Get("extensions::coordinator::log::max_age"))
}

func TestListsAndHeaders(t *testing.T) {
	conf, err := resolve(t, "gateway", gatewayEnv(env{"NATS_URLS": "nats://a, nats://b,", "BACKEND_HEADERS": "Authorization=Basic%20YQ==, x-team = a%2Cb+c"}))
	require.NoError(t, err)
	assert.Equal(t, []any{"nats://a", "nats://b"}, conf.Get("extensions::coordinator::urls"))
	assert.Equal(t, map[string]any{"Authorization": "Basic YQ==", "x-team": "a,b+c"}, conf.Get("exporters::otlp_raw::headers"))
}

func TestHealthPathsStayText(t *testing.T) {
	conf, err := resolve(t, "gateway", gatewayEnv(env{"HEALTH_PATHS": "/a.b, /${c}"}))
	require.NoError(t, err)
	assert.Equal(t, 2, strings.Count(fmt.Sprint(conf.Get("processors::tailbatch::policies")), "paths:[/a.b /${c}]"), "in slow and in baseline")
}

func TestGatewayErrorsNameTheVariableAndNoSecret(t *testing.T) {
	for _, c := range []struct {
		presets string
		env     env
		want    string
	}{
		{"gateway", env{"BACKEND_URL": ""}, "set BACKEND_URL"},
		{"gateway", env{"BACKEND_URL": "secret:4318"}, "BACKEND_URL: it must be a URL that begins with http"},
		{"gateway", env{"TRACES_URL": "secret/otlp"}, "TRACES_URL: it must be a URL that begins with http"},
		{"gateway", env{"TRACES_URL": "http://a/secret", "BACKEND_PROTOCOL": "grpc"}, "gRPC has none: set BACKEND_URL"},
		{"gateway", env{"SLOW_MS": "1s"}, "SLOW_MS: it must be a whole number"},
		{"gateway", env{"BASELINE_PERCENT": "0,5"}, "BASELINE_PERCENT: it must be a number"},
		{"gateway", env{"DECISION_WAIT": "30"}, "DECISION_WAIT: it must be a time with a unit"},
		{"gateway token", env{"OTLP_TOKEN": "Bearer secret"}, "OTLP_TOKEN: it must be one word"},
		{"gateway token", env{"OTLP_TOKEN": ""}, "set OTLP_TOKEN"},
		{"gateway tls", env{"TLS_KEY_FILE": ""}, "set TLS_KEY_FILE"},
		{"gateway", env{"BACKEND_HEADERS": "a=b,Bearer secret"}, "BACKEND_HEADERS: item 2 must be NAME=VALUE"},
		{"gateway", env{"BACKEND_HEADERS": "Authorization: secret=="}, "BACKEND_HEADERS: item 1 must be NAME=VALUE"},
		{"gateway", env{"BACKEND_HEADERS": "a=secret%"}, "%25 for a percent sign"},
		{"gateway", env{"BACKEND_HEADERS": "a=secret%0D%0Ab: c"}, "no control character"},
		{"gateway", env{"NATS_URLS": " , "}, "NATS_URLS: it must list something"},
		{"gateway", env{"MIN_PEERS": "2"}, "MIN_PEERS is set, so set NATS_URLS too"},
		{"gateway", env{"MAX_REQUEST_MIB": "20MB"}, "MAX_REQUEST_MIB: it must be a whole number of MiB from 1 to 1024"},
		{"gateway", env{"MAX_REQUEST_MIB": "20971520"}, "MAX_REQUEST_MIB: it must be a whole number of MiB from 1 to 1024"},
		{"gateway", env{"MEMORY_LIMIT_MIB": "1Gi"}, "MEMORY_LIMIT_MIB: it must be a whole number of MiB"},
		{"gateway", env{"MEMORY_LIMIT_MIB": "128"}, "needs 256 MiB of memory, and has 128"},
		{"live-single tenants", nil, "preset:tenants is an overlay: put --config preset:gateway before it"},
		{"tls gateway", nil, "preset:tls is an overlay"},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, err := resolve(t, c.presets, gatewayEnv(c.env))
			require.ErrorContains(t, err, c.want)
			assert.NotContains(t, err.Error(), "secret")
		})
	}
}

func TestWindowFitsTheContainer(t *testing.T) {
	for _, c := range []struct {
		variable  string
		container uint64
		err       error
		want      int
	}{
		{"", 1 << 30, nil, 345},
		{"", 256 << 20, nil, 38},
		{"", 1 << 50, nil, 1 << 20},
		{"4096", 1 << 30, nil, 1574},
		{"", 0, memlimit.ErrNoLimit, 512},
		{"", 0, memlimit.ErrCgroupsNotSupported, 512},
	} {
		got, err := windowMiB(c.variable, func() (uint64, error) { return c.container, c.err })
		require.NoError(t, err)
		assert.Equal(t, c.want, got, "%+v", c)
	}
	_, err := windowMiB("", func() (uint64, error) { return 0, errors.New("no /proc") })
	assert.ErrorContains(t, err, "set it, since the container's limit cannot be read: no /proc")
}
