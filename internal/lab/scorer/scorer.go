// Package scorer plays the contest's scorer: it serves the files, starts the three contestants,
// starts their clock, and judges the one report.
package scorer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// ErrNoReport marks a contest that ended without a report.
var ErrNoReport = errors.New("no report arrived")

// Result describes a contest that has ended, well or badly.
type Result struct {
	// Reports counts the reports that arrived. Score is that of the first.
	Reports int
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
	fleet     *testbed.Fleet
	inbox     inbox
	processes [3]*testbed.Process
	// running ends when any process does, with a cause that names it.
	running context.Context
	stop    context.CancelCauseFunc
	started time.Time
	// parameterErr holds the /setParameter calls that failed.
	parameterErr error
}

// Start serves the files, starts the processes, waits until all are ready, and sets their parameter.
// After success the caller must call Wait. After a failure nothing is left running.
func Start(ctx context.Context, cfg Config) (*Contest, error) {
	fleet, err := testbed.NewFleet()
	if err != nil {
		return nil, err
	}
	c := &Contest{cfg: cfg, fleet: fleet, inbox: inbox{arrived: make(chan struct{})}}
	c.running, c.stop = context.WithCancelCause(context.Background())
	if err := testbed.Try(func() { c.begin(ctx) }); err != nil {
		fleet.Close()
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
func (c *Contest) begin(ctx context.Context) {
	if c.cfg.Want == nil {
		c.cfg.Want = testbed.Must(gen.ReadAnswers(c.cfg.Dir))
	}
	source := testbed.Must(c.fleet.Serve(0, c.handler()))
	ctx, cancel := testbed.WithTimeout(ctx, cmp.Or(c.cfg.ReadyTimeout, time.Minute))
	defer cancel()
	untilExit, exited := context.WithCancelCause(ctx)
	defer exited(nil)
	defer context.AfterFunc(c.running, func() { exited(context.Cause(c.running)) })()

	order := c.cfg.Order
	if order == nil {
		order = []Role{Backend, Filter1, Filter2}
	}
	if !c.cfg.External {
		c.launch(untilExit, order)
	}
	for _, role := range order {
		testbed.Check(testbed.Until(untilExit, fmt.Sprintf("%s to be ready on port %d", role, c.cfg.Ports.HTTP[role]), func() (bool, error) {
			return c.get(untilExit, role, "/ready") == nil, nil
		}))
	}
	c.started = time.Now()
	for _, role := range order {
		if err := c.get(ctx, role, fmt.Sprint("/setParameter?port=", source.Port)); err != nil {
			// Another contestant may have failed the job already. The exits will say more than this error, so Wait reports both.
			c.stop(err)
			c.parameterErr = errors.Join(c.parameterErr, fmt.Errorf("setting the parameter of %s: %w", role, err))
		}
	}
}

func (c *Contest) launch(ctx context.Context, order []Role) {
	c.cfg.Ports.claim()
	for _, role := range order {
		process := testbed.Must(c.fleet.Start(c.cfg.spec(role)))
		c.processes[role] = process
		go func() { c.stop(cmp.Or(process.Wait().Failure(), fmt.Errorf("%s exited", role))) }()
		if c.cfg.Order != nil {
			testbed.Check(process.AwaitPort(ctx, c.cfg.Ports.HTTP[role]))
		}
	}
}

func (c *Contest) get(ctx context.Context, role Role, path string) error {
	_, err := testbed.Call(ctx, http.MethodGet, "http://"+testbed.Loopback(c.cfg.Ports.HTTP[role])+path, "")
	return err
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
	errs := []error{c.parameterErr}
	var result Result
	if !c.cfg.External {
		grace, cancel := testbed.WithTimeout(ctx, cmp.Or(c.cfg.ExitTimeout, time.Minute))
		defer cancel()
		for _, process := range c.processes {
			exit := process.WaitOrKill(grace)
			result.Exits = append(result.Exits, exit)
			errs = append(errs, exit.Failure())
		}
	} else {
		errs = append(errs, context.Cause(ctx))
	}
	c.fleet.Close()
	errs = append(errs, c.inbox.judge(&result, c.cfg.Want, c.started))
	return result, errors.Join(errs...)
}
