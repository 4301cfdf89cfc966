package coordinator

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
)

// Nothing in this file listens or connects.

func validate(t *testing.T, yaml string) error {
	return confmap.Validate(jobtest.Config(t, NewFactory(), yaml))
}

func TestConfigErrors(t *testing.T) {
	for _, yaml := range []string{"", "job: {}", "server: {}, job: {streams: 2}", `urls: ["nats://a"], auth: {credentials: c}, log: {replicas: 3}`, `urls: [a], domain: hub, log: {max_message_size: 512}`} {
		require.NoError(t, validate(t, yaml), yaml)
	}
	for yaml, want := range map[string]string{
		"node: " + strings.Repeat("n", 256):          "node must be",
		`fleet: "a.>"`:                               "fleet",
		`job: {id: "a b"}`:                           "job::id",
		`job: {streams: -1}`:                         "streams must not be negative",
		`job: {join_timeout: 0s}`:                    "join_timeout",
		`job: {peer_timeout: 1ms}`:                   "peer_timeout",
		`job: {progress_interval: -1s}`:              "progress_interval",
		`server: {}, job: {}`:                        "job::streams must be set",
		`server: {}, urls: [a]`:                      "not both",
		`server: {}, tls: {ca_file: c}`:              "goes in server::tls",
		`auth: {token: t}`:                           "would sample alone",
		`urls: [a, "b,c"]`:                           "urls::1 must be one URL",
		`server: {endpoint: localhost}`:              "must be host:port",
		`server: {endpoint: "localhost:0"}`:          "must be host:port",
		`server: {}, auth: {credentials: c}`:         "auth::credentials is for urls",
		`server: {}, log: {replicas: 3}`:             "log::replicas must be 1",
		`auth: {username: u}`:                        "go together",
		`auth: {username: u, password: p, token: t}`: "only one of",
		`log: {replicas: 6}`:                         "replicas must be 1 to 5",
		`log: {max_message_size: 511}`:               "max_message_size",
		`server: {}, domain: hub`:                    "goes with urls",
		`urls: [a], domain: "a.b"`:                   "domain \"a.b\"",
		`log: {max_age: 1ms}`:                        "max_age",
		`log: {max_size_mib: 1}`:                     "max_size_mib",
	} {
		require.ErrorContains(t, validate(t, yaml), want, yaml)
	}
}

func TestPasswordInAURLIsRefusedUnquoted(t *testing.T) {
	for _, url := range []string{"nats://user:hunter2@a", "nats://hunter2@a", "user:hunter2/x@a"} {
		err := validate(t, `urls: ["`+url+`"]`)
		require.ErrorContains(t, err, "without credentials")
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestServerBeyondLoopbackNeedsAuth(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "127.8.9.1", "[::1]", "localhost"} {
		require.NoError(t, validate(t, `server: {endpoint: "`+host+`:4222"}`), host)
	}
	for _, host := range []string{"", "0.0.0.0", "[::]", "192.0.2.1", "localhost.example"} {
		server := `server: {endpoint: "` + host + `:4222"`
		for _, open := range []string{"}", ", tls: {cert_file: c, key_file: k}}"} {
			require.ErrorContains(t, validate(t, server+open), "is not loopback", host)
		}
		for _, guarded := range []string{
			"}, auth: {token: t}", "}, auth: {username: u, password: p}",
			", tls: {cert_file: c, key_file: k, client_ca_file: ca}}", ", allow_unauthenticated: true}",
		} {
			require.NoError(t, validate(t, server+guarded), host)
		}
	}
}

func TestPipelinesOfAJob(t *testing.T) {
	const sampled = "a: {receivers: [tracefile], processors: [tailbatch, batch]}"
	for _, c := range []struct{ emit, pipelines, want string }{
		{"blocks", sampled, ""},
		{"blocks", sampled + ", b: {receivers: [tracefile], processors: [tailbatch/b]}, c: {receivers: [otlp]}", ""},
		{"spans", sampled + ", b: {receivers: [tracefile]}", ""},
		{"blocks", sampled + ", b: {receivers: [tracefile]}", "pipeline b: tracefile has emit: blocks"},
		{"spans", "a: {receivers: [tracefile], processors: [batch, tailbatch]}", "must be the first processor"},
		{"spans", "a: {receivers: [tracefile], processors: [tailbatch, tailbatch/b]}", "and come once"},
		{"spans", "a: {receivers: [tracefile, otlp], processors: [tailbatch]}", "not from otlp"},
		{"spans", sampled + ", b: {receivers: [tracefile], processors: [tailbatch]}", "only one pipeline"},
		{"spans", sampled + ", b: {receivers: [tracefile/b]}", "one tracefile receiver"},
		{"spans", "a: {receivers: [otlp]}", "no tracefile receiver"},
	} {
		l := parseLayout(t, "receivers: {otlp: null, tracefile: {emit: "+c.emit+"}}, service: {pipelines: {"+c.pipelines+"}}")
		if err := l.check(false); c.want == "" {
			require.NoError(t, err, c.pipelines)
		} else {
			require.ErrorContains(t, err, c.want)
		}
	}
	require.NoError(t, parseLayout(t, "service: {pipelines: {a: {receivers: [otlp]}}}").check(true), "a backend reads nothing")
}

func parseLayout(t *testing.T, yaml string) *layout {
	l, err := layoutOf(jobtest.Conf(t, yaml))
	require.NoError(t, err)
	return l
}

func TestFindsTheProcessorsThatFeedTheChecksumExporterAlone(t *testing.T) {
	const pipelines = `pipelines: {
		a: {processors: [tailbatch/a], exporters: [checksum]}, b: {processors: [tailbatch/b], exporters: [checksum, debug]},
		c: {processors: [tailbatch/c, batch], exporters: [checksum]}, d: {processors: [tailbatch/d], exporters: [otlp_http]}}`
	require.Equal(t, []string{"tailbatch/a"}, parseLayout(t, "service: {"+pipelines+"}").checksumOnly())
}
