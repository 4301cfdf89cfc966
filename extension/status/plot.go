package status

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// A plot is drawn in a box of historyPoints by plotHeight, which the page stretches.
const plotHeight = 100

type plot struct {
	Title string
	// Top labels the upper edge, and Now is the latest value.
	Top, Now string
	// Line is the points of an SVG polyline. The newest is at the right edge.
	Line string
}

func newPlot(title, unit string, values []float64) plot {
	if len(values) == 0 {
		return plot{Title: title, Now: "no data yet"}
	}
	top := roundUp(slices.Max(values))
	var line strings.Builder
	for i, value := range values {
		fmt.Fprintf(&line, "%d,%.1f ", historyPoints-len(values)+i+1, plotHeight*(1-value/top))
	}
	return plot{Title: title, Top: number(top) + unit, Now: number(values[len(values)-1]) + unit, Line: line.String()}
}

// roundUp returns the least of 1, 2, 5, 10, 20 and so on that is not below value.
func roundUp(value float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(max(value, 1))))
	for _, step := range []float64{1, 2, 5} {
		if step*power >= value {
			return step * power
		}
	}
	return 10 * power
}

func number(value float64) string {
	if value >= 100 {
		return humanize.Comma(int64(math.Round(value)))
	}
	return humanize.Ftoa(math.Round(value*10) / 10)
}

// keepRatePeriod spans several heartbeats, since dropped spans leave in a burst at each.
const keepRatePeriod = 4 * time.Second

// keepRate is in percent, at the last of the points.
func keepRate(points []point) float64 {
	var kept, dropped float64
	for _, p := range slices.Backward(points) {
		if points[len(points)-1].At.Sub(p.At) >= keepRatePeriod {
			break
		}
		kept, dropped = kept+p.Kept, dropped+p.Dropped
	}
	return 100 * (kept / max(kept+dropped, 1e-9))
}

// Plots draws the history. The keep rate is of the spans that were decided, which came in a window earlier.
func (r report) Plots() []plot {
	var received, kept, share []float64
	for i, p := range r.History {
		received, kept, share = append(received, p.Received), append(kept, p.Kept), append(share, keepRate(r.History[:i+1]))
	}
	if r.Live == nil {
		return []plot{newPlot("Spans read", "/s", received)}
	}
	return []plot{newPlot("Spans in", "/s", received), newPlot("Spans kept", "/s", kept), newPlot("Keep rate", "%", share)}
}
