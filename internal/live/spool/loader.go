package spool

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/live/export"
)

// Spans that are loaded and not taken are let go after unloadAfter. No more are loaded while they take mostLoaded.
const unloadAfter, mostLoaded = time.Second, 4 << 20

// loader reads the parcels that the export queue wants from the disk, and holds their spans until it takes them.
type loader struct {
	worker
	box *Outbox
	// wanted wait to be loaded. loaded have been, and take loadedBytes.
	wanted, loaded []*parcel
	loadedBytes    int
}

func (l *loader) load(p *parcel) export.Readiness {
	if p.isFiling || l.hangs(l.box.now) || l.box.now < p.retryAt {
		return export.Stuck
	}
	if !p.isWanted {
		l.box.close(p)
		p.isWanted, l.wanted = true, append(l.wanted, p)
		l.loadWanted()
	}
	return export.Loading
}

func (l *loader) unload(p *parcel) []byte {
	data := p.loaded
	p.loaded, l.loadedBytes = nil, l.loadedBytes-cap(data)
	l.loaded = slices.DeleteFunc(l.loaded, func(other *parcel) bool { return other == p })
	return data
}

func (l *loader) loadWanted() {
	var steps []Task
	for bytes := l.loadedBytes; !l.isBusy && len(l.wanted) > 0 && bytes < mostLoaded; l.wanted = l.wanted[1:] {
		steps, bytes = append(steps, l.loading(l.wanted[0])), bytes+l.wanted[0].size
	}
	if steps == nil {
		return
	}
	l.start(l.box.shared, func() func() {
		dones := make([]func(), len(steps))
		for i, step := range steps {
			dones[i] = step()
		}
		return func() {
			for _, done := range dones {
				done()
			}
			l.loadWanted()
		}
	})
}

func (l *loader) loading(p *parcel) Task {
	read := p.reading()
	return func() func() {
		c, err := read()
		return func() {
			p.isWanted = false
			if p.wasRead(err) {
				p.count(&c)
				p.loaded, p.size = c.otlp, len(c.otlp)
				if p.loaded == nil {
					p.loaded = []byte{}
				}
				p.loadedAt, l.loaded, l.loadedBytes = l.box.now, append(l.loaded, p), l.loadedBytes+cap(p.loaded)
			}
		}
	}
}

func (l *loader) unloadUntaken() {
	for _, p := range slices.Clone(l.loaded) {
		if l.box.now-p.loadedAt >= unloadAfter {
			l.unload(p)
		}
	}
}

// cancel lets go of what is loaded, and of what waits to be.
func (l *loader) cancel() {
	for len(l.loaded) > 0 {
		l.unload(l.loaded[0])
	}
	for _, p := range l.wanted {
		p.isWanted = false
	}
	l.wanted = nil
}
