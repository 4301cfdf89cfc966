// Package status is what processors and jobs tell the status page. They state
// facts; the page judges them and puts them into words.
package status

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// Source is a live processor or a job. Its methods are called from any
// goroutine, about once a second, and must not wait for the network.
type Source interface {
	// Snapshot returns nothing that the source changes afterwards.
	Snapshot() Snapshot
}

// Fleet is a live processor, which can also ask and change its whole fleet. These methods may wait, and may be called after it is hidden.
// The id of a change is drawn at random, and is the same for each Fleet that gets that change.
type Fleet interface {
	Source
	Explain(context.Context, pcommon.TraceID) (FleetAnswers[TraceFindings], error)
	// Survey leaves out the nodes that have said goodbye.
	Survey(context.Context) FleetAnswers[Report]
	Recall(ctx context.Context, id uint64, traces []pcommon.TraceID) (FleetAnswers[*wire.Answer], error)
	// AddRule takes a policy in JSON, and replaces any rule with that name.
	AddRule(id uint64, name string, length time.Duration, policy []byte) error
	EndRule(name string) (found bool, err error)
}

// Page is an extension that shows sources. It takes them before its own Start too.
type Page interface {
	// Show adds a source until hide is called. Once hide has returned, the source is not called again.
	Show(id string, source Source) (hide func())
}

// Show adds a source to each of the collector's pages, if it has any.
func Show(host component.Host, id string, source Source) (hide func()) {
	var hides []func()
	for _, extension := range host.GetExtensions() {
		if page, ok := extension.(Page); ok {
			hides = append(hides, page.Show(id, source))
		}
	}
	return func() {
		for _, hide := range hides {
			hide()
		}
	}
}

// Seconds is a duration as JSON has it.
type Seconds float64

// In converts a duration.
func In(d time.Duration) Seconds { return Seconds(d.Seconds()) }

// Duration converts back.
func (s Seconds) Duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }
