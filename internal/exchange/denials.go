package exchange

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

// deniedFor outlasts the time between tries of anything that is denied.
const deniedFor = 2 * (silenceLimit + retryPause)

// An optionalPermission is a permission that a node can do without. Its text says what is then lost.
type optionalPermission string

const (
	removeConsumer optionalPermission = "its consumers are left for the server to remove"
	listStreams    optionalPermission = "it cannot warn of fleets with nearly its name, or find the streams of dead jobs"
	removeStreams  optionalPermission = "the streams of jobs that have ended are left on NATS"
	changeReplicas optionalPermission = "the stream keeps the number of replicas that it has"
	useOwnSubjects optionalPermission = "summaries: all takes far more traffic, and a job with several readers is slower"
)

var (
	violation = regexp.MustCompile(`for (Publish|Subscription) to "([^"]+)"`)
	// randomSuffix matches the end of a subject that is new for each connection or consumer.
	randomSuffix = regexp.MustCompile(`^(_INBOX)\..*|^(.*\.CONSUMER\.(?:CREATE|DELETE|MSG\.NEXT)\.[^.]+)\..*`)
)

// denials are what this user has been refused: permissions, and room for a subscription. The server tells of those apart from the request.
type denials struct {
	options *NATSOptions
	// changingReplicas is set during the one kind of update to the stream that a node can do without.
	changingReplicas atomic.Bool

	mu sync.Mutex
	// needed has the time at which each required permission was last denied.
	needed   map[string]time.Time
	optional map[optionalPermission]bool
	// lostSubscription says that one which is needed has been denied since the last dial.
	lostSubscription bool
	// full is when the account last had no room for a subscription.
	full time.Time
}

func newDenials(o *NATSOptions) *denials {
	return &denials{options: o, needed: map[string]time.Time{}, optional: map[optionalPermission]bool{}}
}

func (d *denials) add(err error) {
	verb, subject, own := "publish", err.Error(), subjectOf(d.options.Name)+"."
	if parts := violation.FindStringSubmatch(subject); parts != nil {
		subject = randomSuffix.ReplaceAllString(parts[2], "$1$2.>")
		if parts[1] != "Publish" {
			verb = "subscribe"
		}
	}
	var without optionalPermission
	switch {
	case strings.HasPrefix(subject, own):
		subject, without = own+"*", useOwnSubjects
	case strings.Contains(subject, ".CONSUMER.DELETE."):
		without = removeConsumer
	case strings.Contains(subject, ".STREAM.UPDATE.") && d.changingReplicas.Load():
		without = changeReplicas
	case strings.Contains(subject, ".STREAM.DELETE."):
		without = removeStreams
	case strings.HasSuffix(subject, ".STREAM.NAMES"), strings.HasSuffix(subject, ".STREAM.LIST"):
		without = listStreams
	}
	permission := fmt.Sprintf("%s to %q", verb, subject)
	d.mu.Lock()
	defer d.mu.Unlock()
	if without == "" {
		d.needed[permission] = time.Now()
		d.lostSubscription = d.lostSubscription || verb == "subscribe"
	} else if !d.optional[without] {
		d.optional[without] = true
		d.options.Logger.Warn("The NATS user lacks a permission, so "+string(without), zap.String("permission", permission))
	}
}

func (d *denials) addFull() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.full = time.Now()
	d.lostSubscription = true
}

func (d *denials) has(e optionalPermission) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.optional[e]
}

// takeLostSubscription reports whether one that is needed has been denied since the last call.
func (d *denials) takeLostSubscription() (was bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	was = d.lostSubscription
	d.lostSubscription = false
	return was
}

func (d *denials) err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.full) <= deniedFor {
		return errors.New("the NATS account is full: raise its max_subscriptions, since each node needs three")
	}
	maps.DeleteFunc(d.needed, func(_ string, at time.Time) bool { return time.Since(at) > deniedFor })
	if len(d.needed) == 0 {
		return nil
	}
	return fmt.Errorf("the NATS user lacks the permission to %s", strings.Join(slices.Sorted(maps.Keys(d.needed)), ", and to "))
}
