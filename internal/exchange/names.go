package exchange

import (
	"context"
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
		if pause(ctx, every); ctx.Err() != nil {
			return
		}
		// If the list fails, so does the log, which says why.
		for info := range c.client.Load().js.ListStreams(ctx, jetstream.WithStreamListSubject(subjectOf("*"))).Info() {
			theirs, isFleet := strings.CutPrefix(info.Config.Name, streamPrefix+FleetPrefix)
			if isFleet && info.State.Consumers > 0 && isNear(ours, theirs) && !warned[theirs] {
				warned[theirs] = true
				o.Logger.Warn("Another fleet on this NATS has nearly this one's name. If that is a typo in fleet, traces are split between the two",
					zap.String("fleet", ours), zap.String("other", theirs), zap.Int("other_nodes", info.State.Consumers))
			}
		}
	}
}

// isNear allows for two slips, such as a swap of two letters, if they leave half of the name.
func isNear(a, b string) bool {
	slips := levenshtein.ComputeDistance(strings.ToLower(a), strings.ToLower(b))
	return a != b && slips <= min(2, max(len(a), len(b))/2)
}
