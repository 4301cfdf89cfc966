// Package chaos runs real collectors and a real NATS cluster under load, does them harm, and counts what is lost.
package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tailbatch/tailbatch/internal/status/progress"
)

// Config describes a run.
type Config struct {
	// Collector and NATS are the programs.
	Collector, NATS string
	// Only names the scenarios to run. Empty means all.
	Only []string
	// Short shrinks the outages and the fleets.
	Short bool
	// Parallel is how many scenarios run at once.
	Parallel int
	Out      io.Writer
}

const scenarioTimeout = 4 * time.Minute

// errSkipped is a scenario that this machine cannot run.
var errSkipped = errors.New("skipped")

// Names lists the scenarios.
func Names() []string {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// Run prints a row for each scenario, and fails unless each had its right outcome.
func Run(ctx context.Context, cfg Config) error {
	for _, name := range cfg.Only {
		if !slices.Contains(Names(), name) {
			return fmt.Errorf("there is no scenario %q: choose from %s", name, strings.Join(Names(), ", "))
		}
	}
	const row = "%-17s %6v %8v %5v %11v  %s\n"
	fmt.Fprintf(cfg.Out, row, "scenario", "whole", "partial", "lost", "duplicated", "outcome")
	var (
		running errgroup.Group
		mu      sync.Mutex
		failed  []string
		done    int
	)
	running.SetLimit(max(cfg.Parallel, 1))
	chosen := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return len(cfg.Only) > 0 && !slices.Contains(cfg.Only, s.name) })
	progress.Steps(ctx, 0, len(chosen), "scenarios")
	for _, s := range chosen {
		running.Go(func() error {
			ctx, cancel := context.WithTimeoutCause(ctx, scenarioTimeout, fmt.Errorf("timed out after %v", scenarioTimeout))
			defer cancel()
			r := &rig{Config: cfg, ctx: ctx}
			err := r.play(s.run)
			mu.Lock()
			defer mu.Unlock()
			outcome := strings.Join(append([]string{"ok"}, r.notes...), "; ")
			if errors.Is(err, errSkipped) {
				outcome = err.Error()
			} else if err != nil {
				outcome, failed = "FAILED: "+err.Error(), append(failed, s.name)
			}
			fmt.Fprintf(cfg.Out, row, s.name, r.tally.Whole, r.tally.Partial, r.tally.Lost, r.tally.Duplicated, outcome)
			done++
			progress.Steps(ctx, done, len(chosen), "scenarios")
			return nil
		})
	}
	if err := running.Wait(); err != nil || len(failed) == 0 {
		return err
	}
	return fmt.Errorf("these scenarios failed: %s", strings.Join(failed, ", "))
}
