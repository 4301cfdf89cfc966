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

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

// lastError is safe for concurrent use.
type lastError struct{ err atomic.Pointer[error] }

func (l *lastError) set(err error) { l.err.Store(&err) }

func (l *lastError) get() error {
	if err := l.err.Load(); err != nil {
		return *err
	}
	return nil
}

// codeTooLarge, and the keys below, are from the server's jetstream_errors_generated.go.
const codeTooLarge = 10054

var remedies = map[jetstream.ErrorCode]string{
	10002: "the NATS account is full: raise its max_memory, or lower log::max_size_mib or log::replicas",
	10028: "the NATS account, or its server, is full: raise max_memory or max_memory_store, delete unused streams, or lower log::max_size_mib",
	10023: "the NATS servers are full: raise max_memory_store, or lower log::max_size_mib",
	10005: "too few NATS servers have room for the stream: check log::replicas, log::max_size_mib and max_memory_store",
	10026: "the NATS account is full: each node needs a consumer, so raise max_consumers",
	10027: "the NATS account is full: raise max_streams, or delete unused streams",
	10122: "the stream is too large for the NATS account: raise memory_max_stream_bytes, or lower log::max_size_mib",
	10120: "the NATS account has no JetStream limits for this log::replicas",
	10039: "the NATS account has no JetStream: enable it, or set domain if it is on another server",
	10076: "this NATS server has no JetStream: enable it, or set domain if it is on another server",
}

func codeOf(err error) jetstream.ErrorCode {
	if answer, ok := errors.AsType[*jetstream.APIError](err); ok {
		return answer.ErrorCode
	}
	return 0
}

// explain puts the cause and the remedy first.
func explain(err error) error {
	remedy := remedies[codeOf(err)]
	switch {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrNoResponders):
		remedy = "no JetStream answers: enable it, or check domain, and that the leaf node is connected"
	case strings.Contains(strings.ToLower(err.Error()), nats.MAX_ACCOUNT_CONNECTIONS_ERR): // it comes as text during the handshake
		remedy = "the NATS account is full: raise its max_connections"
	case remedy == "":
		return err
	}
	return fmt.Errorf("%s (%w)", remedy, err)
}

// deniedFor outlasts the time between tries of anything that is denied.
const deniedFor = 2 * (silenceLimit + retryPause)

// extra is something that a node can do without.
type extra string

const (
	removeConsumer extra = "its consumers are left for the server to remove"
	listStreams    extra = "it cannot warn of fleets with nearly its name"
	useOwnSubjects extra = "summaries: all takes far more traffic"
)

var (
	violation = regexp.MustCompile(`for (Publish|Subscription) to "([^"]+)"`)
	// drawn matches the end of a subject that is new for each connection or consumer.
	drawn = regexp.MustCompile(`^(_INBOX)\..*|^(.*\.CONSUMER\.(?:CREATE|DELETE|MSG\.NEXT)\.[^.]+)\..*`)
)

// denials are the permissions that this user has been found to lack. The server tells of those apart from the request.
type denials struct {
	options *NATSOptions

	mu sync.Mutex
	// needed has when each was last denied.
	needed       map[string]time.Time
	extras       map[extra]bool
	subscription bool
}

func newDenials(o *NATSOptions) *denials {
	return &denials{options: o, needed: map[string]time.Time{}, extras: map[extra]bool{}}
}

func (d *denials) add(err error) {
	verb, subject, own := "publish", err.Error(), subjectOf(d.options.Name)+"."
	if parts := violation.FindStringSubmatch(subject); parts != nil {
		if subject = drawn.ReplaceAllString(parts[2], "$1$2.>"); parts[1] != "Publish" {
			verb = "subscribe"
		}
	}
	var without extra
	switch {
	case strings.HasPrefix(subject, own):
		subject, without = own+"*", useOwnSubjects
	case strings.Contains(subject, ".CONSUMER.DELETE."):
		without = removeConsumer
	case strings.HasSuffix(subject, ".STREAM.LIST"):
		without = listStreams
	}
	permission := fmt.Sprintf("%s to %q", verb, subject)
	d.mu.Lock()
	defer d.mu.Unlock()
	if without == "" {
		d.needed[permission], d.subscription = time.Now(), d.subscription || verb == "subscribe"
	} else if !d.extras[without] {
		d.extras[without] = true
		d.options.Logger.Warn("The NATS user lacks a permission, so "+string(without), zap.String("permission", permission))
	}
}

func (d *denials) has(e extra) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.extras[e]
}

// takeSubscription reports whether one that is needed has been denied since the last call.
func (d *denials) takeSubscription() (was bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	was, d.subscription = d.subscription, false
	return was
}

func (d *denials) err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if maps.DeleteFunc(d.needed, func(_ string, at time.Time) bool { return time.Since(at) > deniedFor }); len(d.needed) == 0 {
		return nil
	}
	return fmt.Errorf("the NATS user lacks the permission to %s", strings.Join(slices.Sorted(maps.Keys(d.needed)), ", and to "))
}
