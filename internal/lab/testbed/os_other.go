//go:build !linux && !darwin

package testbed

import (
	"os"
	"os/exec"
)

func dieWithParent(*exec.Cmd) {}

func holdForks() (release func()) { return func() {} }

// watchRSS leaves peak memory unknown.
func watchRSS(int) func(*os.ProcessState) int64 {
	return func(*os.ProcessState) int64 { return 0 }
}
