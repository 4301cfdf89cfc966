package sim_test

import (
	"maps"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
)

// This file has what can happen to a journal's disk in a story, and what that may cost.

// diskHistory is what has happened to one node's, in all its runs.
type diskHistory struct {
	// failedAt is when it was last seen to fail, or 0. Each of the tornWrites may be counted as damage.
	failedAt   time.Duration
	tornWrites int64
	// owed is the bytes of its owed files, which last changed at filedAt.
	owed    int64
	filedAt time.Duration
	// isInexact says that the last run ended while it failed, so the next may read back more spans or fewer than were left.
	isInexact                   bool
	isDamaged, hasCountedDamage bool
}

func (h *diskHistory) note(now time.Duration, n *sim.Node, s *core.Stats) {
	if n.Disk.Hangs || s.Journal.Failure != nil {
		h.failedAt = now
	}
	if s.Journal.OwedBytes != h.owed {
		h.owed, h.filedAt = s.Journal.OwedBytes, now
	}
	h.hasCountedDamage = h.hasCountedDamage || s.DamagedRecords > 0
}

func (s *story) drawDiskFaults() {
	c := s.changes
	for range pick(c.random, 0, 0, 1, 1, 2) {
		c.on(s.traffic, pick(c.random, s.crashAtAWrite, s.crashAtAWrite, s.failDisk, s.failDisk, s.cutFile))
	}
}

// crashAtAWrite kills a node as it makes one of its next changes to a file. If that is a write, half of it is made.
func (s *story) crashAtAWrite(i int, n *sim.Node) {
	run, random := n.Run, s.changes.random
	n.Disk.CrashAt = 1 + random.IntN(pick(random, 3, 30))
	s.tell("%s is to crash at change %d to its disk", n.Name, n.Disk.CrashAt)
	s.checks.watches[i].disk.tornWrites++
	after := s.changes.within(s.wait)
	var look func()
	look = func() {
		switch {
		case !run.Up && run.Life.State() != core.Ended && run == n.Run:
			s.tell("%s has crashed", n.Name)
			s.restart(i, n, after)
		case run.Up && s.Now < s.traffic+4*s.wait:
			s.at(s.Now+sim.Tick, look)
		default:
			n.Disk.CrashAt = 0
		}
	}
	s.at(s.Now+sim.Tick, look)
}

func (s *story) failDisk(i int, n *sim.Node) {
	hangs, length := s.changes.random.IntN(2) == 0, s.changes.within(3*s.wait)+sim.Tick
	s.tell("for %v, %s's disk hangs: %t; is full: %t", length, n.Name, hangs, !hangs)
	s.changes.unreachable[i] = true
	if hangs {
		n.Disk.Hangs = true
	} else {
		n.Disk.Fill()
	}
	s.at(s.Now+length, func() { n.Disk.Hangs, n.Disk.Capacity = false, 0 })
}

// cutFile touches the traces of which the file may have had spans, fates or a verdict.
func (s *story) cutFile(i int, n *sim.Node) {
	name := pick(s.changes.random, slices.Sorted(maps.Keys(n.Disk.Files))...)
	s.tell("%s's file %s is cut in half", n.Name, name)
	file := n.Disk.Files[name]
	file.Data = file.Data[:len(file.Data)/2]
	s.changes.unreachable[i], s.checks.watches[i].disk.isDamaged = true, true
	for _, t := range s.traces {
		if st := s.checks.states[t]; t.isOn(i) {
			st.touch("a damaged file")
			st.damagedOn = append(st.damagedOn, i)
		}
	}
}

// endingOnDisk is for a run with a journal. After a crash it may repeat only what it sent or copied forward last, unless its backend or its disk held the notes of that up.
func (c *checks) endingOnDisk(i int, crashed bool) {
	disk := &c.watches[i].disk
	isFailing := disk.failedAt > 0 && c.Now-disk.failedAt <= sim.Tick
	isLast := crashed || !c.watches[i].reloads
	disk.isInexact = isFailing && isLast
	for _, t := range c.traces {
		st := c.states[t]
		isDamaged := slices.Contains(st.damagedOn, i)
		st.on(i).mayHaveLost = st.on(i).mayHaveLost || isDamaged
		for _, s := range t.all() {
			if s.run == nil || s.node != i {
				continue
			}
			isRecent := s.answeredAt > 0 && (c.Now-s.answeredAt <= 2*sim.Tick || c.backend.lastTrouble() >= s.answeredAt-longestPause)
			isBeingFiled := s.exports == 0 && disk.owed > 0 && c.Now-disk.filedAt <= sim.Tick
			s.mayRepeat = s.mayRepeat || crashed && (isRecent || isBeingFiled) || disk.isInexact || isDamaged
			// Spans that are only in memory are lost to a crash, and counted by a stop.
			if s.isUnwritten && isLast && !st.settled {
				st.touch("an end while the disk failed")
				st.lostEvidence, st.on(i).mayHaveLost = true, true
			}
		}
	}
}

// noteUnread is for a run that goes on, although its disk hangs and has the spans of the run before.
func (c *checks) noteUnread(i int) {
	c.allowDoubts()
	for t, st := range c.live {
		if !c.watches[i].wentOnUnread && t.isOn(i) {
			st.touch("an end while the disk failed")
			st.on(i).mayHaveLost, st.on(i).verdict = true, evidence.Undecided
		}
	}
	c.watches[i].wentOnUnread = true
}
