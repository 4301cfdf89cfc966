package exchange

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

// FleetPrefix begins the name of a live fleet's log.
const FleetPrefix = "fleet-"

// watchNames warns of each fleet that is running under nearly this one's name, since a typo splits a fleet and nothing fails.
// It looks often at first, when the others are starting too, and then once a minute.
func watchNames(ctx context.Context, c *connection, o *NATSOptions) {
	ours, live := strings.CutPrefix(o.Name, FleetPrefix)
	warned := map[string]bool{}
	for every := time.Second; live && !c.denials.has(listStreams); every = min(2*every, time.Minute) {
		pause(ctx, every)
		if ctx.Err() != nil {
			return
		}
		// If a request fails, so does the log, which says why.
		js := c.client.Load().js
		for name := range js.StreamNames(ctx, jetstream.WithStreamListSubject(subjectOf("*"))).Name() {
			theirs, isFleet := strings.CutPrefix(name, streamPrefix+FleetPrefix)
			if !isFleet || warned[theirs] || !isNear(ours, theirs) {
				continue
			}
			if nodes := countNodes(ctx, js, FleetPrefix+theirs); nodes > 0 {
				warned[theirs] = true
				o.Logger.Warn("Another fleet on this NATS has nearly this one's name. If that is a typo in fleet, traces are split between the two",
					zap.String("fleet", ours), zap.String("other", theirs), zap.Int("other_nodes", nodes))
			}
		}
	}
}

// countNodes lists one stream, which takes no permission that names it. A list of them all could be over
// max_payload, and a leaf node would hang up on that.
func countNodes(ctx context.Context, js jetstream.JetStream, name string) (nodes int) {
	for info := range js.ListStreams(ctx, jetstream.WithStreamListSubject(subjectOf(name))).Info() {
		nodes += info.State.Consumers
	}
	return nodes
}

// isNear allows for case, and for one slip or one swap. Any two slips would take in prod-eu and prod-us.
func isNear(a, b string) bool {
	if a == b {
		return false
	}
	a, b = strings.ToLower(a), strings.ToLower(b)
	slips := levenshtein.ComputeDistance(a, b)
	if slips == 2 && slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b)))) {
		slips = 1
	}
	return slips <= min(1, max(len(a), len(b))/2)
}
