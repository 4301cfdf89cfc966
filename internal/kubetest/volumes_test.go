package kubetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// lastRelease is the commit whose chart an install is upgraded from.
const lastRelease = "3ed6df7"

// releasedChart returns that chart's folder.
func releasedChart(t *testing.T) string {
	dir := t.TempDir()
	archive := filepath.Join(dir, "deploy.tar")
	output, err := exec.Command("git", "-C", moduleRoot, "archive", "--output", archive, lastRelease, "deploy").CombinedOutput()
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("this checkout has no history: %s", output)
	}
	require.NoError(t, err, "%s", output)
	require.NoError(t, exec.Command("tar", "xf", archive, "-C", dir).Run())
	return dir + chartPath
}

func installReleased(t *testing.T, values ...string) release {
	r, err := helm{chart: releasedChart(t), name: "tailbatch"}.render(t, values...)
	require.NoError(t, err)
	return r
}

func upgrade(t *testing.T, from release, values ...string) release {
	r, err := helm{chart: moduleRoot + chartPath, name: "tailbatch", isUpgrade: true, cluster: from}.render(t, values...)
	require.NoError(t, err)
	return r
}

func (w workload) variable(name string) string {
	for _, e := range w.container().Env {
		if e.Name == name {
			return e.Value
		}
	}
	return ""
}

// journal says what the workload is, and on what sort of volume its journal lies, with what quota in MiB.
func (w workload) journal(t *testing.T) string {
	place := w.variable("STORAGE_DIR")
	if place == "off" {
		return kindOf(w) + " in memory"
	}
	if place == "" {
		place = w.variable("RECALL_DIR")
	}
	quota := 0
	for _, name := range []string{"STORAGE_MIB", "RECALL_MIB"} {
		mib, _ := strconv.Atoi(w.variable(name)) // one that is missing shows in the sum
		quota += mib
	}
	for _, mount := range w.container().VolumeMounts {
		if !strings.HasPrefix(place+"/", mount.MountPath+"/") {
			continue
		}
		sort := "claim"
		for _, volume := range w.template.Spec.Volumes {
			if volume.Name == mount.Name && volume.HostPath != nil {
				sort = "hostPath"
			} else if volume.Name == mount.Name {
				sort = "emptyDir"
				if limit := volume.EmptyDir.SizeLimit; limit != nil {
					assert.Less(t, int64(quota)<<20, limit.Value(), "the pod would be evicted")
				}
			}
		}
		return fmt.Sprintf("%s on %s %s, %d", kindOf(w), sort, mount.Name, quota)
	}
	return fmt.Sprintf("%s on its read-only root, at %q", kindOf(w), place)
}

func TestANewInstallHasAPlaceForTheJournal(t *testing.T) {
	for values, want := range map[string]string{
		"{}":                          "StatefulSet on claim storage, 4096",
		"kind: DaemonSet":             "DaemonSet on hostPath storage, 4096",
		"kind: Deployment":            "Deployment on emptyDir journal, 4096",
		"storage: {enabled: false}":   "StatefulSet on emptyDir journal, 4096",
		"recall: {enabled: true}":     "StatefulSet on claim recall, 9216",
		"recall: {enabled: false}":    "StatefulSet on claim storage, 4096",
		"storage: {sizeMiB: 2000000}": "StatefulSet on claim storage, 1000000",
		"{storage: {enabled: false}, recall: {enabled: false}}": "StatefulSet in memory",
	} {
		installed := render(t, values)
		gateway := installed.workloads()[0]
		assert.Equal(t, want, gateway.journal(t), values)
		checkWorkload(t, installed, gateway)
		assert.Equal(t, gateway.template, upgrade(t, installed, values).workloads()[0].template, "an upgrade that changes nothing, with %s", values)
	}
	assert.Equal(t, "15m", render(t).workloads()[0].variable("RECALL_KEEP_FOR"))
	assert.Equal(t, "0", render(t, "recall: {enabled: false}").workloads()[0].variable("RECALL_KEEP_FOR"))
}

func TestAnUpgradeKeepsItsKindAndItsClaims(t *testing.T) {
	const own = "{extraEnv: [{name: RECALL_DIR, value: /own}], extraVolumes: [{name: own, emptyDir: {}}], extraVolumeMounts: [{name: own, mountPath: /own}]}"
	defaults, err := os.ReadFile(releasedChart(t) + "/values.yaml")
	require.NoError(t, err)
	for values, want := range map[string]string{
		"{}":                      "Deployment on emptyDir journal, 4096",
		"recall: {enabled: true}": "Deployment on emptyDir recall, 9216",
		"kind: StatefulSet":       "StatefulSet on emptyDir journal, 4096",
		"kind: DaemonSet":         "DaemonSet on emptyDir journal, 4096",
		"{kind: StatefulSet, storage: {enabled: true}}":                          "StatefulSet on claim storage, 4096",
		"{kind: StatefulSet, recall: {enabled: true}}":                           "StatefulSet on claim recall, 9216",
		"{kind: StatefulSet, storage: {enabled: true}, recall: {enabled: true}}": "StatefulSet on claim storage, 13312",
		"{kind: DaemonSet, storage: {enabled: true}}":                            "DaemonSet on hostPath storage, 4096",
		own: "Deployment on emptyDir own, 0",
	} {
		t.Run(values, func(t *testing.T) {
			installed := installReleased(t, values)
			before := installed.workloads()[0]
			// helm upgrade --reuse-values also gives the earlier chart's defaults.
			ways := map[string][]string{"the same values": {values}, "reused values": {string(defaults), least, values}}
			if values != own {
				ways["no values"] = nil
			}
			for way, given := range ways {
				upgraded := upgrade(t, installed, given...)
				after := upgraded.workloads()[0]
				checkWorkload(t, upgraded, after)
				assert.Equal(t, before.claims, after.claims, way)
				assert.Equal(t, before.template.Spec.InitContainers, after.template.Spec.InitContainers, way)
				for _, name := range []string{"STORAGE_DIR", "RECALL_DIR"} {
					if was := before.variable(name); was != "" {
						assert.Equal(t, was, after.variable(name), "the earlier files must be found, with %s", way)
					}
				}
				if way == "reused values" && strings.Contains(want, "emptyDir journal") {
					assert.Equal(t, kindOf(before)+" in memory", after.journal(t))
				} else {
					assert.Equal(t, want, after.journal(t), way)
				}
			}
		})
	}
}

func TestAnUpgradeThatCannotSeeItsWorkload(t *testing.T) {
	assert.Equal(t, "Deployment on emptyDir journal, 4096", upgrade(t, nil).workloads()[0].journal(t), "with no cluster")
	deleted := slices.DeleteFunc(render(t), func(o object) bool { return kindOf(o) == "StatefulSet" })
	assert.Equal(t, "StatefulSet on claim storage, 4096", upgrade(t, deleted).workloads()[0].journal(t), "after it was deleted")
}

func TestAnUpgradeToAStatefulSetGetsClaims(t *testing.T) {
	assert.Equal(t, "StatefulSet on claim storage, 4096", upgrade(t, installReleased(t), "kind: StatefulSet").workloads()[0].journal(t))
}

func TestAPasswordAloneAllowsNoChanges(t *testing.T) {
	for values, want := range map[string]string{
		"{}":                          "",
		"status: {passwordSecret: s}": "false",
		"extraEnv: [{name: STATUS_PASSWORD, value: p}]":          "false",
		"status: {passwordSecret: s, allowChanges: true}":        "true",
		"{status: {passwordSecret: s}, recall: {enabled: true}}": "",
	} {
		assert.Equal(t, want, render(t, values).workloads()[0].variable("ALLOW_CHANGES"), values)
	}
}

func TestTheStartupProbeAllowsForAMigration(t *testing.T) {
	for values, seconds := range map[string]int32{"kind: Deployment": 300, "{storage: {enabled: true, sizeMiB: 1000}, recall: {enabled: true, sizeMiB: 200000}}": 20_400} {
		probe := render(t, values).workloads()[0].container().StartupProbe
		assert.Equal(t, seconds, probe.FailureThreshold*probe.PeriodSeconds, values)
	}
}
