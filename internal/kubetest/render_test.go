// Package kubetest renders the Helm chart, runs its pods as processes, and gives it to a real API server. It also runs the image.
package kubetest

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	monitoringv1 "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	"github.com/stretchr/testify/require"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/engine"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"
)

const (
	moduleRoot = "../.."
	chartPath  = "/deploy/helm/tailbatch"
	namespace  = "tracing"
	// least is the values that have no default.
	least = "{image: {repository: example.test/tailbatch}, backend: {url: 'http://127.0.0.1:1'}, nats: {authSecret: nats}}"
	// everything turns on what every kind of workload can have.
	everything = `
image: {tag: "1.10", pullSecrets: [pull]}
backend: {headersSecret: backend}
intake: {tlsSecret: tls, tokenSecret: intake}
tenants: {enabled: true}
spanMetrics: {enabled: true}
status: {passwordSecret: status}
recall: {enabled: true}
volumes: {storageClassName: fast}
monitoring: {serviceMonitor: true, alerts: true, labels: {release: prometheus}}
serviceAccountName: sampler
podAnnotations: {team: "yes"}
podLabels: {team: "1"}
priorityClassName: high
nodeSelector: {pool: "1"}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
extraEnv: [{name: GOGC, value: "80"}]
extraVolumes: [{name: more, emptyDir: {}}]
extraVolumeMounts: [{name: more, mountPath: /more}]`
)

type object interface {
	runtime.Object
	metav1.Object
}

// release is what helm install would send to a cluster.
type release []object

// tryRender installs this chart.
func tryRender(t *testing.T, name string, values ...string) (release, error) {
	return helm{chart: moduleRoot + chartPath, name: name}.render(t, values...)
}

// helm is one run of that tool.
type helm struct {
	chart, name string
	isUpgrade   bool
	// cluster answers the chart's lookups. If it is nil, nothing is found, as with helm template.
	cluster release
}

// GetClientFor implements engine.ClientProvider.
func (r release) GetClientFor(apiVersion, kind string) (dynamic.NamespaceableResourceInterface, bool, error) {
	var objects []runtime.Object
	for _, o := range r {
		if kindOf(o) == kind {
			o.SetNamespace(namespace)
			objects = append(objects, o)
		}
	}
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(apiVersion, kind))
	return fake.NewSimpleDynamicClient(scheme.Scheme, objects...).Resource(resource), true, nil
}

// render lays each of values over the least ones. It refuses an object with a field that its type lacks, or has twice.
func (h helm) render(t *testing.T, values ...string) (release, error) {
	chart, err := loader.Load(h.chart)
	require.NoError(t, err)
	merged := map[string]any{}
	for _, text := range append([]string{least}, values...) {
		layer, err := loader.LoadValues(strings.NewReader("---\n" + text))
		require.NoError(t, err)
		merged = loader.MergeMaps(merged, layer)
	}
	top, err := util.ToRenderValues(chart, merged, common.ReleaseOptions{Name: h.name, Namespace: namespace, IsInstall: !h.isUpgrade, IsUpgrade: h.isUpgrade}, common.DefaultCapabilities)
	if err != nil {
		return nil, err
	}
	var files map[string]string
	if h.cluster == nil {
		files, err = engine.Engine{Strict: true}.RenderWithContext(t.Context(), chart, top)
	} else {
		files, err = engine.RenderWithClientProvider(chart, top, h.cluster)
	}
	if err != nil {
		return nil, err
	}

	types := runtime.NewScheme()
	require.NoError(t, errors.Join(scheme.AddToScheme(types), monitoringv1.AddToScheme(types)))
	decoder := serializer.NewCodecFactory(types, serializer.EnableStrict).UniversalDeserializer()
	var objects release
	for _, file := range slices.Sorted(maps.Keys(files)) {
		for documents := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(files[file]))); path.Ext(file) == ".yaml"; {
			document, err := documents.Read()
			if errors.Is(err, io.EOF) {
				break
			}
			require.NoError(t, err)
			if strings.TrimSpace(string(document)) != "" {
				decoded, _, err := decoder.Decode(document, nil, nil)
				require.NoError(t, err, "%s:\n%s", file, document)
				objects = append(objects, decoded.(object))
			}
		}
	}
	return objects, nil
}

func render(t *testing.T, values ...string) release {
	r, err := tryRender(t, "tailbatch", values...)
	require.NoError(t, err)
	return r
}

func all[T object](r release) (found []T) {
	for _, o := range r {
		if typed, ok := o.(T); ok {
			found = append(found, typed)
		}
	}
	return found
}

func named[T object](t *testing.T, r release, name string) T {
	objects := all[T](r)
	i := slices.IndexFunc(objects, func(o T) bool { return o.GetName() == name })
	require.GreaterOrEqual(t, i, 0, "there is no %T named %s", *new(T), name)
	return objects[i]
}

// workload is what the three kinds have in common.
type workload struct {
	object
	selector *metav1.LabelSelector
	template corev1.PodTemplateSpec
	claims   []corev1.PersistentVolumeClaim
}

func (w workload) container() *corev1.Container { return &w.template.Spec.Containers[0] }

// workloads lists the gateway, and then NATS if there is one.
func (r release) workloads() (found []workload) {
	for _, o := range r {
		switch o := o.(type) {
		case *appsv1.Deployment:
			found = append(found, workload{o, o.Spec.Selector, o.Spec.Template, nil})
		case *appsv1.DaemonSet:
			found = append(found, workload{o, o.Spec.Selector, o.Spec.Template, nil})
		case *appsv1.StatefulSet:
			found = append(found, workload{o, o.Spec.Selector, o.Spec.Template, o.Spec.VolumeClaimTemplates})
		}
	}
	return found
}
