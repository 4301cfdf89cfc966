package kubetest

import (
	"os"
	"slices"
	"strings"
	"testing"

	monitoringv1 "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func kindOf(o object) string { return o.GetObjectKind().GroupVersionKind().Kind }

func TestObjectsReferToEachOther(t *testing.T) {
	const nats = " ConfigMap Service StatefulSet PodDisruptionBudget"
	for name, c := range map[string]struct {
		values []string
		kinds  string
	}{
		"defaults":       {nil, "ConfigMap StatefulSet PodDisruptionBudget Service Service" + nats},
		"one NATS":       {[]string{"{nats: {replicas: 1}, disruptionBudget: {enabled: false}}"}, "ConfigMap StatefulSet Service Service ConfigMap Service StatefulSet"},
		"the user's":     {[]string{"{kind: StatefulSet, nats: {urls: ['tls://n:4222'], authSecret: ''}}"}, "ConfigMap StatefulSet PodDisruptionBudget Service Service"},
		"bare DaemonSet": {[]string{"kind: DaemonSet"}, "ConfigMap DaemonSet Service Service" + nats},
		"Deployment": {
			[]string{everything, "{kind: Deployment, autoscaling: {enabled: true}, disruptionBudget: {maxUnavailable: 20%}}"},
			"ConfigMap Deployment PodDisruptionBudget HorizontalPodAutoscaler Service Service ServiceMonitor PrometheusRule" + nats,
		},
		"StatefulSet": {
			[]string{everything, "{kind: StatefulSet, storage: {enabled: true, sizeMiB: 2000000}}"},
			"ConfigMap StatefulSet PodDisruptionBudget Service Service ServiceMonitor PrometheusRule" + nats,
		},
		"DaemonSet": {[]string{everything, "{kind: DaemonSet, storage: {enabled: true}}"}, "ConfigMap DaemonSet Service Service ServiceMonitor PrometheusRule" + nats},
	} {
		t.Run(name, func(t *testing.T) {
			r := render(t, c.values...)
			var kinds []string
			for _, o := range r {
				kinds = append(kinds, kindOf(o))
			}
			assert.ElementsMatch(t, strings.Fields(c.kinds), kinds)
			for _, w := range r.workloads() {
				checkWorkload(t, r, w)
			}
			checkSelectors(t, r)
		})
	}
}

func hasPort(w workload, name string, number int32) bool {
	return slices.ContainsFunc(w.container().Ports, func(p corev1.ContainerPort) bool {
		return p.Name == name && (number == 0 || p.ContainerPort == number)
	})
}

func checkWorkload(t *testing.T, r release, w workload) {
	assert.Subset(t, w.template.Labels, w.selector.MatchLabels)
	var volumes, mounts []string
	for _, volume := range w.template.Spec.Volumes {
		volumes = append(volumes, volume.Name)
		if volume.ConfigMap != nil {
			named[*corev1.ConfigMap](t, r, volume.ConfigMap.Name)
		}
	}
	for _, claim := range w.claims {
		volumes = append(volumes, claim.Name)
	}
	for _, mount := range w.container().VolumeMounts {
		mounts = append(mounts, mount.Name)
	}
	assert.ElementsMatch(t, volumes, mounts)
	for _, probe := range []*corev1.Probe{w.container().ReadinessProbe, w.container().LivenessProbe} {
		assert.True(t, hasPort(w, probe.HTTPGet.Port.StrVal, 0))
	}
	if set, ok := w.object.(*appsv1.StatefulSet); ok {
		assert.Equal(t, corev1.ClusterIPNone, named[*corev1.Service](t, r, set.Spec.ServiceName).Spec.ClusterIP)
	}
}

func checkSelectors(t *testing.T, r release) {
	selected := func(selector map[string]string) workload {
		matching := slices.DeleteFunc(r.workloads(), func(w workload) bool { return !labels.SelectorFromSet(selector).Matches(labels.Set(w.template.Labels)) })
		require.Len(t, matching, 1, selector)
		return matching[0]
	}
	for _, service := range all[*corev1.Service](r) {
		for _, port := range service.Spec.Ports {
			assert.True(t, hasPort(selected(service.Spec.Selector), port.TargetPort.StrVal, port.Port), port.Name)
		}
	}
	for _, budget := range all[*policyv1.PodDisruptionBudget](r) {
		assert.Equal(t, budget.Name, selected(budget.Spec.Selector.MatchLabels).GetName())
	}
	for _, scaler := range all[*autoscalingv2.HorizontalPodAutoscaler](r) {
		assert.Nil(t, named[*appsv1.Deployment](t, r, scaler.Spec.ScaleTargetRef.Name).Spec.Replicas, "an upgrade would undo the scaling")
	}
	for _, monitor := range all[*monitoringv1.ServiceMonitor](r) {
		services := slices.DeleteFunc(all[*corev1.Service](r), func(s *corev1.Service) bool {
			return !labels.SelectorFromSet(monitor.Spec.Selector.MatchLabels).Matches(labels.Set(s.Labels))
		})
		require.Len(t, services, 1, "each pod is to be scraped once")
		require.Len(t, monitor.Spec.Endpoints, 2)
		for _, endpoint := range monitor.Spec.Endpoints {
			assert.True(t, slices.ContainsFunc(services[0].Spec.Ports, func(p corev1.ServicePort) bool { return p.Name == endpoint.Port }), endpoint.Port)
		}
	}
}

func TestAnyReleaseNameGivesValidNames(t *testing.T) {
	seen := map[string]bool{}
	for _, name := range []string{"1", "true", "a.b", "1-tailbatch", "my-tailbatch", strings.Repeat("x", 52) + "a", strings.Repeat("x", 52) + "b"} {
		r, err := tryRender(t, name, everything)
		require.NoError(t, err)
		for _, o := range r {
			assert.Empty(t, validation.IsDNS1035Label(o.GetName()), o.GetName())
			assert.LessOrEqual(t, len(o.GetName()), 52)
			assert.False(t, seen[kindOf(o)+o.GetName()], "%s is taken", o.GetName())
			seen[kindOf(o)+o.GetName()] = true
		}
	}
}

func TestGracePeriodAndMemoryFollowTheSettings(t *testing.T) {
	for values, want := range map[string]struct {
		grace         int64
		limit, golang string
	}{
		"{}": {54, "1Gi", "583MiB"},
		"{memoryMiB: 256, sampling: {decisionWaitSeconds: 120}}":                               {144, "256Mi", "122MiB"},
		"{memoryMiB: 1048576, recall: {enabled: true}}":                                        {54, "1Ti", "629114MiB"},
		"{recall: {enabled: true}, config: {processors: {tailbatch: {summaries: nominated}}}}": {50, "1Gi", "583MiB"},
	} {
		gateway := render(t, values).workloads()[0]
		assert.Equal(t, want.grace, *gateway.template.Spec.TerminationGracePeriodSeconds, values)
		assert.Equal(t, want.limit, gateway.container().Resources.Limits.Memory().String(), values)
		assert.Contains(t, gateway.container().Env, corev1.EnvVar{Name: "GOMEMLIMIT", Value: want.golang}, values)
	}
}

func TestRequestSizeAndReplicasReachTheGateway(t *testing.T) {
	for values, want := range map[string]struct {
		requestMiB, replicas string
		servers              int32
	}{
		"{}": {"20", "0", 3},
		"{intake: {maxRequestMiB: 48}, nats: {replicas: 5}}": {"48", "5", 5},
	} {
		workloads := render(t, values).workloads()
		assert.Subset(t, workloads[0].container().Env, []corev1.EnvVar{{Name: "MAX_REQUEST_MIB", Value: want.requestMiB}, {Name: "NATS_REPLICAS", Value: want.replicas}}, values)
		assert.Equal(t, want.servers, *workloads[1].object.(*appsv1.StatefulSet).Spec.Replicas, values)
	}
}

func TestPlacementPortsAndVariablesOfOnesOwn(t *testing.T) {
	r := render(t, everything, "{extraPorts: {zipkin: 9411}, extraEnv: [{name: GOMEMLIMIT, value: 1GiB}]}")
	for _, w := range r.workloads() {
		assert.Equal(t, map[string]string{"pool": "1"}, w.template.Spec.NodeSelector)
		assert.Equal(t, "high", w.template.Spec.PriorityClassName)
	}
	gateway := r.workloads()[0]
	assert.Equal(t, "1", gateway.template.Labels["team"])
	assert.True(t, hasPort(gateway, "zipkin", 9411))
	assert.True(t, slices.ContainsFunc(named[*corev1.Service](t, r, "tailbatch").Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == 9411 }))
	assert.Equal(t, []corev1.EnvVar{{Name: "GOMEMLIMIT", Value: "1GiB"}}, slices.DeleteFunc(gateway.container().Env, func(v corev1.EnvVar) bool { return v.Name != "GOMEMLIMIT" }))
}

func TestAChangedConfigRollsOnlyItsOwnPods(t *testing.T) {
	before, after := render(t).workloads(), render(t, "config: {processors: {tailbatch: {on_full: release_oldest}}}").workloads()
	assert.NotEqual(t, before[0].template, after[0].template)
	assert.Equal(t, before[1].template, after[1].template)
}

func TestTheRuleHasTheAlerts(t *testing.T) {
	text, err := os.ReadFile(moduleRoot + "/deploy/monitoring/alerts.yaml")
	require.NoError(t, err)
	var want monitoringv1.PrometheusRuleSpec
	require.NoError(t, yaml.UnmarshalStrict(text, &want))
	require.NotEmpty(t, want.Groups)
	rule := named[*monitoringv1.PrometheusRule](t, render(t, everything), "tailbatch")
	assert.Equal(t, want, rule.Spec)
	assert.Equal(t, "prometheus", rule.Labels["release"])
}

func TestBadValuesAreNamed(t *testing.T) {
	for values, want := range map[string]string{
		"image: {repository: ''}":                                "set image.repository",
		"backend: {url: ''}":                                     "set backend.url",
		"backend: {protocol: thrift}":                            "/backend/protocol",
		"backend: {protocol: grpc, wholeURL: true}":              "gRPC has none",
		"backend: {url: 'tempo:4318'}":                           "/backend/url",
		"nats: {authSecret: ''}":                                 "set nats.authSecret",
		"nats: {replicas: 2}":                                    "/nats/replicas",
		"nats: {token: secret}":                                  "'token' not allowed",
		"replica: 5":                                             "'replica' not allowed",
		"config: {service: {extensions: [pprof]}}":               "so it must have coordinator too",
		"kind: Job":                                              "/kind",
		"memoryMiB: 1Gi":                                         "/memoryMiB",
		"memoryMiB: 128":                                         "/memoryMiB",
		"sampling: {healthPaths: ['/a,b']}":                      "/sampling/healthPaths/0",
		"recall: {enabled: true, keepFor: 168h1s}":               "recall.keepFor must be 1s to 168h",
		"recall: {enabled: true, keepFor: 0m}":                   "recall.keepFor must be 1s to 168h",
		"{kind: Deployment, storage: {enabled: true}}":           "storage needs kind StatefulSet or DaemonSet",
		"{kind: DaemonSet, autoscaling: {enabled: true}}":        "autoscaling needs kind",
		"autoscaling: {enabled: true, minReplicas: 11}":          "minReplicas is above",
		"config: {processors: {tailbatch: {recall: {}}}}":        "set recall.enabled in place of",
		"config: {processors: {tailbatch: {decision_wait: 5m}}}": "set sampling.decisionWaitSeconds in place of",
	} {
		_, err := tryRender(t, "tailbatch", values)
		assert.ErrorContains(t, err, want, values)
	}
}

func TestAPodExpectsHalfOfTheOthers(t *testing.T) {
	for values, want := range map[string]string{
		"{}": "1", "replicas: 1": "0", "replicas: 6": "3", "autoscaling: {enabled: true, minReplicas: 4}": "2", "kind: DaemonSet": "1", "sampling: {minPeers: 0}": "0", "sampling: {minPeers: 2}": "2",
	} {
		assert.Equal(t, want, render(t, values).workloads()[0].variable("MIN_PEERS"), values)
	}
}
