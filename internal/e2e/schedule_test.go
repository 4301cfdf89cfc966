//go:build unix

package e2e

import (
	"runtime"
	"testing"
)

// One limit, as -parallel sets it, either leaves the CPU idle while tests wait, or lets tests that compute starve
// the collectors of the others. So TestMain lifts that limit, and each kind of test has a limit of its own.
//
// A test calls waits or computes in place of t.Parallel. One whose subtests do so calls t.Parallel, since it would
// otherwise hold a slot that they need. The time that go test reports for a test includes its wait for a slot.
var (
	waitingSlots   = make(chan struct{}, 6*runtime.GOMAXPROCS(0))
	computingSlots = make(chan struct{}, 1+runtime.GOMAXPROCS(0))
)

// waits runs a test that spends most of its time waiting for a window or a timeout beside many others.
func waits(t *testing.T) { takeSlot(t, waitingSlots) }

// computes runs a test that keeps a core busy beside a few others.
func computes(t *testing.T) { takeSlot(t, computingSlots) }

func takeSlot(t *testing.T, slots chan struct{}) {
	t.Parallel()
	slots <- struct{}{}
	t.Cleanup(func() { <-slots })
}
