package testbed

import (
	"os"
	"os/exec"
	"syscall"
)

func dieWithParent(*exec.Cmd) {}

func holdForks() (release func()) { return func() {} }

// watchRSS relies on the resource usage, which macOS gives in bytes.
func watchRSS(int) func(*os.ProcessState) int64 {
	return func(state *os.ProcessState) int64 {
		if usage, ok := state.SysUsage().(*syscall.Rusage); ok {
			return usage.Maxrss
		}
		return 0
	}
}
