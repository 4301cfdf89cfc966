package kubetest

import (
	"crypto/md5"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// contain does as a container runtime would with --read-only: it takes the root, the user, and then the command.
const contain = `root=$1 user=$2; shift 2
for dir in proc sys dev; do mkdir -p "$root/$dir"; done
mount --bind "$root" "$root"
mount --bind "$root/var/lib/tailbatch" "$root/var/lib/tailbatch"
for dir in proc sys dev; do mount --rbind "/$dir" "$root/$dir"; done
mount -o remount,bind,ro "$root"
exec chroot --userspec="$user" "$root" "$@"`

func TestImageRunsFromItsFilesAlone(t *testing.T) {
	archive := os.Getenv("TAILBATCH_IMAGE")
	if archive == "" || exec.Command("unshare", "--mount", "true").Run() != nil {
		t.Skip("it needs make test-kubernetes, and the right to mount")
	}
	image, err := tarball.ImageFromPath(archive, nil)
	require.NoError(t, err)
	file, err := image.ConfigFile()
	require.NoError(t, err)
	config, root := file.Config, t.TempDir()
	require.NoError(t, os.Chmod(root, 0o755))
	unpack := exec.Command("tar", "-xp", "--numeric-owner", "-C", root)
	unpack.Stdin = mutate.Extract(image)
	require.NoError(t, unpack.Run())
	assert.FileExists(t, root+"/etc/ssl/certs/ca-certificates.crt")
	assert.Contains(t, config.Env, "OTLP_HTTP_ENDPOINT=0.0.0.0:4318")
	dockerfile, err := os.ReadFile(moduleRoot + "/deploy/Dockerfile")
	require.NoError(t, err)
	for _, same := range slices.Concat(config.Env, config.Cmd, []string{"USER " + config.User}) {
		assert.Contains(t, string(dockerfile), same)
	}
	run := func(args []string, env ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "unshare", slices.Concat([]string{"--mount", "sh", "-ec", contain, "sh", root, config.User}, config.Entrypoint, args)...)
		cmd.Env, cmd.Stderr = slices.Concat([]string{"PATH=" + os.Getenv("PATH")}, config.Env, env), t.Output()
		return cmd
	}

	const line = "1d37a8b17db8568b|1589285985482007|3d1e7e1147c1895d|1d37a8b17db8568b|1259|shop|pay|192.168.1.1|error=1\n"
	require.NoError(t, os.WriteFile(root+"/var/lib/tailbatch/trace.data", []byte(line), 0o644))
	report, err := run([]string{"--config", "preset:files"}, "TRACE_FILES=/var/lib/tailbatch/trace.data").Output()
	require.NoError(t, err)
	assert.Contains(t, strings.ToLower(string(report)), fmt.Sprintf("%x", md5.Sum([]byte(line))))

	var exports atomic.Int64
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { exports.Add(1) }))
	defer backend.Close()
	ports, err := testbed.FreePorts(5)
	require.NoError(t, err)
	at := func(i int) string { return testbed.Loopback(ports[i]) }
	gateway := run(config.Cmd, "BACKEND_URL="+backend.URL, "OTLP_HTTP_ENDPOINT="+at(0), "OTLP_GRPC_ENDPOINT="+at(1), "HEALTH_ENDPOINT="+at(2), "STATUS_ENDPOINT="+at(3), fmt.Sprint("METRICS_PORT=", ports[4]))
	require.NoError(t, gateway.Start())
	until(t, "the gateway to start", func() (bool, error) {
		_, err := testbed.Call(t.Context(), http.MethodGet, "http://"+at(2), "")
		return err == nil, nil
	})
	require.Equal(t, http.StatusOK, post(t, "http://"+at(0)+"/v1/traces", `{"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "4bf92f3577b34da6a3ce929d0e0e4736", "status": {"code": 2}}]}]}]}`))
	until(t, "the error to be exported", func() (bool, error) { return exports.Load() == 1, nil })
	require.NoError(t, gateway.Process.Signal(os.Interrupt))
	require.NoError(t, gateway.Wait())
	journals, err := filepath.Glob(root + "/var/lib/tailbatch/journal-*/identity")
	require.NoError(t, err)
	assert.Len(t, journals, 1)
}
