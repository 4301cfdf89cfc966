package sim_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var plant = flag.Bool("planted", false, "build the core with each planted fault, and run the simulator on it")

// firstSeeds saves the search for the faults that few stories show. If the stories change, it only takes longer.
var firstSeeds = map[string]string{"obey a blind pass": "1800", "wait for no owner": "280", "stop too slowly": "190"}

// Each fault is one edit of the core's source, which go test builds through an overlay.
func TestPlantedFaults(t *testing.T) {
	for _, fault := range []struct{ name, file, sound, faulty, invariant string }{
		{"forget a verdict early", "decide/traces.go", "toldAt += ts.TTL + ts.slack()", "toldAt -= ts.Wait", noForgetting},
		{"skip a reservation", "intake/admitter.go", "case !a.Account.Reserve(cost):", "case !a.Account.Reserve(cost) && func() bool { cost = 0; return false }():", memory},
		{"obey a blind pass", "decide/judge.go", "d.Kind != evidence.Pass || !foreign && !j.fleet.Mixed():", "foreign || true:", agreement},
		{"export twice", "export/request.go", "return span >= half }", "return span >= half-1 && span < r.Spans-1 }", oracle},
		{"lose a span uncounted", "export/queue.go", "q.exported+int64(r.Spans-lost), q.rejected+int64(lost)", "q.exported+int64(r.Spans), q.rejected", conservation},
		{"never object", "decide/judge.go", "if j.nominator.objects(t) || !", "if !", oracle},
		{"wait for no owner", "peers/owners.go", "!o.On() || o.confirmed >= upTo", "true", oracle},
		{"recall twice", "spool/parcel.go", "fate.Outcome = journal.Recalled", "fate.Outcome = journal.Dropped", oracle},
		{"recall what was vetoed", "spool/spool.go", "fate.Outcome, fate.Cause = journal.Vetoed, why.Cause", "", oracle},
		{"tell no match", "decide/tick_writer.go", ", Matches: known}", "}", oracle},
		{"wait for no peer", "peers/fleet.go", "min(f.watermark, who.watermark)", "f.now", oracle},
		// These lose a trace beside a fault that is counted, and that did not touch it.
		{"beside a silent peer, ignore a verdict", "decide/tick_reader.go", "if d.round == 0 ||", "if r.counts.Unconfirmed > 0 && key.ID[1] < 16 || d.round == 0 ||", oracle},
		{"beside a full window, drop a kept trace", "decide/window.go", "	for t.isWaiting() {", "	if w.counts.Early > 0 && why.ID[1] < 16 {\n		why.Verdict.Kind = evidence.Veto\n	}\n	for t.isWaiting() {", oracle},
		{"beside the cap, drop a kept trace", "decide/window.go", "	for t.isWaiting() {", "	if w.counts.Capped > 0 && why.ID[1] < 16 {\n		why.Verdict.Kind = evidence.Veto\n	}\n	for t.isWaiting() {", oracle},
		{"beside spans that are counted, leave one trace's out", "decide/window.go", "t.pop()\n		if w.isDoubted(h.arrival)", "t.pop()\n		if w.isDoubted(h.arrival) && t.key.ID[1] >= 16", conservation},
		{"count one early span too few", "decide/decider.go", "\t\td.counts.Early += held - d.Window.held", "d.counts.Early += max(held-d.Window.held-1, min(held-d.Window.held, 1))", conservation},
		// These are in the code that starts and stops a node.
		{"stop without lingering", "core/stop.go", "!r.lingers() || r.isOutOfTime(now)", "true", conservation},
		{"stop too slowly", "core/stop.go", "exportAfterLinger = 8 * time.Second", "exportAfterLinger = 80 * time.Second", conservation},
		{"skip a record at a start", "journal/replay.go", "if item.Spans <= 0 {", "if item.Spans <= 0 || f.offset%16 == 0 {", conservation},
		// These are in the journal.
		{"settle a segment too soon", "journal/segments.go", "s.state == complete && s.waiting <= 0", "s.state == complete && s.waiting <= 1", conservation},
		{"forget the fates at a start", "journal/replay.go", "s != nil && f.settles() {", "s != nil && f.IsDropped() {", oracle},
		{"keep an owed file that was sent", "spool/parcel.go", "p.box.Journal.Owed.Discard(p.file)", "", conservation},
		// These are in the way out.
		{"blame a span in an outage", "export/blame.go", "r.strikes >= enough && r.othersTaken &&", "r.strikes > 0 && r.refusals >= enough &&", blame},
		{"ignore Retry-After", "export/tenant_queue.go", "s.notBefore = max(s.notBefore, now+retryAfter)", "s.notBefore = now", blame},
	} {
		t.Run(fault.name, func(t *testing.T) {
			path, dir := must(filepath.Abs(filepath.Join("..", fault.file))), t.TempDir()
			source := string(must(os.ReadFile(path)))
			require.Equal(t, 1, strings.Count(source, fault.sound), "the source has changed")
			if !*plant {
				t.Skip("it builds the core again; run make planted")
			}
			edited, overlay := filepath.Join(dir, "edited.go"), filepath.Join(dir, "overlay.json")
			require.NoError(t, os.WriteFile(edited, []byte(strings.Replace(source, fault.sound, fault.faulty, 1)), 0o600))
			require.NoError(t, os.WriteFile(overlay, must(json.Marshal(map[string]map[string]string{"Replace": {path: edited}})), 0o600))
			output, err := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "TestSeeds", ".", "-seed", cmp.Or(firstSeeds[fault.name], "1"), "-seeds", "6000", "-until", fault.invariant).CombinedOutput()
			require.Error(t, err, "the simulator saw nothing wrong")
			caught := regexp.MustCompile(`seed \d+: invariant "` + fault.invariant + `".*`).Find(output)
			require.NotNil(t, caught, "%s", output)
			t.Logf("%s", caught)
		})
	}
}
