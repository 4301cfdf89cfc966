//go:build unix

package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

var (
	yamlBlock    = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	loadBalancer = regexp.MustCompile(`load_balancing(?:(:).*)?`)
	// envWithoutDefault finds what a reader is expected to set.
	envWithoutDefault = regexp.MustCompile(`\$\{env:(\w+)\}`)
)

// requireValid runs the collector's own validate command.
func requireValid(t *testing.T, env []string, args ...string) {
	t.Helper()
	exit := wait(t, start(t, testbed.ProcessSpec{Args: append([]string{"validate"}, args...), Env: env}))
	require.Zero(t, exit.Code, exit.Stderr)
}

// An example is a fragment, so it is laid over a whole config. TestEachPagesCommandsAndConfigsWork runs those that go over a preset.
func TestEveryConfigInTheDocsIsValid(t *testing.T) {
	computes(t)
	requireValidDocs(t, moduleRoot)
}

func requireValidDocs(t *testing.T, root string) {
	const base = `
extensions: {coordinator: }
receivers: {otlp: {protocols: {grpc: }}}
processors: {tailbatch: }
exporters: {otlp_http: {endpoint: "http://127.0.0.1:1", sending_queue: {wait_for_result: true, block_on_overflow: true}}}
service:
  extensions: [coordinator]
  pipelines: {traces: {receivers: [otlp], processors: [tailbatch], exporters: [otlp_http]}}
`
	examples := 0
	for _, path := range filesIn(t, root, ".md") {
		for i, block := range yamlBlock.FindAllStringSubmatch(readFile(t, filepath.Join(root, path)), -1) {
			if strings.HasPrefix(block[1], "# Over preset:") {
				continue
			}
			examples++
			t.Run(fmt.Sprintf("%s/%d", path, i+1), func(t *testing.T) {
				dir := t.TempDir()
				if strings.HasPrefix(block[1], "dist:") {
					config := writeFile(t, dir, "builder.yaml", strings.Replace(block[1], "output_path: ", "output_path: "+dir+"/", 1))
					require.NoError(t, run(moduleRoot, "go", "tool", "-modfile=internal/tools/go.mod", "builder", "--config", config, "--skip-get-modules", "--skip-compilation"))
					return
				}
				var env []string
				for _, name := range envWithoutDefault.FindAllStringSubmatch(block[1], -1) {
					env = append(env, name[1]+"=example")
				}
				// file_storage insists that its folder exists.
				example := regexp.MustCompile(`/var/lib/[\w/-]+`).ReplaceAllString(block[1], dir)
				// A config from before a migration loads once its sampler is renamed. This distribution has no load balancer.
				example = loadBalancer.ReplaceAllString(strings.ReplaceAll(example, "tail_sampling", "tailbatch"), "nop$1")
				// The converter refuses an otlp_http that is left over beside otlp_raw.
				under := base
				if strings.Contains(example, "exporters: [otlp_raw]") {
					under = strings.ReplaceAll(base, "otlp_http", "otlp_http/base")
				}
				requireValid(t, env, "--config", writeFile(t, dir, "base.yaml", under), "--config", writeFile(t, dir, "example.yaml", example))
			})
		}
	}
	require.NotZero(t, examples)
}

func TestLivePresetsAreValid(t *testing.T) {
	waits(t)
	for _, name := range []string{"live-single", "live-fleet"} {
		requireValid(t, []string{"BACKEND_URL=http://127.0.0.1:1"}, "--config", "preset:"+name)
		requireValid(t, []string{"BACKEND_URL=http://127.0.0.1:1"}, "--config", "preset:"+name, "--config", "preset:raw")
	}
}

func TestComposeRunsAValidConfig(t *testing.T) {
	waits(t)
	dir := filepath.Join(moduleRoot, "deploy/compose")
	var compose struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, filepath.Join(dir, "compose.yaml"))), &compose))
	node := compose.Services["a"]
	var env []string
	for name, value := range node.Environment {
		env = append(env, name+"="+value)
	}
	require.Contains(t, node.Environment, "STORAGE_DIR")
	requireValid(t, append(env, "BACKEND_URL=http://127.0.0.1:1", "NATS_TOKEN=secret", "STORAGE_DIR="+t.TempDir()), node.Command...)
}
