// Package scorer plays the contest's scorer: it serves the files, starts the three contestants,
// starts their clock, and judges the one report.
package scorer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// ErrNoReport marks a contest that ended without a report.
var ErrNoReport = errors.New("no report arrived")

// Result describes a contest that has ended, well or badly.
type Result struct {
	// Reports counts the reports that arrived, and Report is the first.
	Reports int
	Report  gen.Answers
	Score   Score
	// Elapsed runs from the first /setParameter call to the report.
	Elapsed time.Duration
	// Exits is indexed by role. It is empty for external processes.
	Exits []testbed.Exit
}

// Play runs a whole contest: Start, then Wait.
func Play(ctx context.Context, cfg Config) (Result, error) {
	contest, err := Start(ctx, cfg)
	if err != nil {
		return Result{}, err
	}
	return contest.Wait(ctx)
}

// Contest is a contest whose clock is running.
type Contest struct {
	cfg       Config
	source    *testbed.Server
	inbox     inbox
	processes [3]*testbed.Process
	// running ends when any process does, with a cause that names it.
	running context.Context
	stop    context.CancelCauseFunc
	started time.Time
	// unset holds the /setParameter calls that failed.
	unset error
}

// Start serves the files, starts the processes, waits until all are ready, and sets their parameter.
// After success the caller must call Wait. After a failure nothing is left running.
func Start(ctx context.Context, cfg Config) (*Contest, error) {
	if cfg.Order != nil && !slices.Equal(slices.Sorted(slices.Values(cfg.Order)), roles) {
		return nil, errors.New("the start order must list each role once")
	}
	var err error
	if cfg.Want == nil {
		if cfg.Want, err = gen.ReadAnswers(cfg.Dir); err != nil {
			return nil, err
		}
	}
	c := &Contest{cfg: cfg, inbox: inbox{arrived: make(chan struct{})}}
	if c.source, err = testbed.Serve(0, c.handler()); err != nil {
		return nil, err
	}
	c.running, c.stop = context.WithCancelCause(context.Background())
	if err := c.begin(ctx); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *Contest) handler() http.Handler {
	mux := http.NewServeMux()
	files := testbed.FileServer(c.cfg.Dir)
	mux.Handle("/trace1.data", files)
	mux.Handle("/trace2.data", files)
	mux.Handle("POST /api/finished", &c.inbox)
	if c.cfg.Wrap != nil {
		return c.cfg.Wrap(mux)
	}
	return mux
}

// begin takes the contestants from nothing to a running clock.
func (c *Contest) begin(ctx context.Context) error {
	timeout := cmp.Or(c.cfg.ReadyTimeout, time.Minute)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("gave up after %s", timeout))
	defer cancel()
	untilExit, exited := context.WithCancelCause(ctx)
	defer exited(nil)
	defer context.AfterFunc(c.running, func() { exited(context.Cause(c.running)) })()

	order := c.cfg.Order
	if order == nil {
		order = []Role{Backend, Filter1, Filter2}
	}
	if !c.cfg.External {
		if err := c.launch(untilExit, order); err != nil {
			return err
		}
	}
	for _, role := range order {
		if err := pollReady(untilExit, role, c.cfg.Ports.HTTP[role], statusOK); err != nil {
			return err
		}
	}
	c.started = time.Now()
	for _, role := range order {
		err := setParameter(ctx, role, c.cfg.Ports.HTTP[role], c.source.Port)
		if err != nil {
			if c.cfg.External {
				return err
			}
			// Another contestant may have failed the job already. The exits will say more than this error.
			c.stop(err)
			c.unset = errors.Join(c.unset, err)
		}
	}
	return nil
}

func (c *Contest) launch(ctx context.Context, order []Role) (err error) {
	if c.cfg.Ports, err = c.cfg.Ports.claim(); err != nil {
		return err
	}
	for _, role := range order {
		process, err := testbed.Start(c.cfg.spec(role, c.cfg.Ports))
		if err != nil {
			return err
		}
		c.processes[role] = process
		go func() { c.stop(cmp.Or(process.Wait().Failure(), fmt.Errorf("%s exited", role))) }()
		if c.cfg.Order != nil {
			if err := pollReady(ctx, role, c.cfg.Ports.HTTP[role], anyStatus); err != nil {
				return err
			}
		}
	}
	return nil
}

// Process returns a role's process, so that a test can signal or kill it. It is nil if external.
func (c *Contest) Process(role Role) *testbed.Process { return c.processes[role] }

// Wait waits for the report and for every process to exit by itself, and leaves nothing running.
// The error is nil only if there was one exact report and every process exited with status 0.
// The result is filled in either way.
func (c *Contest) Wait(ctx context.Context) (Result, error) {
	select {
	case <-c.inbox.arrived:
	case <-c.running.Done():
	case <-ctx.Done():
	}
	errs := []error{c.unset}
	var result Result
	if !c.cfg.External {
		timeout := cmp.Or(c.cfg.ExitTimeout, time.Minute)
		grace, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not exit within %s", timeout))
		defer cancel()
		for _, process := range c.processes {
			exit := awaitExit(grace, process)
			result.Exits = append(result.Exits, exit)
			errs = append(errs, exit.Failure())
		}
	} else {
		errs = append(errs, context.Cause(ctx))
	}
	c.close()
	errs = append(errs, c.inbox.judge(&result, c.cfg.Want, c.started))
	return result, errors.Join(errs...)
}

// awaitExit lets a process exit by itself until ctx ends, and then kills it.
func awaitExit(ctx context.Context, process *testbed.Process) testbed.Exit {
	select {
	case <-process.Done():
	case <-ctx.Done():
	}
	select {
	case <-process.Done():
		return process.Wait()
	default:
		exit := process.Kill()
		exit.Err = fmt.Errorf("killed by the scorer: %w", context.Cause(ctx))
		return exit
	}
}

func (c *Contest) close() {
	c.stop(nil)
	for _, process := range c.processes {
		if process != nil {
			process.Kill()
		}
	}
	c.source.Close()
}
