package gen

import (
	"math/rand/v2"
	"strings"
)

// nearMisses look like markers, or like the end of a line's fields, and keep nothing.
var nearMisses = []string{
	"error=10", "error=11", "error=1.0", "error=01", "error=0", "error=", "error", "error=true", "error==1",
	"xerror=1", "db.error=1", "errors=1", "Error=1", " error=1", "error=1 ",
	"note=error=1", "http.url=http://shop.example.com/?error=1", "note=http.status_code=500",
	"xhttp.status_code=500", "http.status_codes=500", "http_status_code=500", "HTTP.STATUS_CODE=500",
	"http.status_code=200&http.status_code=200", "error=0&error=0",
	"note=a|b", "note=a|error=1", "error=1|b", "note=a|http.status_code=500", "note=||||||||error=1",
	"", "&", "city=Zürich 東京",
}

// oddMarkers keep a trace, though a hasty parser misses them.
var oddMarkers = []string{
	"error=1",
	"http.status_code=2000", "http.status_code=20", "http.status_code=201", "http.status_code=0200",
	"http.status_code=", "http.status_code=OK", "http.status_code=200 ", "http.status_code=200|b",
	"http.status_code=200&error=1", "error=1&http.status_code=200",
	"http.status_code=200&http.status_code=500", "http.status_code=500&http.status_code=200",
	"error=0&error=1", "error=1&error=0", "error=10&error=1", "xerror=1&error=1",
	"note=a|b&error=1", "error=1&note=a|b", "&error=1", "error=1&", "&&error=1&&",
}

// misplacedMarkers go in fields other than the tags, where they keep nothing.
var misplacedMarkers = []string{"error=1", "get&error=1&more", "http.status_code=500", "get&http.status_code=404&more"}

// oddOperations returns operations that have each of the odd tags alone, first, last and among others.
func oddOperations(rng *rand.Rand, odd []string) []operation {
	var ops []operation
	for _, tag := range odd {
		if strings.HasSuffix(tag, " ") {
			tag += "&" // at the end of a line, the space would be padding
		}
		ops = append(ops,
			newOperation(rng, []string{tag}),
			newOperation(rng, append([]string{tag}, ordinaryTags(rng)...)),
			newOperation(rng, append(ordinaryTags(rng), tag)),
			newOperation(rng, insertTag(rng, ordinaryTags(rng), tag)),
		)
	}
	return ops
}

// misplacedOperations returns operations with a marker in the service, the name or the host.
func misplacedOperations(rng *rand.Rand) []operation {
	var ops []operation
	for _, marker := range misplacedMarkers {
		op := newOperation(rng, ordinaryTags(rng))
		ops = append(ops,
			operation{service: marker, name: op.name, tags: op.tags},
			operation{service: op.service, name: marker, tags: op.tags},
			operation{service: op.service, name: op.name, host: marker, tags: op.tags},
		)
	}
	return ops
}

// makeNasty gives a new trace of the nasty profile its id and its shape. Kept traces get the hard cases
// far more often than the others, since they are few and only they show in the answers.
func (s *schedule) makeNasty(t *trace, file int) {
	odds := 40
	if t.kept() {
		odds = 4
	}
	switch s.rng.IntN(odds) {
	case 0:
		t.id = s.ids.short(s.rng)
	case 1, 2:
		t.id = s.ids.longWithRelatives(s.rng)
	default:
		t.id = s.ids.long(s.rng)
	}

	aligned := s.opts.Hosts == 0
	switch shape := s.rng.IntN(odds); {
	case shape == 0:
		t.widest = true
		t.spans = 2 + s.rng.IntN(4)
		if t.kept() {
			t.marker = s.rng.IntN(2) * (t.spans - 1)
		}
	case shape == 1 && aligned && t.kept():
		t.lopsided = true
		t.markerFile = 1 - file
		if t.marker == 0 {
			t.markerFile = file
		}
	case shape == 2 && aligned:
		t.powerOfTen = 1000
		for range s.rng.IntN(13) {
			t.powerOfTen *= 10
		}
	}
}
