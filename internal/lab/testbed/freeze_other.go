//go:build !unix

package testbed

import "errors"

// Freeze needs signals.
func (*Process) Freeze() error { return errors.ErrUnsupported }

// Thaw does too.
func (*Process) Thaw() error { return errors.ErrUnsupported }
