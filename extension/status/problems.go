package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tailbatch/tailbatch/internal/status"
)

// mostCauses keeps a problem short where each node has its own.
const mostCauses = 3

// problem is one kind of problem as the page shows it, for all the nodes that have it.
type problem struct {
	Kind  status.ProblemKind
	Level level
	// These say in sentences what is wrong, what that means for traces, and what to do.
	What, Means, Do string
	Causes          []string
}

// MarshalText makes it a string in JSON.
func (p problem) MarshalText() ([]byte, error) {
	text := strings.Join([]string{p.What, p.Means, p.Do}, " ")
	if len(p.Causes) > 0 {
		text += " The cause: " + strings.Join(p.Causes, "; ")
	}
	return []byte(text), nil
}

// nodeProblem is a problem, and the node that has it.
type nodeProblem struct {
	node string
	status.Problem
}

func problems(r report) []problem {
	if r.Job != nil {
		return jobProblems(r)
	}
	byKind := map[status.ProblemKind][]nodeProblem{}
	advised := slices.Clone(knownAdvice)
	for _, f := range nodeProblems(r) {
		byKind[f.Kind] = append(byKind[f.Kind], f)
		if !slices.ContainsFunc(advised, func(a advice) bool { return a.kind == f.Kind }) {
			advised = append(advised, otherAdvice(f.Kind))
		}
	}
	all := []problem{}
	for _, a := range advised {
		if found := byKind[a.kind]; found != nil {
			all = append(all, a.problem(found))
		}
	}
	return all
}

func nodeProblems(r report) (all []nodeProblem) {
	explained := map[string]bool{}
	for _, m := range r.Live.Members {
		if kind := r.Health(m).problem; kind != "" {
			all = append(all, nodeProblem{m.Node, status.Problem{Kind: kind}})
			explained[m.Node] = kind != peerDiffers
		}
	}
	for _, n := range r.Fleet.Nodes {
		for _, t := range n.Problems {
			if t.Kind != status.PeerLost {
				all = append(all, nodeProblem{n.Node, t})
			} else if !slices.ContainsFunc(r.Live.Members, func(m status.Member) bool { return m.Node == t.Cause }) {
				all = append(all, nodeProblem{t.Cause, status.Problem{Kind: t.Kind}})
			}
		}
	}
	for _, node := range r.Fleet.NoAnswer {
		if !explained[node] && !r.cutOff() {
			all = append(all, nodeProblem{node, status.Problem{Kind: peerUnheard}})
		}
	}
	return all
}

func (a advice) problem(found []nodeProblem) problem {
	p := problem{Kind: a.kind, Level: a.level, Means: a.means, Do: a.remedies}
	var count int64
	var nodes []string
	ago := found[0].Ago
	for _, f := range found {
		nodes = append(nodes, f.node)
		ago = min(ago, f.Ago)
		if a.kind == status.PeersMissing || a.kind == status.Partial || a.kind == status.Capped {
			count = max(count, f.Count) // The nodes miss the same peers, and each counts a trace that it had spans of.
		} else {
			count += f.Count
		}
		if f.Cause != "" && len(p.Causes) < mostCauses && !slices.Contains(p.Causes, f.Cause) {
			p.Causes = append(p.Causes, f.Cause)
		}
	}
	who := "This node"
	slices.Sort(nodes)
	if cmp.Or(nodes...) != "" {
		who = "N" + quotedList("node", slices.Compact(nodes))[1:]
	}
	p.What = who + ": " + strings.Replace(a.what, "COUNT", countOf(count, a.noun), 1) + "."
	if ago > 0 {
		p.What += fmt.Sprintf(" It last happened %v ago.", ago.Duration())
	}
	return p
}

func jobProblems(r report) []problem {
	switch {
	case r.Job.State == status.JobFailed:
		return []problem{{
			Kind: "job_failed", Level: bad, What: "The job failed.", Causes: []string{r.Job.Error},
			Means: "It gives no report, since that would not be exact.", Do: "Fix the cause, and run it again on every collector.",
		}}
	case r.Job.State != status.JobDone && r.cutOff():
		return []problem{{
			Kind: status.CutOff, Level: bad, What: "This node is cut off from the coordinator.", Causes: []string{r.Coordinator.Error},
			Means: "The job waits, and fails at its timeout.", Do: "Check NATS, the network to it, and the coordinator's urls and credentials.",
		}}
	case len(r.Job.Stalled) > 0:
		p := problem{
			Kind: "source_stalled", Level: warn, What: "The job waits for a source.",
			Means: "The other sources wait too. A URL is tried again, and fails the job at its timeout. A pipe is waited for without one.",
			Do:    "Check the server, disk or program that gives the data.",
		}
		for _, s := range r.Job.Stalled {
			p.Causes = append(p.Causes, fmt.Sprintf("%s has given nothing for %s", s.Name, duration(s.For)))
		}
		return []problem{p}
	}
	return []problem{}
}
