package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// ProcessSpec describes a process to start.
type ProcessSpec struct {
	// Name stands for the process in messages.
	Name string
	Path string
	Args []string
	// Env holds KEY=value entries that add to this process's environment. The last for a key wins.
	// Unless it sets XDG_STATE_HOME, that is a folder which ends with the process, so that no journal lands in the user's own.
	Env []string
	// Stdin, if set, is the standard input.
	Stdin *os.File
}

// Exit describes a process that has ended.
type Exit struct {
	Name string
	// Err is nil if the process exited with status 0.
	Err error
	// Code is the exit status, or -1 if a signal ended the process.
	Code int
	// CPU is user and system time over the process's whole life.
	CPU time.Duration
	// PeakRSS is the most resident memory in bytes, or zero if it is not known.
	PeakRSS        int64
	Stdout, Stderr string
}

// Failure returns nil after a clean exit, and otherwise an error that quotes the end of standard error.
func (e Exit) Failure() error {
	if e.Err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w%s", e.Name, e.Err, quoteEnd(e.Stderr, 15))
}

// quoteEnd returns the last n lines of a log, each indented on a new line.
func quoteEnd(log string, n int) (quote string) {
	lines := strings.FieldsFunc(log, func(r rune) bool { return r == '\n' })
	for _, line := range lines[max(0, len(lines)-n):] {
		quote += "\n    " + line
	}
	return quote
}

// Process is a started process. Its methods are safe for concurrent use.
type Process struct {
	name           string
	cmd            *exec.Cmd
	stdout, stderr capture
	done           chan struct{}
	exit           Exit
}

// Start starts a process. The caller must see that it ends, by Wait or Kill.
func Start(spec ProcessSpec) (*Process, error) {
	state, err := os.MkdirTemp("", "tailbatch-state-")
	if err != nil {
		return nil, err
	}
	p := &Process{name: spec.Name, cmd: exec.Command(spec.Path, spec.Args...), done: make(chan struct{})}
	p.cmd.Env = slices.Concat(os.Environ(), []string{"XDG_STATE_HOME=" + state}, spec.Env)
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stderr
	p.cmd.WaitDelay = time.Second // A grandchild may hold the pipes open.
	if spec.Stdin != nil {
		p.cmd.Stdin = spec.Stdin
	}
	dieWithParent(p.cmd)
	if err := p.cmd.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting %s: %w", spec.Name, err), os.Remove(state))
	}
	peakRSS := watchRSS(p.cmd.Process.Pid)
	go func() {
		defer close(p.done)
		err := p.cmd.Wait()
		_ = os.RemoveAll(state) // Anything that is left lies in the system's temporary folder.
		ended := p.cmd.ProcessState
		p.exit = Exit{
			Name:    spec.Name,
			Err:     err,
			Code:    ended.ExitCode(),
			CPU:     ended.UserTime() + ended.SystemTime(),
			PeakRSS: peakRSS(ended),
			Stdout:  p.stdout.String(),
			Stderr:  p.stderr.String(),
		}
	}()
	return p, nil
}

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the process to end. It may be called many times.
func (p *Process) Wait() Exit {
	<-p.done
	return p.exit
}

// Kill ends the process if it is still running, and waits for it.
func (p *Process) Kill() Exit {
	_ = p.cmd.Process.Kill() // It fails only if the process has ended.
	return p.Wait()
}

// WaitOrKill lets the process end by itself until ctx ends, and then kills it.
func (p *Process) WaitOrKill(ctx context.Context) Exit {
	defer context.AfterFunc(ctx, func() { p.Kill() })()
	exit := p.Wait()
	if ctx.Err() != nil && exit.Code == -1 {
		exit.Err = fmt.Errorf("killed: %w", context.Cause(ctx))
	}
	return exit
}

// Stop sends SIGTERM, and waits for a clean exit.
func (p *Process) Stop(ctx context.Context) error {
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return p.WaitOrKill(ctx).Failure()
}

// Until waits for a condition, and fails if the process ends first.
func (p *Process) Until(ctx context.Context, what string, holds func() bool) error {
	return Until(ctx, p.name+" "+what, func() (bool, error) {
		select {
		case <-p.done:
			return false, errors.Join(errors.New("it has exited"), p.exit.Failure())
		default:
			return holds(), nil
		}
	})
}

// AwaitLog waits until the process has written a text to standard error that many times.
func (p *Process) AwaitLog(ctx context.Context, text string, times int) error {
	return p.Until(ctx, fmt.Sprintf("to log %q", text), func() bool { return strings.Count(p.Stderr(), text) >= times })
}

// AwaitPort waits until a loopback port takes connections.
func (p *Process) AwaitPort(ctx context.Context, port int) error {
	return p.Until(ctx, "to listen", func() bool {
		conn, err := net.Dial("tcp", Loopback(port))
		return err == nil && conn.Close() == nil
	})
}

// Signal sends the process a signal.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Usage is what a running process has used so far.
type Usage struct {
	CPU time.Duration
	RSS int64
}

// Add adds the usage of another process.
func (u *Usage) Add(other Usage) {
	u.CPU += other.CPU
	u.RSS += other.RSS
}

// Usage works only on Linux.
func (p *Process) Usage() (Usage, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.cmd.Process.Pid))
	if err != nil {
		return Usage{}, err
	}
	// As proc_pid_stat(5) counts them, fields start at 3 after the name, and times are in hundredths of a second.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	var user, system, pages int64
	_, err = fmt.Sscan(fields[14-3]+" "+fields[15-3]+" "+fields[24-3], &user, &system, &pages)
	return Usage{CPU: time.Duration(user+system) * 10 * time.Millisecond, RSS: pages * int64(os.Getpagesize())}, err
}

// Stderr returns what the process has written to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// capture is a buffer that can be read while a process writes to it.
type capture struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.buf.Write(p)
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.buf.String()
}
