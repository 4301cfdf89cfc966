package traffic

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

const (
	// A series is charged for its copies in the metrics pipeline and in a scrape too, which take far more than it does here.
	seriesCost, bucketCost, keyByteCost = 2048, 128, 8
	// The last quarter of the room is for overflow series, and for services with fewer than fewSeries. So one service cannot keep a new one out.
	fewSeries = 16
	// While there is no room, a series that has not moved for idleAfter gives way.
	idleAfter = 15 * time.Minute
)

// series is the counts of one combination of labels.
type series struct {
	key     string
	service *serviceUse
	cost    int
	began   time.Time
	movedAt time.Duration
	// isReported is false until it has been reported as zero, from which Prometheus can tell its first rise.
	isReported bool

	count      uint64
	histograms []histogram
	// exemplars is nil, or has one for each bucket.
	exemplars []exemplar
}

type histogram struct {
	nanoseconds float64
	counts      []uint64
}

type exemplar struct {
	trace    pcommon.TraceID
	span     pcommon.SpanID
	duration time.Duration
	ended    pcommon.Timestamp
}

// serviceUse counts a service's series, and what it has had counted in an overflow series since the last report.
type serviceUse struct {
	name              string
	series, overflown int
	// wasAtLimit says that it has had too many of its own since the last report.
	wasAtLimit bool
}

// tableShape is what the series of one table have in common.
type tableShape struct {
	buckets    []time.Duration
	histograms int
	// overflowValues is how many of its labels an overflow series keeps. The first is its service, and the second says whether it failed.
	overflowValues int
	// mostOfService is 0 if there is no such limit.
	mostOfService int
}

// table has the series of one family of metrics.
//
// Invariant: all that it was given is in some series, unless that has been idle and has given way.
type table struct {
	tableShape
	room     *share
	byKey    map[string]*series
	all      []*series
	services map[string]*serviceUse
	bytes    int
	// overflown counts what went to overflow series. wasFull says that some did since the last report, for want of memory.
	overflown int64
	wasFull   bool
}

func newTable(shape tableShape, room *share) *table {
	return &table{tableShape: shape, room: room, byKey: map[string]*series{}, services: map[string]*serviceUse{}}
}

func (t *table) bucketOf(d time.Duration) int {
	i, _ := slices.BinarySearch(t.buckets, d)
	return i
}

// observe takes a duration for each histogram.
func (t *table) observe(s *series, at clock, weight uint64, durations ...time.Duration) {
	s.count += weight
	s.movedAt = at.elapsed
	for i := range s.histograms {
		s.histograms[i].nanoseconds += float64(durations[i]) * float64(weight)
		s.histograms[i].counts[t.bucketOf(durations[i])] += weight
	}
}

// seriesFor returns the one with that key if there is room for it, and otherwise an overflow series.
func (t *table) seriesFor(key []byte, at clock) *series {
	if s := t.byKey[string(key)]; s != nil {
		return s
	}
	use, has := t.services[string(firstValues(key, 1))], 0
	if use != nil {
		has = use.series
	}
	if t.mostOfService == 0 || has < t.mostOfService {
		if cost := t.costOf(key); (has < fewSeries || t.room.used+cost <= t.room.limit/4*3) && t.room.used+cost <= t.room.limit/8*7 && t.room.take(cost) {
			return t.add(key, at)
		}
		t.wasFull = true
	} else {
		use.wasAtLimit = true
	}
	t.overflown++
	s := t.overflowFor(key, at)
	cmp.Or(use, s.service).overflown++
	return s
}

// overflowFor returns the service's own overflow series if there is room for that, and otherwise one that all services share.
func (t *table) overflowFor(key []byte, at clock) *series {
	key = firstValues(key, t.overflowValues)
	if s := t.byKey[string(key)]; s != nil {
		return s
	}
	if t.room.take(t.costOf(key)) {
		return t.add(key, at)
	}
	shared := append([]byte{0}, firstValues(key, 2)[len(firstValues(key, 1)):]...)
	if s := t.byKey[string(shared)]; s != nil {
		return s
	}
	t.room.force(t.costOf(shared))
	return t.add(shared, at)
}

func (t *table) costOf(key []byte) int {
	return seriesCost + bucketCost*t.histograms*(len(t.buckets)+1) + keyByteCost*len(key)
}

// add takes a key whose memory is reserved.
func (t *table) add(key []byte, at clock) *series {
	service := firstValues(key, 1)
	s := &series{key: string(key), service: t.services[string(service)], cost: t.costOf(key), began: at.time, histograms: make([]histogram, t.histograms)}
	if s.service == nil {
		s.service = &serviceUse{name: valuesOf(service)[0]}
		t.services[string(service)] = s.service
	}
	for i := range s.histograms {
		s.histograms[i].counts = make([]uint64, len(t.buckets)+1)
	}
	s.service.series++
	t.byKey[s.key], t.all, t.bytes = s, append(t.all, s), t.bytes+s.cost
	return s
}

// setExemplar does nothing unless it is the newest of its bucket.
func (t *table) setExemplar(key []byte, e exemplar) {
	s := t.byKey[string(key)]
	if s == nil {
		return
	}
	if s.exemplars == nil {
		s.exemplars = make([]exemplar, len(t.buckets)+1)
	}
	if old := &s.exemplars[t.bucketOf(e.duration)]; e.ended >= old.ended {
		*old = e
	}
}

// takeIdle removes the series that have not moved for long, and whose room is wanted.
func (t *table) takeIdle(at clock, isFull bool) (idle []*series) {
	t.all = slices.DeleteFunc(slices.Clone(t.all), func(s *series) bool {
		if at.elapsed-s.movedAt < idleAfter || !isFull && !s.service.wasAtLimit {
			return false
		}
		idle, t.bytes = append(idle, s), t.bytes-s.cost
		t.room.release(s.cost)
		delete(t.byKey, s.key)
		s.service.series--
		return true
	})
	maps.DeleteFunc(t.services, func(_ string, use *serviceUse) bool { return use.series == 0 })
	for _, use := range t.services {
		use.wasAtLimit = false
	}
	t.wasFull = false
	return idle
}

// takeBlame names the service with the most series, or of equals the one that overflowed most. It is nil if nothing has since the last call.
func (t *table) takeBlame() error {
	worst, overflown := new(serviceUse), 0
	for _, use := range t.services {
		if use.name != "" && cmp.Or(cmp.Compare(use.series, worst.series), cmp.Compare(use.overflown, worst.overflown)) > 0 {
			worst = new(*use)
		}
		overflown, use.overflown = overflown+use.overflown, 0
	}
	if overflown == 0 {
		return nil
	}
	return fmt.Errorf("service %q has %d of the %d series", worst.name, worst.series, len(t.all))
}
