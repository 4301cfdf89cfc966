package testbed

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one scrape.
type Metrics map[string]*dto.MetricFamily

// MetricsURL is where Prometheus would scrape.
func (n *Node) MetricsURL() string { return n.metricsURL }

// Scrape reads the node's metrics.
func (n *Node) Scrape(ctx context.Context) (Metrics, error) {
	text, err := Call(ctx, http.MethodGet, n.metricsURL, "")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(text))
}

// Sum adds up the series of a metric that have all the labels, each written key=value.
// A name without the collector's prefix is one of the tailbatch processor's.
func (m Metrics) Sum(name string, labels ...string) (float64, error) {
	if !strings.HasPrefix(name, "otelcol_") {
		name = "otelcol_processor_tailbatch_" + name
	}
	sum, found := 0.0, false
	for _, series := range m[name].GetMetric() {
		lacks := func(label string) bool {
			return !slices.ContainsFunc(series.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName()+"="+l.GetValue() == label })
		}
		if !slices.ContainsFunc(labels, lacks) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			found = true
		}
	}
	if !found {
		return 0, fmt.Errorf("there is no metric %s with the labels %q", name, labels)
	}
	return sum, nil
}

// SumMetric scrapes the nodes, and adds up a metric.
func SumMetric(ctx context.Context, nodes []*Node, name string, labels ...string) (float64, error) {
	var total float64
	for _, n := range nodes {
		metrics, err := n.Scrape(ctx)
		if err != nil {
			return 0, err
		}
		sum, err := metrics.Sum(name, labels...)
		if err != nil {
			return 0, fmt.Errorf("node %s: %w", n.Name, err)
		}
		total += sum
	}
	return total, nil
}

// AwaitMetric waits until the nodes' sum of a metric is want.
func AwaitMetric(ctx context.Context, nodes []*Node, want float64, name string, labels ...string) error {
	return Until(ctx, fmt.Sprintf("%s%q to be %v", name, labels, want), func() (bool, error) {
		sum, err := SumMetric(ctx, nodes, name, labels...)
		return sum == want, err
	})
}

// AwaitPeers waits until each of the nodes waits for all the others, and for nobody else.
func AwaitPeers(ctx context.Context, nodes []*Node) error {
	return AwaitMetric(ctx, nodes, float64(len(nodes)*(len(nodes)-1)), "peers")
}

// AwaitEmpty waits until the nodes hold no span, in a window or on its way out.
func AwaitEmpty(ctx context.Context, nodes []*Node) error {
	for _, queue := range [][]string{{"queue_bytes", "stage=ingest"}, {"window_spans"}, {"queue_bytes", "stage=export"}} {
		if err := AwaitMetric(ctx, nodes, 0, queue[0], queue[1:]...); err != nil {
			return err
		}
	}
	return nil
}
