// Package chaos runs real collectors and a real NATS cluster under load, causes faults, and counts what is lost.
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

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

// Config describes a run.
type Config struct {
	// Collector and NATS are the programs.
	Collector, NATS string
	// Only names the scenarios to run.
	Only []string
	// Short shrinks the outages and the fleets.
	Short bool
	// Parallel is how many scenarios run at once.
	Parallel int
	Out      io.Writer
}

// errSkipped is the result of a scenario that this machine cannot run.
var errSkipped = errors.New("skipped")

// scenarios start in this order. The longest come first, and those that need the most CPU (clocks, steady and overload) lie apart.
var scenarios = []struct {
	name   string
	script func(*scenario)
}{
	{"clocks", clocks},
	{"all-errors", allErrors},
	{"nats-leader-stop", stopLeader},
	{"cut-cable", cutCable},
	{"reload", reload},
	{"rules", ruleThroughFaults},
	{"recall", recallAfterKill},
	{"backend-down", backendDown},
	{"steady", steady},
	{"rolling-restart", rollingRestart},
	{"kill", kill},
	{"nats-empty", restartNATS},
	{"partition", partition},
	{"scale", scale},
	{"skew", skew},
	{"overload", overload},
	{"nats-leader", killLeader},
	{"embedded-empty", restartEmbedded},
	{"kill-in-memory", killInMemory},
	{"credentials", credentials},
}

// Names lists the scenarios.
func Names() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// Run prints a row for each scenario, and fails unless each had its right outcome.
func Run(ctx context.Context, cfg Config) error {
	const row = "%-17s %6v %8v %5v %11v %6v  %s\n"
	fmt.Fprintf(cfg.Out, row, "scenario", "whole", "partial", "lost", "duplicated", "time", "outcome")
	var (
		running errgroup.Group
		mu      sync.Mutex
		failed  []string
		done    int
	)
	running.SetLimit(max(cfg.Parallel, 1))
	progress.Steps(ctx, 0, len(cfg.Only), "scenarios")
	for _, entry := range scenarios {
		if !slices.Contains(cfg.Only, entry.name) {
			continue
		}
		running.Go(func() error {
			ctx, cancel := testbed.WithTimeout(ctx, 4*time.Minute)
			defer cancel()
			s, began := &scenario{cfg: cfg}, time.Now()
			err := s.run(ctx, entry.script)
			mu.Lock()
			defer mu.Unlock()
			outcome := strings.Join(append([]string{"ok"}, s.notes...), "; ")
			if errors.Is(err, errSkipped) {
				outcome = err.Error()
			} else if err != nil {
				outcome = "FAILED: " + err.Error()
				failed = append(failed, entry.name)
			}
			fmt.Fprintf(cfg.Out, row, entry.name, s.tally.Whole, s.tally.Partial, s.tally.Lost, s.tally.Duplicated, time.Since(began).Round(time.Second), outcome)
			done++
			progress.Steps(ctx, done, len(cfg.Only), "scenarios")
			return nil
		})
	}
	if err := running.Wait(); err != nil || len(failed) == 0 {
		return err
	}
	return fmt.Errorf("these scenarios failed: %s", strings.Join(failed, ", "))
}
