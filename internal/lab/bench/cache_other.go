//go:build !linux

package bench

import (
	"errors"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

func evict([]string) { testbed.Check(errors.ErrUnsupported) }
