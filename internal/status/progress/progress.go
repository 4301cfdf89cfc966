// Package progress shows how far long work is: as a bar on a terminal, and in plain lines elsewhere.
package progress

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const (
	// Unknown is the fraction of work whose size is not known.
	Unknown = -1
	// Redraw is how often a bar is worth drawing.
	Redraw = 200 * time.Millisecond

	steps, barWidth = 1000, 16
	// barRoom is the bar, its percentage, and the spaces around them.
	barRoom = barWidth + 10
)

// Meter shows the progress of one piece of work, and is safe for concurrent use.
// Output that cannot be written is no reason to stop the work, so it ignores errors.
type Meter struct {
	to    io.Writer
	name  string
	every time.Duration
	// terminal is nil unless to is a terminal.
	terminal *os.File

	mu sync.Mutex
	// bar is nil while none is drawn.
	bar      *progressbar.ProgressBar
	fraction float64
	text     string
	shown    time.Time
	closed   bool
}

// New returns a Meter whose plain lines begin with name, and are at least every apart. Work that ends sooner gets no line.
func New(to io.Writer, name string, every time.Duration) *Meter {
	m := &Meter{to: to, name: name, every: every, shown: time.Now()}
	if f, ok := to.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		m.terminal = f
		m.every = Redraw / 2
		m.shown = time.Time{}
	}
	return m
}

// IsBar reports whether it draws on a terminal.
func (m *Meter) IsBar() bool { return m.terminal != nil }

// Set takes a fraction from 0 to 1, or Unknown.
func (m *Meter) Set(fraction float64, text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if fraction == Unknown != (m.fraction == Unknown) {
		m.erase()
	}
	m.fraction, m.text = fraction, text
	if m.closed || time.Since(m.shown) < m.every {
		return
	}
	m.shown = time.Now()
	if m.IsBar() {
		m.draw()
	} else {
		fmt.Fprintf(m.to, "%s: %s\n", m.name, text)
	}
}

func (m *Meter) draw() {
	if m.bar == nil {
		most := steps
		if m.fraction == Unknown {
			most = -1
		}
		m.bar = progressbar.NewOptions(most, progressbar.OptionSetWriter(m.to), progressbar.OptionSetWidth(barWidth),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false), progressbar.OptionSetSpinnerChangeInterval(0),
			progressbar.OptionShowDescriptionAtLineEnd())
	}
	text := []rune(m.text)
	if columns, _, err := term.GetSize(int(m.terminal.Fd())); err == nil && columns > 0 { // a line that wraps cannot be drawn over
		text = text[:min(len(text), max(columns-barRoom, 0))]
	}
	_ = m.bar.Set(min(max(int(m.fraction*steps), 0), steps-1)) // A full bar would never be drawn again.
	m.bar.Describe(string(text))
}

func (m *Meter) erase() {
	if m.bar != nil {
		_ = m.bar.Clear()
		m.bar = nil
	}
}

// EndBar takes a bar away for good. Plain lines go on.
func (m *Meter) EndBar() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = m.IsBar()
	m.erase()
}

// Above returns a writer whose lines go above the bar, should they go to the same terminal.
func (m *Meter) Above(w io.Writer) io.Writer { return above{m, w} }

type above struct {
	meter *Meter
	w     io.Writer
}

func (a above) Write(p []byte) (int, error) {
	m := a.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	m.erase()
	n, err := a.w.Write(p)
	if m.IsBar() && !m.closed && m.text != "" && bytes.HasSuffix(p, []byte("\n")) {
		m.draw()
	}
	return n, err
}
