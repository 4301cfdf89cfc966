package status

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/status"
)

// parked must outlast a reload, in which the Collector builds every extension anew. The next page at the endpoint takes each.
var parked = struct {
	sync.Mutex
	histories map[parkedAt]history
}{histories: map[parkedAt]history{}}

// parkedAt tells sources apart by when their counts began, which a reload does not change.
type parkedAt struct {
	endpoint string
	since    time.Time
}

// sources are those that a page shows, with their histories. It is safe for concurrent use.
type sources struct {
	host.Readiness
	config *Config
	// mu is held while a source gives a snapshot, so that hiding it waits for that.
	mu  sync.Mutex
	all []*shownSource
}

type shownSource struct {
	id      string
	source  status.Source
	history history
}

// endedJob is the last snapshot of a job that has ended.
type endedJob status.Snapshot

func (e endedJob) Snapshot() status.Snapshot { return status.Snapshot(e) }

// Show implements status.Page.
func (l *sources) Show(id string, source status.Source) (hide func()) {
	first := source.Snapshot()
	s, at := &shownSource{id: id, source: source, history: history{sampleOf(time.Now(), first)}}, parkedAt{endpoint: l.config.NetAddr.Endpoint}
	if first.Live != nil {
		at.since = first.Live.Since
		parked.Lock()
		s.history = append(parked.histories[at], s.history...)
		delete(parked.histories, at)
		parked.Unlock()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, s)
	slices.SortStableFunc(l.all, func(a, b *shownSource) int { return cmp.Compare(a.id, b.id) })
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if first.Job != nil {
			s.source = endedJob(source.Snapshot())
			return
		}
		l.all = slices.DeleteFunc(l.all, func(other *shownSource) bool { return other == s })
		if host.Reloading() {
			parked.Lock()
			defer parked.Unlock()
			parked.histories[at] = s.history
		}
	}
}

func (l *sources) sample() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.all {
		s.history = s.history.add(sampleOf(time.Now(), s.source.Snapshot()), l.config.History)
	}
}

// report is one source, as the page and its JSON have it.
type report struct {
	ID string `json:"id"`
	// Problems is empty if all is well, in the whole fleet.
	Problems []problem `json:"problems"`
	status.Snapshot
	// Fleet is nil for a job.
	Fleet *fleetReport `json:"fleet,omitempty"`
	// History is oldest first.
	History []point `json:"history"`

	// source is nil for a job.
	source status.Fleet
}

// reports asks no other node, so it leaves Fleet and Problems empty.
func (l *sources) reports() []report {
	l.mu.Lock()
	defer l.mu.Unlock()
	reports := []report{}
	for _, s := range l.all {
		snapshot := s.source.Snapshot()
		if snapshot.Live != nil && snapshot.Live.Journal != nil && l.config.isOpenToAll() {
			snapshot.Live.Journal.Directory = "" // The default place names the user's home, and every address that takes spans.
		}
		fleet, _ := s.source.(status.Fleet)
		reports = append(reports, report{ID: s.id, Snapshot: snapshot, History: s.history.points(), source: fleet})
	}
	return reports
}

// oneOfEachFleet leaves out jobs, and the further pipelines of a processor that has a coordinator, since the first one's fleet has them.
func oneOfEachFleet(all []report) (first []report) {
	for i, r := range all {
		if r.source != nil && (i == 0 || all[i-1].ID != r.ID || r.Coordinator == nil) {
			first = append(first, r)
		}
	}
	return first
}
