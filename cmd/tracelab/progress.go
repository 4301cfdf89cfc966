package main

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress is a bar on standard error. It draws nothing unless that is a terminal.
type progress struct {
	bar *progressbar.ProgressBar
}

const progressSteps = 1000

func newProgress(description string) progress {
	return progress{progressbar.NewOptions(progressSteps,
		progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetDescription(description),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish(),
	)}
}

// A bar that cannot be drawn is no reason to stop the work, so set and clear ignore errors.

func (p progress) set(fraction float64) { _ = p.bar.Set(int(fraction * progressSteps)) }

func (p progress) clear() { _ = p.bar.Finish() }
