package kubetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// programs stand for the images, by the container's name.
var programs = map[string]string{"collector": moduleRoot + "/bin/otelcol-tailbatch", "nats": moduleRoot + "/bin/nats-server"}

var build = sync.OnceValues(exec.Command("make", "-C", moduleRoot, "build", "bin/nats-server").CombinedOutput)

// kubelet runs pods as processes. A pod's network is a loopback address of its own, and its volumes are folders.
type kubelet struct {
	t       *testing.T
	release release
	// secrets has their keys, by name.
	secrets map[string]map[string]string
	dir     string
	network string
	// addresses has every pod that has been heard of.
	addresses map[string]string
}

func newKubelet(t *testing.T, r release, secrets map[string]map[string]string) *kubelet {
	output, err := build()
	require.NoError(t, err, "%s", output)
	return &kubelet{t, r, secrets, t.TempDir(), fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(250)), map[string]string{}}
}

func (k *kubelet) address(pod string) string {
	if k.addresses[pod] == "" {
		k.addresses[pod] = fmt.Sprint(k.network, len(k.addresses)+1)
	}
	return k.addresses[pod]
}

// hosts pairs the DNS name of each pod of a StatefulSet with its address.
func (k *kubelet) hosts() (pairs []string) {
	for _, set := range all[*appsv1.StatefulSet](k.release) {
		for i := range *set.Spec.Replicas {
			name := fmt.Sprint(set.Name, "-", i)
			pairs = append(pairs, name+"."+set.Spec.ServiceName+".tracing.svc", k.address(name))
		}
	}
	return pairs
}

// folder is where a volume lies. A claim lasts as long as the pod's name, a hostPath as its node, and the rest as the pod.
func (k *kubelet) folder(p *pod, name string) (dir string, files map[string]string) {
	volumes := p.template.Spec.Volumes
	i := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == name })
	switch {
	case i < 0:
		return filepath.Join(k.dir, p.name, name), nil
	case volumes[i].HostPath != nil:
		return filepath.Join(k.dir, p.node, volumes[i].HostPath.Path), nil
	case volumes[i].ConfigMap != nil:
		files = named[*corev1.ConfigMap](k.t, k.release, volumes[i].ConfigMap.Name).Data
	case volumes[i].Secret != nil:
		files = k.secrets[volumes[i].Secret.SecretName]
	}
	dir, err := os.MkdirTemp(k.dir, name)
	require.NoError(k.t, err)
	return dir, files
}

// mount writes a pod's files, and returns what turns the pod's paths and addresses into this machine's.
func (k *kubelet) mount(p *pod) func(string) string {
	pairs := append(k.hosts(), "0.0.0.0", p.address, "127.0.0.1:8890", p.address+":8890")
	contents := map[string]string{}
	for _, mount := range p.container().VolumeMounts {
		dir, files := k.folder(p, mount.Name)
		require.NoError(k.t, os.MkdirAll(dir, 0o755))
		pairs = append(pairs, mount.MountPath, dir)
		for name, text := range files {
			contents[filepath.Join(dir, name)] = text
		}
	}
	local := func(text string) string {
		text = strings.NewReplacer(pairs...).Replace(text)
		require.NotContains(k.t, text, ".svc", "no pod has this name")
		return text
	}
	for path, text := range contents {
		require.NoError(k.t, os.WriteFile(path, []byte(local(text)), 0o600))
	}
	return local
}

var reference = regexp.MustCompile(`\$\$|\$\(\w+\)`)

// environment follows the rules of EnvVar in Kubernetes' API.
func (k *kubelet) environment(p *pod) map[string]string {
	env := map[string]string{}
	for _, e := range p.container().Env {
		switch {
		case e.ValueFrom == nil:
			env[e.Name] = reference.ReplaceAllStringFunc(e.Value, func(text string) string {
				if value, known := env[strings.Trim(text, "$()")]; known {
					return value
				}
				return strings.Replace(text, "$$", "$", 1)
			})
		case e.ValueFrom.FieldRef != nil:
			env[e.Name] = map[string]string{"metadata.name": p.name, "spec.nodeName": p.node}[e.ValueFrom.FieldRef.FieldPath]
			require.NotEmpty(k.t, env[e.Name])
		default:
			ref := e.ValueFrom.SecretKeyRef
			if value, found := k.secrets[ref.Name][ref.Key]; found {
				env[e.Name] = value
			} else {
				require.True(k.t, *ref.Optional, "the Secret %s has no %s", ref.Name, ref.Key)
			}
		}
	}
	return env
}

type pod struct {
	workload
	*testbed.Process
	t                   *testing.T
	name, node, address string
}

func (k *kubelet) start(w workload, name, node string) *pod {
	p := &pod{workload: w, t: k.t, name: name, node: node, address: k.address(name)}
	// A pod's root is read-only, so it has nowhere to write but its volumes.
	local, spec := k.mount(p), testbed.ProcessSpec{Name: name, Path: programs[w.container().Name], Env: []string{"XDG_STATE_HOME=" + os.DevNull}}
	for _, arg := range w.container().Args {
		spec.Args = append(spec.Args, local(arg))
	}
	for variable, value := range k.environment(p) {
		spec.Env = append(spec.Env, variable+"="+local(value))
	}
	var err error
	p.Process, err = testbed.Start(spec)
	require.NoError(k.t, err)
	k.t.Cleanup(func() {
		if exit := p.Kill(); k.t.Failed() {
			k.t.Logf("standard error of %s:\n%s", name, exit.Stderr)
		}
	})
	return p
}

// until turns a hang into a failure.
func until(t *testing.T, what string, holds func() (bool, error)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	require.NoError(t, testbed.Until(ctx, what, holds))
}

// endpoint is the address of one of the container's named ports.
func (p *pod) endpoint(port string) string {
	ports := p.container().Ports
	i := slices.IndexFunc(ports, func(c corev1.ContainerPort) bool { return c.Name == port })
	require.GreaterOrEqual(p.t, i, 0, "there is no port %s", port)
	return fmt.Sprint(p.address, ":", ports[i].ContainerPort)
}

func (p *pod) exited() bool {
	select {
	case <-p.Done():
		return true
	default:
		return false
	}
}

// awaitReady waits for each of its probes to pass.
func (p *pod) awaitReady() *pod {
	for _, probe := range []*corev1.Probe{p.container().StartupProbe, p.container().ReadinessProbe, p.container().LivenessProbe} {
		if probe == nil {
			continue
		}
		until(p.t, p.name+" to pass "+probe.HTTPGet.Path, func() (bool, error) {
			require.False(p.t, p.exited(), "%s has exited", p.name)
			response, err := http.Get("http://" + p.endpoint(probe.HTTPGet.Port.StrVal) + probe.HTTPGet.Path)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK, nil
		})
	}
	return p
}

func (p *pod) stop() {
	require.NoError(p.t, p.Signal(syscall.SIGTERM))
	until(p.t, p.name+" to stop", func() (bool, error) { return p.exited(), nil })
	require.NoError(p.t, p.Wait().Failure())
}

func (p *pod) metric(name string) float64 {
	response, err := http.Get("http://" + p.endpoint("metrics") + "/metrics")
	require.NoError(p.t, err)
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	require.NoError(p.t, err)
	sum, err := testbed.Metrics(families).Sum(name)
	require.NoError(p.t, err)
	return sum
}
