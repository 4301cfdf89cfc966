package traffic

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

const (
	namespaceLabel = "service.namespace"
	overflowLabel  = "otel.metric.overflow"
	// seriesAtOnce keeps the memory of a report small, and each part within what a backend takes in one request.
	seriesAtOnce = 500
)

// Report yields every series so far, in parts. A series is zero in its first report. Call it from one goroutine at a time.
func (c *Counter) Report(now time.Time) iter.Seq[pmetric.Metrics] {
	return func(yield func(pmetric.Metrics) bool) {
		for _, part := range c.reportParts() {
			w := &reportWriter{metrics: pmetric.NewMetrics(), config: &c.config, instance: c.instance, now: pcommon.NewTimestampFromTime(now), areGone: part.areGone}
			c.mu.Lock()
			for _, s := range part.series {
				part.write(w, s)
				s.isReported = true
			}
			c.mu.Unlock()
			if !yield(w.metrics) {
				return
			}
		}
	}
}

// HasNewSeries reports whether the next report would have one that is zero for being new.
func (c *Counter) HasNewSeries() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc([]*table{c.spans, c.edges}, func(t *table) bool { return t != nil && len(t.all) > 0 && !t.all[len(t.all)-1].isReported })
}

type reportPart struct {
	series []*series
	write  func(*reportWriter, *series)
	// areGone says that they have given way, so that the pipeline should forget them too.
	areGone bool
}

func (c *Counter) reportParts() (parts []reportPart) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isFull := c.spans != nil && c.spans.wasFull || c.edges != nil && c.edges.wasFull
	add := func(t *table, write func(*reportWriter, *series)) {
		if t == nil {
			return
		}
		for idle := range slices.Chunk(t.takeIdle(c.clock, isFull), seriesAtOnce) {
			parts = append(parts, reportPart{idle, write, true})
		}
		for some := range slices.Chunk(t.all, seriesAtOnce) {
			parts = append(parts, reportPart{some, write, false})
		}
	}
	add(c.spans, (*reportWriter).writeSpans)
	add(c.edges, (*reportWriter).writeEdge)
	return parts
}

// reportWriter makes pdata of some series of one table.
type reportWriter struct {
	metrics  pmetric.Metrics
	config   *Config
	instance string
	now      pcommon.Timestamp
	areGone  bool
	// resources has the metrics of each, by its service's namespace and name.
	resources map[[2]string]pmetric.MetricSlice
}

// metricsOf returns a resource's, and whether they are new.
func (w *reportWriter) metricsOf(namespace, service string) (_ pmetric.MetricSlice, isNew bool) {
	if metrics, found := w.resources[[2]string{namespace, service}]; found {
		return metrics, false
	}
	resource := w.metrics.ResourceMetrics().AppendEmpty()
	putUnlessEmpty(resource.Resource().Attributes(), namespaceLabel, namespace)
	putUnlessEmpty(resource.Resource().Attributes(), serviceLabel, service)
	scope := resource.ScopeMetrics().AppendEmpty()
	scope.Scope().SetName("tailbatch")
	if w.resources == nil {
		w.resources = map[[2]string]pmetric.MetricSlice{}
	}
	w.resources[[2]string{namespace, service}] = scope.Metrics()
	return scope.Metrics(), true
}

func putUnlessEmpty(labels pcommon.Map, name, value string) {
	if value != "" {
		labels.PutStr(name, value)
	}
}

// spanLabels takes the values of a key: its service, status, namespace, kind, name and dimensions.
func (w *reportWriter) spanLabels(values []string) pcommon.Map {
	config, labels := w.config.Spans, pcommon.NewMap()
	putUnlessEmpty(labels, serviceLabel, values[0])
	labels.PutStr(statusLabel, values[1])
	labels.PutStr(instanceLabel, w.instance)
	if len(values) <= 3 {
		labels.PutBool(overflowLabel, true)
	} else {
		labels.PutStr(kindLabel, values[3])
		labels.PutStr(nameLabel, values[4])
		for i, d := range config.Dimensions {
			putUnlessEmpty(labels, d.Name, values[5+i])
		}
	}
	for _, name := range config.ExcludeDimensions {
		labels.Remove(name)
	}
	return labels
}

func (w *reportWriter) writeSpans(s *series) {
	config, values, namespace := w.config.Spans, valuesOf([]byte(s.key)), ""
	if len(values) > 2 {
		namespace = values[2]
	}
	metrics, isNew := w.metricsOf(namespace, values[0])
	if isNew {
		prefix := strings.TrimPrefix(config.Namespace+".", ".")
		addSum(metrics, prefix+"calls")
		if !config.Histogram.Disable {
			addHistogram(metrics, prefix+"duration", config.Histogram.Unit)
		}
	}
	unit, labels := time.Millisecond, w.spanLabels(values)
	if config.Histogram.Unit == "s" {
		unit = time.Second
	}
	calls := w.addCount(metrics.At(0), s, labels)
	if s.exemplars != nil {
		slices.MaxFunc(s.exemplars, func(a, b exemplar) int {
			return cmp.Or(cmp.Compare(a.ended, b.ended), bytes.Compare(a.trace[:], b.trace[:]))
		}).addTo(calls.Exemplars(), unit)
	}
	if config.Histogram.Disable {
		return
	}
	durations := w.addDurations(metrics.At(1), s, 0, labels, config.Histogram.Explicit.Buckets, unit)
	for _, e := range s.exemplars {
		e.addTo(durations.Exemplars(), unit)
	}
}

func (e exemplar) addTo(all pmetric.ExemplarSlice, unit time.Duration) {
	if e.trace.IsEmpty() {
		return
	}
	added := all.AppendEmpty()
	added.SetTraceID(e.trace)
	added.SetSpanID(e.span)
	added.SetTimestamp(e.ended)
	added.SetDoubleValue(float64(e.duration) / float64(unit))
}

// edgeLabels takes the values of a key: its client, whether it failed, its server, the connection's type, and each side's dimensions.
func (w *reportWriter) edgeLabels(values []string) pcommon.Map {
	labels, dimensions := pcommon.NewMap(), w.config.Graph.Dimensions
	putUnlessEmpty(labels, "client", values[0])
	labels.PutBool("failed", values[1] == "true")
	labels.PutStr(instanceLabel, w.instance)
	if len(values) == 2 {
		labels.PutBool(overflowLabel, true)
		return labels
	}
	labels.PutStr("server", values[2])
	labels.PutStr("connection_type", values[3])
	for i, name := range dimensions {
		putUnlessEmpty(labels, "client_"+name, values[4+i])
		putUnlessEmpty(labels, "server_"+name, values[4+len(dimensions)+i])
	}
	return labels
}

func (w *reportWriter) writeEdge(s *series) {
	const prefix = "traces_service_graph_request_"
	metrics, isNew := w.metricsOf("", "")
	if isNew {
		addSum(metrics, prefix+"total")
		addHistogram(metrics, prefix+"client", "s")
		addHistogram(metrics, prefix+"server", "s")
	}
	values := valuesOf([]byte(s.key))
	labels := w.edgeLabels(values)
	w.addCount(metrics.At(0), s, labels)
	for i := range s.histograms {
		w.addDurations(metrics.At(1+i), s, i, labels, w.config.Graph.LatencyHistogramBuckets, time.Second)
	}
	if values[1] != "true" {
		return
	}
	// A backend may refuse a metric that has no points.
	if metrics.Len() == 3 {
		addSum(metrics, prefix+"failed_total")
	}
	w.addCount(metrics.At(3), s, labels)
}

func addSum(to pmetric.MetricSlice, name string) {
	m := to.AppendEmpty()
	m.SetName(name)
	m.SetEmptySum().SetIsMonotonic(true)
	m.Sum().SetAggregationTemporality(pmetric.AggregationTemporalityCumulative)
}

func addHistogram(to pmetric.MetricSlice, name, unit string) {
	m := to.AppendEmpty()
	m.SetName(name)
	m.SetUnit(unit)
	m.SetEmptyHistogram().SetAggregationTemporality(pmetric.AggregationTemporalityCumulative)
}

type dataPoint interface {
	Attributes() pcommon.Map
	SetStartTimestamp(pcommon.Timestamp)
	SetTimestamp(pcommon.Timestamp)
	SetFlags(pmetric.DataPointFlags)
}

func (w *reportWriter) describe(point dataPoint, s *series, labels pcommon.Map) {
	labels.CopyTo(point.Attributes())
	point.SetStartTimestamp(min(pcommon.NewTimestampFromTime(s.began), w.now))
	point.SetTimestamp(w.now)
	point.SetFlags(pmetric.DefaultDataPointFlags.WithNoRecordedValue(w.areGone))
}

func (w *reportWriter) addCount(to pmetric.Metric, s *series, labels pcommon.Map) pmetric.NumberDataPoint {
	point := to.Sum().DataPoints().AppendEmpty()
	w.describe(point, s, labels)
	point.SetIntValue(0)
	if s.isReported {
		point.SetIntValue(int64(s.count))
	}
	return point
}

func (w *reportWriter) addDurations(to pmetric.Metric, s *series, which int, labels pcommon.Map, buckets []time.Duration, unit time.Duration) pmetric.HistogramDataPoint {
	point := to.Histogram().DataPoints().AppendEmpty()
	w.describe(point, s, labels)
	point.ExplicitBounds().EnsureCapacity(len(buckets))
	for _, bound := range buckets {
		point.ExplicitBounds().Append(float64(bound) / float64(unit))
	}
	h, count := s.histograms[which], s.count
	if !s.isReported {
		h, count = histogram{counts: make([]uint64, len(h.counts))}, 0
	}
	point.BucketCounts().FromRaw(h.counts)
	point.SetCount(count)
	point.SetSum(h.nanoseconds / float64(unit))
	return point
}
