//go:build unix

package e2e

import (
	"flag"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

var install = flag.Bool("install", false, "install the last commit in each way that the manual gives")

func output(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-euc", script)
	cmd.Dir = dir
	text, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, text)
	return strings.TrimSpace(string(text))
}

// Git is told that the project's URL is a clone on this machine.
func TestInstalledCollectorsSampleAndRunAJob(t *testing.T) {
	if !*install {
		t.Skip("it compiles everything again; run make test-install")
	}
	const module = "github.com/tailbatch/tailbatch"
	dir, root := t.TempDir(), output(t, moduleRoot, "pwd")
	output(t, dir, "git init -q --bare -b main origin && git -C '"+root+"' push -q \"$PWD/origin\" HEAD:refs/heads/main")
	for name, value := range map[string]string{
		"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "url.file://" + dir + "/origin.insteadOf", "GIT_CONFIG_VALUE_0": "https://" + module,
		"GOPRIVATE": module, "GOBIN": dir + "/gobin",
	} {
		t.Setenv(name, value)
	}
	commit := output(t, root, "git rev-parse HEAD")[:12]
	blocks := codeBlock.FindAllStringSubmatch(readFile(t, root+"/docs/gateway.md")+readFile(t, root+"/docs/configuring.md"), -1)
	fromManual := func(start string) string {
		return blocks[slices.IndexFunc(blocks, func(b []string) bool { return strings.HasPrefix(b[2], start) })][2]
	}

	t.Run("go install", func(t *testing.T) {
		output(t, dir, fromManual("go install"))
		assert.Contains(t, output(t, dir, "gobin/otelcol-tailbatch --version"), commit)
		requireWorks(t, dir+"/gobin/otelcol-tailbatch")
	})
	t.Run("ocb", func(t *testing.T) {
		writeFile(t, dir, "builder.yaml", fromManual("dist:"))
		output(t, dir, "go install go.opentelemetry.io/collector/cmd/builder@v0.166.0 && gobin/builder --config builder.yaml")
		requireWorks(t, dir+"/my-collector/my-collector")
	})
	t.Run("make dist", func(t *testing.T) {
		output(t, dir, "git clone -q https://"+module+" clone && cd clone && git tag v0.9.8 && make dist && cd dist && sha256sum -c checksums.txt && tar -xf *.tar.gz -C ../..")
		assert.Equal(t, "otelcol-tailbatch version v0.9.8", output(t, dir, "tailbatch_v0.9.8_*/otelcol-tailbatch --version"))
		assert.Contains(t, output(t, dir, "tailbatch_v0.9.8_*/tracelab whatif --config clone/testdata/live/policies.yaml clone/testdata/live/shop.json"), "keeps 2 traces")
		requireWorks(t, filepath.Join(dir, output(t, dir, "echo tailbatch_v0.9.8_*"), "otelcol-tailbatch"))
	})
}

func requireWorks(t *testing.T, program string) {
	want, err := gen.ParseAnswers([]byte(readFile(t, sample("jobs/shop.report.json"))))
	require.NoError(t, err)
	requireReport(t, wait(t, start(t, testbed.ProcessSpec{Path: program, Args: []string{"--config", "preset:files"}, Env: []string{"TRACE_FILES=" + sample("jobs/*.data")}})), want)

	r := newRig(t)
	spec := asGateway(r.spec, "", "BASELINE_PERCENT=0")
	spec.Command = []string{program}
	n := r.add(spec)
	r.send(n, traces(0, 100, "root", 0))
	r.send(n, traces(0, 10, "e!", 0))
	r.requireExported(map[string]int{"root": 10, "e!": 10})
	assert.Contains(t, r.call(n, http.MethodGet, "/", ""), "All is well")
}
