package kubetest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// servePods stands for the API server. It lists pods, and its watches report no change.
func servePods(t *testing.T, pods ...corev1.Pod) (kubeconfig string) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch query := r.URL.Query(); {
		case r.URL.Path != "/api/v1/pods", query.Has("sendInitialEvents"):
			http.NotFound(w, r)
		case query.Has("watch"):
			<-r.Context().Done()
		default:
			assert.NoError(t, json.NewEncoder(w).Encode(corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: pods}))
		}
	}))
	t.Cleanup(api.Close)
	kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", api.URL), 0o600))
	return kubeconfig
}

func TestKubernetesDistributionSamplesByNamespace(t *testing.T) {
	output, err := exec.Command("make", "-C", moduleRoot, "ocb-kubernetes").CombinedOutput()
	require.NoError(t, err, "%s", output)
	kubeconfig := servePods(t,
		corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pay-0", Namespace: "bank", UID: "1"}, Status: corev1.PodStatus{PodIP: "192.0.2.1"}},
		corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web-0", Namespace: "shop", UID: "2"}, Status: corev1.PodStatus{PodIP: "192.0.2.2"}})
	kept := make(chan ptrace.Traces, 10)
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if td, err := replay.Decode(r); assert.NoError(t, err) {
			kept <- td
		}
	}))
	t.Cleanup(backend.Close)
	f, err := testbed.NewFleet()
	require.NoError(t, err)
	t.Cleanup(f.Close)
	n, err := f.Add(t.Context(), testbed.NodeSpec{
		Command: []string{moduleRoot + "/bin/ocb-kubernetes/otelcol-tailbatch"}, Base: "preset:gateway",
		Env: []string{"KUBECONFIG=" + kubeconfig, "BACKEND_URL=" + backend.URL, "DECISION_WAIT=100ms"},
		Config: []string{
			"processors::k8sattributes: {auth_type: kubeConfig, wait_for_metadata: true, extract: {metadata: [k8s.namespace.name, k8s.pod.name]}}",
			"processors::tailbatch::policies: [{name: bank, type: string_attribute, string_attribute: {key: k8s.namespace.name, values: [bank]}}]",
			"service::pipelines::traces::processors: [k8sattributes, tailbatch]",
		},
	})
	require.NoError(t, err)

	for i := 1; i <= 2; i++ {
		response, err := http.Post(n.URL+"/v1/traces", "application/json", strings.NewReader(fmt.Sprintf(
			`{"resourceSpans": [{"resource": {"attributes": [{"key": "k8s.pod.ip", "value": {"stringValue": "192.0.2.%d"}}]},
			"scopeSpans": [{"spans": [{"traceId": "%032[1]x", "spanId": "%016[1]x"}]}]}]}`, i)))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusOK, response.StatusCode)
	}
	require.NoError(t, n.Stop(t.Context()))
	require.Len(t, kept, 1, n.Stderr())
	td := <-kept
	require.Equal(t, 1, td.SpanCount())
	name, _ := td.ResourceSpans().At(0).Resource().Attributes().Get("k8s.pod.name")
	assert.Equal(t, "pay-0", name.Str())
}
