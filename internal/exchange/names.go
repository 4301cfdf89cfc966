package exchange

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"go.uber.org/zap"
)

// FleetPrefix begins the name of a live fleet's log.
const FleetPrefix = "fleet-"

// watchNames warns of each fleet that is running under nearly this one's name, since a typo splits a fleet and nothing fails.
// It looks often at first, when the others are starting too, and then once a minute.
func watchNames(ctx context.Context, s *stream) {
	o := s.options
	ours, live := strings.CutPrefix(o.Name, FleetPrefix)
	warned := map[string]bool{}
	for every := time.Second; live && !s.denials.has(listStreams); every = min(2*every, time.Minute) {
		sleep(ctx, every)
		if ctx.Err() != nil {
			return
		}
		for _, theirs := range s.otherLogs(ctx, FleetPrefix) {
			if warned[theirs] || !isNear(ours, theirs) {
				continue
			}
			if info := s.infoOf(ctx, FleetPrefix+theirs); info != nil && info.State.Consumers > 0 {
				warned[theirs] = true
				o.Logger.Warn("Another fleet on this NATS has nearly this one's name. If that is a typo in fleet, traces are split between the two",
					zap.String("fleet", ours), zap.String("other", theirs), zap.Int("other_nodes", info.State.Consumers))
			}
		}
	}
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
