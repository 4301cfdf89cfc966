package traffic

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

const mostBuckets, mostDimensions = 100, 32

// These are the labels that every series of span metrics has, unless it is told to exclude them.
const (
	serviceLabel  = "service.name"
	nameLabel     = "span.name"
	kindLabel     = "span.kind"
	statusLabel   = "status.code"
	instanceLabel = "collector.instance.id"
)

// SpanMetrics has the keys of contrib's span_metrics connector that apply here.
type SpanMetrics struct {
	// Namespace begins each metric's name.
	Namespace         string      `mapstructure:"namespace"`
	Dimensions        []Dimension `mapstructure:"dimensions"`
	ExcludeDimensions []string    `mapstructure:"exclude_dimensions"`
	Histogram         Histogram   `mapstructure:"histogram"`
	Exemplars         Exemplars   `mapstructure:"exemplars"`
	// AggregationCardinalityLimit is the most series that one service may have. With 0, only the memory limits them.
	AggregationCardinalityLimit int `mapstructure:"aggregation_cardinality_limit"`
}

// Dimension is a label from an attribute of the span, or else of its resource, or else from Default.
type Dimension struct {
	Name    string `mapstructure:"name"`
	Default string `mapstructure:"default"`
}

// Histogram describes that of the spans' durations.
type Histogram struct {
	Disable bool `mapstructure:"disable"`
	// Unit is ms or s.
	Unit     string            `mapstructure:"unit"`
	Explicit ExplicitHistogram `mapstructure:"explicit"`
}

// ExplicitHistogram has the upper bounds of the buckets.
type ExplicitHistogram struct {
	Buckets []time.Duration `mapstructure:"buckets"`
}

// Exemplars name traces that the backend has taken.
type Exemplars struct {
	Enabled bool `mapstructure:"enabled"`
}

// ServiceGraph has the keys of contrib's service_graph connector that apply here.
type ServiceGraph struct {
	LatencyHistogramBuckets []time.Duration `mapstructure:"latency_histogram_buckets"`
	// Dimensions each become two labels, which begin with client_ and server_.
	Dimensions []string `mapstructure:"dimensions"`
	// VirtualNodePeerAttributes name a server that sends no span. If the list is empty, there are no virtual nodes.
	VirtualNodePeerAttributes []string `mapstructure:"virtual_node_peer_attributes"`
	DatabaseNameAttributes    []string `mapstructure:"database_name_attributes"`
	Store                     Store    `mapstructure:"store"`
}

// Store describes where one span of a call waits for the other.
type Store struct {
	// TTL is how far apart the two may arrive. Zero means decision_wait.
	TTL time.Duration `mapstructure:"ttl"`
}

func defaultBuckets() (buckets []time.Duration) {
	for _, ms := range []time.Duration{2, 4, 6, 8, 10, 50, 100, 200, 400, 800, 1000, 1400, 2000, 5000, 10_000, 15_000} {
		buckets = append(buckets, ms*time.Millisecond)
	}
	return buckets
}

// DefaultSpanMetrics is as in contrib, but has exemplars.
func DefaultSpanMetrics() SpanMetrics {
	return SpanMetrics{Namespace: "traces.span.metrics", Histogram: Histogram{Unit: "ms", Explicit: ExplicitHistogram{defaultBuckets()}}, Exemplars: Exemplars{Enabled: true}}
}

// DefaultServiceGraph is as in contrib.
func DefaultServiceGraph() ServiceGraph {
	return ServiceGraph{
		LatencyHistogramBuckets:   defaultBuckets(),
		VirtualNodePeerAttributes: []string{"peer.service.name", "peer.service", "db.name", "db.namespace", "db.system", "db.system.name"},
		DatabaseNameAttributes:    []string{"db.name", "db.namespace"},
	}
}

// Validate checks the ranges, and that no label comes twice.
func (c *SpanMetrics) Validate() error {
	usual, names := []string{serviceLabel, nameLabel, kindLabel, statusLabel, instanceLabel}, []string{}
	for _, d := range c.Dimensions {
		names = append(names, d.Name)
	}
	switch {
	case c.Histogram.Unit != "ms" && c.Histogram.Unit != "s":
		return errors.New("histogram::unit must be ms or s")
	case c.AggregationCardinalityLimit < 0:
		return errors.New("aggregation_cardinality_limit must not be negative")
	case slices.ContainsFunc(c.ExcludeDimensions, func(name string) bool { return !slices.Contains(usual, name) }):
		return fmt.Errorf("exclude_dimensions may list only %s", strings.Join(usual, ", "))
	}
	return errors.Join(checkBuckets("histogram::explicit::buckets", c.Histogram.Explicit.Buckets), checkDimensions(names, append(usual, overflowLabel, "job", "le")))
}

// Validate checks the ranges, and that no label comes twice.
func (c *ServiceGraph) Validate() error {
	if ttl := c.Store.TTL; ttl != 0 && ttl < time.Millisecond || ttl > 24*time.Hour {
		return errors.New("store::ttl must be 1ms to 24h; give it a unit, as in 30s")
	}
	return errors.Join(checkBuckets("latency_histogram_buckets", c.LatencyHistogramBuckets), checkDimensions(c.Dimensions, nil))
}

func checkBuckets(key string, buckets []time.Duration) error {
	if len(buckets) > mostBuckets || !slices.IsSorted(buckets) || len(slices.Compact(slices.Clone(buckets))) < len(buckets) || len(buckets) > 0 && buckets[0] < time.Microsecond {
		return fmt.Errorf("%s must be at most %d times in rising order, each with a unit, as in 250ms", key, mostBuckets)
	}
	return nil
}

// notInLabel is what Prometheus writes as an underscore.
var notInLabel = regexp.MustCompile(`[^A-Za-z0-9]+`)

func checkDimensions(names, taken []string) error {
	if len(names) > mostDimensions {
		return fmt.Errorf("dimensions may list at most %d", mostDimensions)
	}
	for _, name := range names {
		label := notInLabel.ReplaceAllString(name, "_")
		if strings.Trim(label, "_") == "" || slices.ContainsFunc(taken, func(other string) bool { return notInLabel.ReplaceAllString(other, "_") == label }) {
			return fmt.Errorf("dimensions: %q is no name, or would be the same label as another", name)
		}
		taken = append(taken, name)
	}
	return nil
}
