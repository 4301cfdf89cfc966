package decide

// isDoubted reports whether evidence on a batch's spans may have been missed. A member that
// was given up on may have had other spans of their traces for a window before these came.
func (h *holdings) isDoubted(b *batch) bool {
	return h.fleet.InDoubt(b.arrived-h.Wait, b.inherited) || b.restored && h.doubtsRestored
}

// countDoubted comes before a verdict is applied. Whatever that is, a member that was given up on may have spans that would
// have changed it, or that it will never reach.
func (h *holdings) countDoubted(t *trace) {
	for held := t.first; held != nil; held = held.next {
		if h.isDoubted(held.batch) {
			h.stats.Unconfirmed += int64(held.spans)
		}
	}
}

// HoldsDoubted reports whether spans wait that will be counted as unconfirmed.
func (d *Decider) HoldsDoubted() bool {
	oldest := d.window.oldest()
	return oldest != nil && d.isDoubted(oldest)
}

// DoubtRestored says that an earlier run gave up on a member while it held the spans that this one reads back.
func (d *Decider) DoubtRestored() { d.doubtsRestored = true }
