//go:build unix

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// exampleID is the trace that the pages ask about.
const exampleID = "4bf92f3577b34da6a3ce929d0e0e4736"

var (
	exampleBackend = regexp.MustCompile(`https?://[\w.-]*example\.com(:\d+)?`)
	exampleNATS    = regexp.MustCompile(`nats://[\w.-]*example\.com:4222`)
	assignment     = regexp.MustCompile(`\b(?:METRICS|LOGS)?([A-Z_]+)=`)
	presetName     = regexp.MustCompile(`preset:[\w-]+`)
	startsGateway  = regexp.MustCompile(`(bin/)?otelcol-tailbatch --config preset:gateway`)
)

// runElsewhere has how the blocks begin that need more than a collector, with what runs them.
var runElsewhere = map[string]string{
	"make demo":    ".ci/run",
	"make image":   "make test-kubernetes, but for docker's part",
	"kubectl":      "TestARealAPIServerTakesTheChart",
	"go install":   "TestInstalledCollectors",
	"dist:":        "TestInstalledCollectors",
	"SERVER_PORT=": "make demo-job, on ports that are free",
}

// Only the hosts, ports and folders are changed. Each gateway, and each live config, must pass a failed trace to the backend.
func TestEachPagesCommandsAndConfigsWork(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(filepath.Join(moduleRoot, "docs", "*.md"))
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	require.NoError(t, run(moduleRoot, "go", "build", "-o", bin+"/", "./cmd/tracelab"))
	for _, path := range append(pages, moduleRoot+"/README.md", moduleRoot+"/provider/preset/README.md") {
		text := strings.Replace(readFile(t, path), fleetInReadme(t), "", 1)
		blocks := slices.DeleteFunc(codeBlock.FindAllStringSubmatch(text, -1), func(block []string) bool {
			for start := range runElsewhere {
				if strings.HasPrefix(block[2], start) {
					return true
				}
			}
			return block[1] != "sh" && block[1] != "yaml"
		})
		if len(blocks) == 0 || filepath.Base(path) == "tutorial.md" {
			continue
		}
		t.Run(strings.TrimPrefix(path, moduleRoot+"/"), func(t *testing.T) {
			waits(t)
			reader := newPageReader(t)
			for _, block := range blocks {
				t.Log(block[2])
				if block[1] == "yaml" {
					reader.tryConfig(reader.localize(block[2]))
				} else {
					reader.tryCommands(reader.localize(block[2]))
				}
			}
		})
	}
}

func TestGatewaysSampleAndSearchAsTheManualsNATSUser(t *testing.T) {
	waits(t)
	r := newRig(t)
	account := regexp.MustCompile("(?s)```text\n(accounts .*?)```").FindStringSubmatch(readFile(t, moduleRoot+"/docs/nats.md"))[1]
	options, err := server.ProcessConfigFile(writeFile(t, r.Dir, "nats.conf", strings.Replace(account, "$NATS_PASSWORD", "secret", 1)))
	require.NoError(t, err)
	spec := asGateway(r.brokerWith(options), "", "FLEET=production", "NATS_USER=tailbatch", "NATS_PASSWORD=secret")
	a, b := r.add(spec), r.add(spec)
	r.meet()
	r.send(a, traces(0, 2, "root", 0))
	r.send(b, traces(0, 1, "child", 0))
	r.send(b, traces(1, 2, "e!", 0))
	r.requireExported(map[string]int{"root": 1, "e!": 1})

	found := r.search(a, "name=child").Traces
	require.Len(t, found, 1)
	assert.Equal(t, 2, r.readTrace(a, found[0].ID).SpanCount())
	assert.NotContains(t, a.Stderr()+b.Stderr(), "permission")
}

// pageReader follows one page, in a folder with the files that the pages name.
type pageReader struct {
	*rig
	natsURL string
	trusts  *tls.Config
	// gateway is the last that a command started.
	gateway *testbed.Node
}

func newPageReader(t *testing.T) *pageReader {
	p := &pageReader{rig: newRig(t), trusts: &tls.Config{RootCAs: x509.NewCertPool()}}
	p.natsURL = lastValue(p.broker(0).Env)
	pair, certFile, keyFile := selfSigned(t)
	p.trusts.RootCAs.AddCert(pair.Leaf)
	testdata := filepath.Join(bin, "..", "testdata")
	for name, target := range map[string]string{
		"otelcol-tailbatch": collector(t), "tracelab": bin + "/tracelab", "tls.crt": certFile, "tls.key": keyFile, "testdata": testdata, "traces.jsonl": testdata + "/live/shop.json",
	} {
		require.NoError(t, os.Symlink(target, filepath.Join(p.Dir, name)))
	}
	return p
}

func lastValue(env []string) string {
	_, value, _ := strings.Cut(env[len(env)-1], "=")
	return value
}

func (p *pageReader) localize(block string) string {
	block = exampleNATS.ReplaceAllString(exampleBackend.ReplaceAllString(block, lastValue(p.spec.Env)), p.natsURL)
	return strings.NewReplacer(
		"0.0.0.0:8890", "$STATUS_ENDPOINT", "127.0.0.1:8889", loopback(freePort(p.t)), "127.0.0.1:17271", loopback(freePort(p.t)), "/var/lib/tailbatch", p.Dir+"/journal",
	).Replace(block)
}

func (p *pageReader) bash(commands string) []string {
	return []string{"bash", "-ec", fmt.Sprintf("cd %q; PATH=$PWD:$PATH\n%s", p.Dir, commands)}
}

func (p *pageReader) output(commands string) string {
	command := p.bash(commands)
	cmd, stderr := exec.CommandContext(patiently(p.t), command[0], command[1:]...), new(strings.Builder)
	cmd.Stderr = stderr
	output, err := cmd.Output()
	require.NoError(p.t, err, "%s%s", output, stderr)
	return string(output)
}

func (p *pageReader) tryCommands(commands string) {
	// The collector would ignore a variable that is misspelt. The code puts those of metrics and logs together from two parts.
	for _, variable := range assignment.FindAllStringSubmatch(commands, -1) {
		assert.NoError(p.t, run(moduleRoot, "grep", "-rqE", "--exclude=*.md", "--exclude=*_test.go", variable[1]+`\b`, "provider/preset"), variable[0])
	}
	switch {
	case startsGateway.MatchString(commands):
		spec := asGateway(p.spec, "")
		spec.Command = p.bash("exec env " + strings.Replace(commands, "bin/otelcol", "otelcol", 1))
		p.gateway = p.requireSamples(spec, commands)
	case strings.HasPrefix(commands, "curl"):
		p.tryRequests(commands)
	case strings.HasPrefix(commands, "TRACE_FILES="):
		p.requireReport(commands)
	default:
		assert.Regexp(p.t, `keeps \d+ trace|tailbatch_status`, p.output(commands))
	}
}

func (p *pageReader) requireReport(commands string) {
	assert.JSONEq(p.t, readFile(p.t, filepath.Join(moduleRoot, "testdata/jobs/shop.report.json")), p.output(commands))
}

// answers has what each route must say of the example trace, or of its customer.
var answers = map[string]string{
	"/recall":       `"spans": 1,`,
	"/explain.json": `"outcome": "dropped"`,
	"/search.json":  `"trace_id": "` + exampleID,
	"/trace.json":   `"name":"healthy"`,
	"/rules":        `"name": "acme"`,
	"/rules/acme":   `"rules": []`,
}

func (p *pageReader) tryRequests(commands string) {
	program(p.t, "curl")
	if p.gateway == nil {
		p.gateway = p.requireSamples(asGateway(p.spec, ""), "")
		id, err := hex.DecodeString(exampleID)
		require.NoError(p.t, err)
		p.send(p.gateway, edited(traces(0, 1, "healthy", 0), func(span ptrace.Span) {
			span.SetTraceID(pcommon.TraceID(id))
			span.SetStartTimestamp(pcommon.NewTimestampFromTime(time.Now()))
			span.Attributes().PutStr("customer", "acme")
		}))
		p.awaitSum(p.gateway, 1, "spans", "outcome=dropped")
	}
	for _, request := range strings.Split(commands, "curl ")[1:] {
		route := regexp.MustCompile(`:8890([\w./]+)`).FindStringSubmatch(request)[1]
		require.Contains(p.t, answers, route)
		assert.Contains(p.t, p.output("curl "+strings.Replace(request, "http://127.0.0.1:8890", p.gateway.StatusURL, 1)), answers[route])
	}
}

// A config names the presets that it goes over in a comment on its first line. One that names none is whole.
func (p *pageReader) tryConfig(config string) {
	first, _, _ := strings.Cut(config, "\n")
	presets := presetName.FindAllString(first, -1)
	switch {
	case strings.Contains(config, "tail_sampling:"):
		writeFile(p.t, p.Dir, "old.yaml", config)
	case slices.Equal(presets, []string{"preset:files"}):
		p.requireReport("TRACE_FILES='testdata/jobs/*.data' otelcol-tailbatch --config preset:files --config " + writeFile(p.t, p.Dir, "job.yaml", config))
	case presets != nil:
		require.Equal(p.t, "preset:gateway", presets[0])
		p.requireSamples(asGateway(p.spec, strings.Join(presets[1:], " "), "NATS_PASSWORD=secret").With(config), config)
	default:
		const ports = `receivers::otlp_raw::protocols: {grpc: {endpoint: "${env:OTLP_GRPC_ENDPOINT}"}, http: {endpoint: "${env:OTLP_HTTP_ENDPOINT}"}}
extensions::tailbatch_status::endpoint: ${env:STATUS_ENDPOINT}
service::telemetry::metrics::readers: [{pull: {exporter: {prometheus: {host: 127.0.0.1, port: "${env:METRICS_PORT}", without_type_suffix: true, without_units: true}}}}]`
		p.requireSamples(testbed.NodeSpec{Command: p.spec.Command, Base: writeFile(p.t, p.Dir, "new.yaml", config), Config: []string{ports}}, config)
	}
}

// requireSamples starts a node from a page's block, and sees that a failed trace gets through it.
func (p *pageReader) requireSamples(spec testbed.NodeSpec, block string) *testbed.Node {
	n := p.add(spec)
	if strings.Contains(block, p.natsURL) {
		p.awaitSum(n, 1, "exchange_up")
	}
	if strings.Contains(block, "preset:tls") {
		require.Equal(p.t, 2, offerOverTLS(p.t, n, p.trusts, "some-secret", n.Name))
	} else {
		p.send(n, traces(0, 2, n.Name+"!", 0))
	}
	eventually(p.t, func() bool { return p.counts()[n.Name+"!"] >= 2 }, "the failed traces")
	return n
}
