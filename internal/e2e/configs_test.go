//go:build unix

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/tailbatch/tailbatch/internal/lab/proc"
)

var (
	yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	// envWithoutDefault finds what a reader is expected to set.
	envWithoutDefault = regexp.MustCompile(`\$\{env:(\w+)\}`)
)

// requireValid runs the collector's own validate command.
func requireValid(t *testing.T, env []string, args ...string) {
	t.Helper()
	exit := wait(t, start(t, proc.Spec{Args: append([]string{"validate"}, args...), Env: env}))
	require.Zero(t, exit.Code, exit.Stderr)
}

// An example is a fragment, so it is laid over a whole config.
func TestEveryConfigInTheDocsIsValid(t *testing.T) { requireValidDocs(t, moduleRoot) }

func requireValidDocs(t *testing.T, root string) {
	const base = `
extensions: {coordinator: }
receivers: {otlp: {protocols: {grpc: }}}
processors: {tailbatch: }
exporters: {otlp_http: {endpoint: "http://127.0.0.1:1"}}
service:
  extensions: [coordinator]
  pipelines: {traces: {receivers: [otlp], processors: [tailbatch], exporters: [otlp_http]}}
`
	examples := 0
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".md" || entry.IsDir() {
			return err
		}
		for i, block := range yamlBlock.FindAllStringSubmatch(readFile(t, filepath.Join(root, path)), -1) {
			examples++
			t.Run(fmt.Sprintf("%s/%d", path, i+1), func(t *testing.T) {
				dir := t.TempDir()
				var env []string
				for _, name := range envWithoutDefault.FindAllStringSubmatch(block[1], -1) {
					env = append(env, name[1]+"=example")
				}
				// file_storage insists that its folder exists.
				example := regexp.MustCompile(`/var/lib/[\w/-]+`).ReplaceAllString(block[1], dir)
				requireValid(t, env, "--config", writeFile(t, dir, "base.yaml", base), "--config", writeFile(t, dir, "example.yaml", example))
			})
		}
		return nil
	}))
	require.NotZero(t, examples)
}

func TestLivePresetsAreValid(t *testing.T) {
	for _, name := range []string{"live-single", "live-fleet"} {
		requireValid(t, []string{"BACKEND_URL=http://127.0.0.1:1"}, "--config", "preset:"+name)
		requireValid(t, []string{"BACKEND_URL=http://127.0.0.1:1"}, "--config", "preset:"+name, "--config", "preset:raw")
	}
}

func TestComposeRunsAValidConfig(t *testing.T) {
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
	requireValidDeployment(t, dir, node.Command, append(env, "BACKEND_URL=http://127.0.0.1:1", "NATS_TOKEN=secret"))
}

func TestKubernetesRunsValidConfigs(t *testing.T) {
	dir := filepath.Join(moduleRoot, "deploy/kubernetes")
	args, env := container(t, filepath.Join(dir, "collector-daemonset.yaml"))
	requireValidDeployment(t, dir, args, env)

	_, env = container(t, filepath.Join(dir, "nats.yaml"))
	for _, setting := range env {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, strings.ReplaceAll(value, "$(ROUTE_SECRET)", fromCluster))
	}
	options, err := server.ProcessConfigFile(filepath.Join(dir, "nats.conf"))
	require.NoError(t, err)
	require.True(t, options.JetStream)
	require.Equal(t, fromCluster, options.Authorization)
	require.Len(t, options.Routes, 3)
	password, _ := options.Routes[2].User.Password()
	require.Equal(t, options.Cluster.Password, password)
}

// requireValidDeployment stands dir in for the mounted config folder.
func requireValidDeployment(t *testing.T, dir string, args, env []string) {
	t.Helper()
	require.Contains(t, args, "/etc/tailbatch/collector.yaml")
	for i := range args {
		args[i] = strings.Replace(args[i], "/etc/tailbatch", dir, 1)
	}
	requireValid(t, append(env, "STORAGE_DIR="+t.TempDir()), args...)
}

// fromCluster stands for a value that Kubernetes fills in.
const fromCluster = "from-cluster"

// container returns the arguments and environment of the one pod template in a manifest.
func container(t *testing.T, path string) (args, env []string) {
	t.Helper()
	for documents := yaml.NewDecoder(strings.NewReader(readFile(t, path))); ; {
		var object struct {
			Spec struct {
				Template struct {
					Spec struct {
						Containers []struct {
							Args []string
							Env  []struct{ Name, Value string }
						}
					}
				}
			}
		}
		err := documents.Decode(&object)
		if errors.Is(err, io.EOF) {
			require.NotEmpty(t, args)
			return args, env
		}
		require.NoError(t, err)
		for _, c := range object.Spec.Template.Spec.Containers {
			args = c.Args
			for _, e := range c.Env {
				env = append(env, e.Name+"="+cmp.Or(e.Value, fromCluster))
			}
		}
	}
}
