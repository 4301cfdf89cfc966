package status

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"

	"github.com/tailbatch/tailbatch/internal/status"
)

// A plot is drawn in a square with this side, which the page stretches.
const plotSide = 1000

type plot struct {
	Title string
	// Top labels the upper edge, and Now is the latest value.
	Top, Now string
	// Length is how long ago the left edge is.
	Length status.Seconds
	// Path is an SVG path, which breaks where there is no value.
	Path string
}

func newPlot(title, unit string, points []point, value func(*point) *float64) plot {
	p, top := plot{Title: title, Now: noRate}, 0.0
	if len(points) == 0 {
		return p
	}
	for i := range points {
		if v := value(&points[i]); v != nil {
			top = max(top, roundUp(*v))
		}
	}
	first, last := points[0].At, &points[len(points)-1]
	p.Length = status.In(last.At.Sub(first))
	if top > 0 {
		p.Top = number(top) + unit
	}
	if v := value(last); v != nil {
		p.Now = number(*v) + unit
	}
	var path []byte
	for i, command := 0, 'M'; i < len(points); i++ {
		v := value(&points[i])
		if v == nil {
			command = 'M'
			continue
		}
		x := plotSide * points[i].At.Sub(first).Seconds() / max(float64(p.Length), 1e-3)
		path = fmt.Appendf(path, "%c%d %d", command, int64(x), int64(plotSide*(1-*v/top)))
		command = 'L'
	}
	p.Path = string(path)
	return p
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

// Plots draws this node's history.
func (r report) Plots() []plot {
	received := func(p *point) *float64 { return &p.Received }
	if r.Live == nil {
		return []plot{newPlot("Spans read", "/s", r.History, received)}
	}
	return []plot{
		newPlot("Spans in", "/s", r.History, received),
		newPlot("Spans kept", "/s", r.History, func(p *point) *float64 { return &p.Kept }),
		newPlot("Keep rate", "%", r.History, func(p *point) *float64 { return p.KeepRate }),
	}
}
