package corpus

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

// Points sums metrics' values by their names and labels, but for collector.instance.id. A histogram has one for its sum and for each bucket.
type Points map[string]float64

// Add takes cumulative metrics. Of one collector's reports, give it only the last.
func (p Points) Add(metrics pmetric.Metrics) {
	for _, rm := range metrics.ResourceMetrics().All() {
		for _, sm := range rm.ScopeMetrics().All() {
			for _, m := range sm.Metrics().All() {
				p.addMetric(m)
			}
		}
	}
}

func (p Points) addMetric(m pmetric.Metric) {
	name := func(labels pcommon.Map) string {
		all := map[string]string{}
		for key, value := range labels.All() {
			all[key] = value.AsString()
		}
		delete(all, "collector.instance.id")
		return fmt.Sprint(m.Name(), m.Unit(), all)
	}
	if m.Type() == pmetric.MetricTypeSum {
		for _, point := range m.Sum().DataPoints().All() {
			p[name(point.Attributes())] += float64(point.IntValue())
		}
		return
	}
	for _, point := range m.Histogram().DataPoints().All() {
		p[name(point.Attributes())+" sum"] += point.Sum()
		p[name(point.Attributes())+" count"] += float64(point.Count())
		for i, bound := range append(point.ExplicitBounds().AsRaw(), math.Inf(1)) {
			p[fmt.Sprint(name(point.Attributes()), " le ", bound)] += float64(point.BucketCounts().At(i))
		}
	}
}

// Differences lists the points that are not the same in both, but for the rounding of sums.
func (p Points) Differences(other Points) (differences []string) {
	all := maps.Clone(p)
	maps.Copy(all, other)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		a, isInFirst := p[name]
		if b, isInOther := other[name]; isInFirst != isInOther || math.Abs(a-b) > 1e-12*math.Abs(a) {
			differences = append(differences, fmt.Sprintf("%s: %v (%v) and %v (%v)", name, a, isInFirst, b, isInOther))
		}
	}
	return differences
}

// Sum adds up those whose names have all the parts.
func (p Points) Sum(parts ...string) (sum float64) {
	for name, value := range p {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(name, part) }) {
			sum += value
		}
	}
	return sum
}
