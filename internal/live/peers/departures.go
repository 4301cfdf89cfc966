package peers

import (
	"maps"
	"slices"
	"time"
)

// A node that has died is listed for this long after it is forgotten, unless one with its name comes.
const lostFor, mostLost = 30 * time.Minute, 256

// Departures has the nodes that are no longer members.
type Departures struct {
	// Last is when a member last left or was lost, and took along what it knew, or Never.
	Last time.Duration
	// lost has when each node was last heard that said no goodbye, and has not come back.
	lost map[string]time.Duration
}

func (d *Departures) add(who *member, remaining []Member) {
	d.Last = max(d.Last, who.heard)
	isBack := slices.ContainsFunc(remaining, func(m Member) bool { return m.Node == who.node })
	if !who.left && !isBack && len(d.lost) < mostLost {
		d.lost[who.node] = who.heard
	}
}

func (d *Departures) forget(before time.Duration) {
	maps.DeleteFunc(d.lost, func(_ string, heard time.Duration) bool { return heard < before })
}

func (d *Departures) list(now time.Duration) (lost []Member) {
	for node, heard := range d.lost {
		lost = append(lost, Member{Node: node, Lag: now - heard, Silence: now - heard, Late: true, SamePolicies: true})
	}
	return lost
}
