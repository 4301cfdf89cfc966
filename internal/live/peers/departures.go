package peers

import (
	"maps"
	"slices"
	"time"
)

// A node that has died is listed for this long after it is forgotten, unless one with its name comes. One that said goodbye is listed for KeepFor.
const lostFor, mostLost = 30 * time.Minute, 256

// Departures has the nodes that are no longer members.
type Departures struct {
	// Last is when a member last left or was lost, and took along what it knew, or Never.
	Last time.Duration
	// lost has each node that has not come back.
	lost map[string]departure
}

type departure struct {
	heard       time.Duration
	saidGoodbye bool
}

func (d *Departures) add(who *member, remaining []Member) {
	d.Last = max(d.Last, who.heard)
	isBack := slices.ContainsFunc(remaining, func(m Member) bool { return m.Node == who.node })
	if !isBack && (len(d.lost) < mostLost || !who.left && len(d.lost) < 2*mostLost) {
		d.lost[who.node] = departure{who.heard, who.left}
	}
}

func (d *Departures) forget(diedBefore, leftBefore time.Duration) {
	maps.DeleteFunc(d.lost, func(_ string, at departure) bool {
		return at.saidGoodbye && at.heard < leftBefore || !at.saidGoodbye && at.heard < diedBefore
	})
}

func (d *Departures) list(now time.Duration) (lost []Member) {
	for node, at := range d.lost {
		lost = append(lost, Member{Node: node, Lag: now - at.heard, Silence: now - at.heard, Late: true, Left: at.saidGoodbye, SamePolicies: true})
	}
	return lost
}
