package status

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

const (
	recentTraces = 20
	// A trace that is older than another by recentFade has 1/e of its chance.
	recentFade  = 20 * time.Second
	longestText = 200
)

// Kept is a trace of which this node handed on spans.
type Kept struct {
	// ID is in lower-case hex.
	ID string    `json:"id"`
	At time.Time `json:"at"`
	// Service and Name are those of one of its spans. They are empty until the exporter has had that.
	Service string `json:"service"`
	Name    string `json:"name"`
	Policy  string `json:"policy"`
}

// Recent is a random sample of the traces that were kept lately, whatever their size or their place in a request. It has one
// of each policy, however rare. The zero value is ready, and safe for concurrent use.
type Recent struct {
	mu sync.Mutex
	// traces has the highest priority first.
	traces []sampledTrace
}

type sampledTrace struct {
	Kept
	id       pcommon.TraceID
	priority float64
}

// Offer reports whether a trace has newly got into the sample. Its priority is its time plus Gumbel noise,
// so the traces with the highest priorities are a random sample that favours the newer ones.
func (r *Recent) Offer(id pcommon.TraceID, policy string, at time.Time) bool {
	uniform := (float64(xxh3.HashSeed(id[:], 1)>>11) + 0.5) / (1 << 53)
	d := sampledTrace{Kept: Kept{At: at, Policy: policy}, id: id, priority: float64(at.UnixNano())/float64(recentFade) - math.Log(-math.Log(uniform))}
	r.mu.Lock()
	defer r.mu.Unlock()
	place, listed := 0, false
	for i := range r.traces {
		if old := &r.traces[i]; old.id == id {
			return false
		} else if old.priority >= d.priority {
			place = i + 1
			listed = listed || old.Policy == policy
		}
	}
	if place >= recentTraces && listed {
		return false
	}
	d.ID = id.String()
	r.traces = slices.Insert(r.traces, place, d)
	var policies []string
	r.traces = slices.DeleteFunc(r.traces, func(d sampledTrace) bool {
		stays := len(policies) < recentTraces || len(policies) < 3*recentTraces && !slices.Contains(policies, d.Policy)
		if stays {
			policies = append(policies, d.Policy)
		}
		return !stays
	})
	return true
}

// Describe copies a span's text, so that a request is not held in memory for it.
func (r *Recent) Describe(id pcommon.TraceID, service, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.traces, func(d sampledTrace) bool { return d.id == id }); i >= 0 && r.traces[i].Name == "" {
		r.traces[i].Service, r.traces[i].Name = Clip(service, longestText), Clip(name, longestText)
	}
}

// List returns a copy, newest first.
func (r *Recent) List() []Kept {
	r.mu.Lock()
	defer r.mu.Unlock()
	list := []Kept{}
	for _, d := range r.traces {
		list = append(list, d.Kept)
	}
	slices.SortStableFunc(list, func(a, b Kept) int { return cmp.Compare(b.At.UnixNano(), a.At.UnixNano()) })
	return list
}

// Clip returns a copy of text, of about that many bytes at most.
func Clip(text string, most int) string {
	if len(text) <= most {
		return strings.Clone(text)
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
