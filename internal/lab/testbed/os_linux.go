package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const rssSampleInterval = 20 * time.Millisecond

// dieWithParent keeps a parent that crashes from leaving children on its ports.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// holdForks keeps this process from starting children. A child has a copy of every open listener until it has
// executed its program, which on a busy machine is long enough to keep a port from the one that it was checked for.
func holdForks() (release func()) {
	syscall.ForkLock.RLock()
	return syscall.ForkLock.RUnlock
}

// watchRSS follows a child that has just started. Call the result once, when the child has ended.
//
// Linux reports the greater of the child's peak and the peak that its parent had when it forked.
// A figure above the parent's is therefore exact. Otherwise the child's own high-water mark has to do:
// it vanishes at exit, so it is sampled, and can miss growth in the last interval.
func watchRSS(pid int) func(*os.ProcessState) int64 {
	// The kernel's counters are per CPU and lag a little, so the two figures need not agree to the page.
	const slack = 4 << 20
	inherited := highWaterMark(os.Getpid()) + slack

	stop, sampled := make(chan struct{}), make(chan int64)
	go func() {
		ticker := time.NewTicker(rssSampleInterval)
		defer ticker.Stop()
		var peak int64
		for {
			peak = max(peak, highWaterMark(pid))
			select {
			case <-ticker.C:
			case <-stop:
				sampled <- peak
				return
			}
		}
	}()
	return func(state *os.ProcessState) int64 {
		close(stop)
		peak := <-sampled
		if usage, ok := state.SysUsage().(*syscall.Rusage); ok && usage.Maxrss<<10 > inherited {
			return max(peak, usage.Maxrss<<10)
		}
		return peak
	}
}

// highWaterMark returns the peak RSS of a running process in bytes, or zero if it has ended.
func highWaterMark(pid int) int64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0
	}
	_, value, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	if _, err := fmt.Sscan(value, &kib); err != nil {
		return 0
	}
	return kib << 10
}
