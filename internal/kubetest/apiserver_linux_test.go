package kubetest

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// controlPlane is a real etcd, API server and controller manager, on loopback. It has no kubelet, so pods are admitted and never run.
type controlPlane struct {
	t             *testing.T
	programs, dir string
}

func (c *controlPlane) file(name, text string) string {
	path := filepath.Join(c.dir, name)
	require.NoError(c.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (c *controlPlane) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.t.Context(), filepath.Join(c.programs, program), args...)
	cmd.Env = []string{"HOME=" + c.dir, "KUBECONFIG=" + filepath.Join(c.dir, "kubeconfig")}
	return cmd
}

func (c *controlPlane) serve(program string, args ...string) {
	cmd := c.command(program, args...)
	require.NoError(c.t, cmd.Start())
	c.t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
}

func (c *controlPlane) run(program string, args ...string) string {
	output, err := c.command(program, args...).CombinedOutput()
	require.NoError(c.t, err, "%s %v: %s", program, args, output)
	return string(output)
}

func startControlPlane(t *testing.T) *controlPlane {
	c := &controlPlane{t, os.Getenv("TAILBATCH_KUBERNETES"), t.TempDir()}
	if c.programs == "" {
		t.Skip("it needs make test-kubernetes, and micromamba")
	}
	ports, err := testbed.FreePorts(3)
	require.NoError(t, err)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	keyFile := c.file("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	etcd, token := "http://"+testbed.Loopback(ports[0]), rand.Text()
	kubeconfig := c.file("kubeconfig", fmt.Sprintf(`{current-context: test, contexts: [{name: test, context: {cluster: test, user: test}}], users: [{name: test, user: {token: %s}}],
  clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]}`, token, testbed.Loopback(ports[2]), filepath.Join(c.dir, "apiserver.crt")))
	c.serve("etcd", "--data-dir="+filepath.Join(c.dir, "etcd"), "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--listen-peer-urls=http://"+testbed.Loopback(ports[1]), "--unsafe-no-fsync")
	c.serve("kube-apiserver", "--etcd-servers="+etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", fmt.Sprint("--secure-port=", ports[2]),
		"--cert-dir="+c.dir, "--token-auth-file="+c.file("tokens", token+",admin,1,system:masters\n"), "--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile, "--service-account-issuer=https://issuer.test")
	until(t, "the API server to be ready", func() (bool, error) { return c.command("kubectl", "get", "--raw=/readyz").Run() == nil, nil })
	c.serve("kube-controller-manager", "--kubeconfig="+kubeconfig, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=200",
		"--controllers=statefulset,deployment,replicaset,daemonset,serviceaccount")
	return c
}

// followManual runs the manual's own commands.
func (c *controlPlane) followManual() {
	page, err := os.ReadFile(moduleRoot + "/docs/kubernetes.md")
	require.NoError(c.t, err)
	bash := exec.CommandContext(c.t.Context(), "bash", "-ec", string(regexp.MustCompile("(?s)```sh\n(kubectl .*?)```").FindSubmatch(page)[1]))
	bash.Dir, bash.Env = moduleRoot, c.command("kubectl").Env
	bash.Env = append(bash.Env, "PATH="+c.programs+":"+os.Getenv("PATH"))
	output, err := bash.CombinedOutput()
	require.NoError(c.t, err, "%s", output)
	until(c.t, "the manual's six pods", func() (bool, error) {
		return strings.Count(c.run("kubectl", "get", "pods", "--output=name"), "\n") == 6, nil
	})
}

func TestARealAPIServerTakesTheChart(t *testing.T) {
	c := startControlPlane(t)
	c.run("kubectl", "create", "--filename="+c.file("node.yaml", "{apiVersion: v1, kind: Node, metadata: {name: one}}"))
	const secured = "{intake: {tlsSecret: tls, tokenSecret: intake}, tenants: {enabled: true}, spanMetrics: {enabled: true}, status: {passwordSecret: status}, recall: {enabled: true}}"
	for name, set := range map[string]struct {
		values, kind string
		pods         int
	}{
		"defaults":   {"{}", "StatefulSet", 6},
		"secured":    {secured, "StatefulSet", 6},
		"deployment": {"{kind: Deployment, autoscaling: {enabled: true}, nats: {replicas: 1}}", "Deployment", 2},
		// The level "restricted" allows no host path.
		"daemonset": {"{kind: DaemonSet, storage: {enabled: false}, tolerations: [{operator: Exists}], nats: {urls: ['nats://nats:4222']}}", "DaemonSet", 1},
	} {
		c.run("kubectl", "create", "--filename="+c.file("namespace.yaml", fmt.Sprintf(
			"{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted}}}", name)))
		in := "--namespace=" + name
		get := func(args ...string) string { return c.run("kubectl", append([]string{in, "get"}, args...)...) }
		release := []string{"tailbatch", moduleRoot + chartPath, in, "--values=" + c.file("least.yaml", "---\n"+least), "--values=" + c.file("values.yaml", "---\n"+set.values)}
		assert.NotContains(t, c.run("helm", append([]string{"install"}, release...)...), "PodSecurity", name)
		until(t, "the pods of "+name+" to be admitted", func() (bool, error) { return strings.Count(get("pods", "--output=name"), "\n") == set.pods, nil })

		assert.NotContains(t, c.run("helm", append([]string{"upgrade", "--set=sampling.slowMs=250"}, release...)...), "PodSecurity", name)
		assert.Equal(t, "250", get(set.kind, "tailbatch", `--output=jsonpath={.spec.template.spec.containers[0].env[?(@.name=="SLOW_MS")].value}`), name)

		c.run("helm", "uninstall", "tailbatch", in)
		assert.Empty(t, get("statefulsets,deployments,daemonsets,services,configmaps,poddisruptionbudgets,horizontalpodautoscalers", "--output=name"), name)
	}
	c.followManual()
	// The namespaces do enforce that level.
	refusal, err := c.command("kubectl", "--namespace=defaults", "run", "plain", "--image=example.test/plain").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(refusal), "violates PodSecurity")
}
