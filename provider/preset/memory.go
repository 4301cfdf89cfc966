package preset

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// fixedMiB is what a collector takes whatever its window: the program, an idle heap and the requests on their way out.
	fixedMiB = 160
	// leastMiB leaves a window that takes the usual requests.
	leastMiB = 256
	// unlimitedWindowMiB is the processor's own default.
	unlimitedWindowMiB = 512
	largestWindowMiB   = 1 << 20
)

// windowMiB is the max_memory_mib that fits in limitMiB or, if that is empty, in the container.
//
// With its garbage a window takes twice its limit, and recall and the requests in flight take half of it again.
// The Helm chart works out GOMEMLIMIT from the same share.
func windowMiB(limitMiB string, container func() (bytes uint64, err error)) (int, error) {
	limit, err := strconv.ParseUint(limitMiB, 10, 32)
	if limitMiB == "" {
		limit, err = container()
		limit >>= 20
		switch {
		case errors.Is(err, memlimit.ErrNoLimit), errors.Is(err, memlimit.ErrNoCgroup), errors.Is(err, memlimit.ErrCgroupsNotSupported):
			return unlimitedWindowMiB, nil
		case err != nil:
			return 0, fmt.Errorf("set it, since the container's limit cannot be read: %w", err)
		}
	} else if err != nil {
		return 0, errors.New("it must be a whole number of MiB, with no unit")
	}
	if limit < leastMiB {
		return 0, fmt.Errorf("the gateway needs %d MiB of memory, and has %d", leastMiB, limit)
	}
	return int(min((limit-fixedMiB)*2/5, largestWindowMiB)), nil
}

// readRequestSize takes a number of MiB, and gives it in a unit of which a MiB has perMiB.
func readRequestSize(perMiB int64) func(string) (any, error) {
	const mostMiB = 1024
	return parsed(fmt.Sprintf("a whole number of MiB from 1 to %d, with no unit", mostMiB), func(text string) (int64, error) {
		mib, err := strconv.ParseInt(text, 10, 64)
		if mib < 1 || mib > mostMiB {
			return 0, strconv.ErrRange
		}
		return mib * perMiB, err
	})
}
