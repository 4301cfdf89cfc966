//go:build unix

package testbed

import "syscall"

// Freeze stops a process, and leaves its connections open.
func (p *Process) Freeze() error { return p.Signal(syscall.SIGSTOP) }

// Thaw lets it go on.
func (p *Process) Thaw() error { return p.Signal(syscall.SIGCONT) }
