package spool

import "time"

// flusher brings the journal up to date with the fates and the ticks.
type flusher struct {
	*shared
	worker
	// hasNotes says that some have been posted since the last flush began.
	hasNotes bool
}

// post does not use the disk.
func (f *flusher) post() {
	ticks := f.Ticks()
	f.hasNotes = f.hasNotes || f.hasFates || len(ticks) > 0
	f.Journal.Notes.Post(ticks, &f.fates)
	f.hasFates = false
}

// isDue is true at least once a second, so that segments expire.
func (f *flusher) isDue() bool { return f.hasNotes || f.now-f.began >= time.Second }

// flushThen begins a task that flushes and then runs next, which therefore sees every note that has been posted.
func (f *flusher) flushThen(next Task) {
	f.hasNotes = false
	f.start(f.shared, func() func() {
		_ = f.Journal.Flush() // its Stats have the error
		return next()
	})
}
