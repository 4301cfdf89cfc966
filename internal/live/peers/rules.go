package peers

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// MaxAddedRules is how many rules may be added.
	MaxAddedRules = evidence.MaxRules / 2
	// mostEnded are remembered, so that a node which was away cannot bring one back.
	mostEnded = 256
	// endTolerance is how much later than ours a peer's end may be before it is told better.
	endTolerance = 2 * time.Second
)

// ErrTooManyRules is why a rule was not added.
var ErrTooManyRules = fmt.Errorf("there are %d rules already, which is the most; end one first", MaxAddedRules)

// RulesConfig sets up Rules.
type RulesConfig struct {
	// Every is how often a rule is repeated.
	Every time.Duration
	// Started is the time of day when the core's clock was 0. Only storage needs it.
	Started time.Time
	Logger  *zap.Logger
}

// Rules has the policies that operators add for a while, and keeps them the same across the fleet.
// Nothing in it but the Matcher is safe for concurrent use.
//
// A rule is told by its id and the time that it has left, so clocks need not agree. It is repeated for as long as it holds,
// for nodes that join. Its end only ever moves earlier, so messages may come in any order, and more than once.
type Rules struct {
	config RulesConfig
	// Matcher holds nil while no rule holds.
	Matcher atomic.Pointer[policy.Matcher]
	// all is oldest first.
	all []*rule
	// stored is when storage last had those that hold.
	now, stored time.Duration
}

type rule struct {
	wire.Rule
	// parsed is nil if only a later release can read the policy.
	parsed      *policy.Config
	ends, heard time.Duration
	spans       int64
	// holds is what the Matcher has. guessed: its end rests on the time of day of NATS or of this node, so a peer's word goes first.
	holds, guessed   bool
	untold, unstored bool
}

// NewRules returns an empty book.
func NewRules(c RulesConfig) *Rules { return &Rules{config: c} }

func (b *Rules) find(id uint64) *rule {
	if i := slices.IndexFunc(b.all, func(r *rule) bool { return r.ID == id }); i >= 0 {
		return b.all[i]
	}
	return nil
}

func (b *Rules) count(holds func(*rule) bool) int {
	return len(slices.DeleteFunc(slices.Clone(b.all), func(r *rule) bool { return !holds(r) }))
}

// Add takes a rule whose policy ParseRule accepts. It ends any other with that name.
func (b *Rules) Add(now time.Duration, added wire.Rule) error {
	if b.count(func(r *rule) bool { return r.holds && r.Name != added.Name }) >= MaxAddedRules {
		return ErrTooManyRules
	}
	if b.find(added.ID) == nil { // or else another pipeline's processor has told of it
		b.End(now, added.Name)
		b.all = append(b.all, &rule{Rule: added, ends: now + added.Remaining, heard: now, untold: true, unstored: true})
		b.apply(now)
	}
	return nil
}

// End reports whether a rule had that name.
func (b *Rules) End(now time.Duration, name string) (found bool) {
	for _, r := range b.all {
		if r.holds && r.Name == name {
			r.ends, r.guessed, found = now, false, true
		}
	}
	b.apply(now)
	return found
}

// Hear takes a rule from the log, where it was age old when this node connected. own says that this member wrote it.
func (b *Rules) Hear(now time.Duration, told *wire.Rule, age time.Duration, own bool) {
	r, ends := b.find(told.ID), now-age+told.Remaining
	guessed := age > 0 && told.Remaining > 0
	switch {
	case r == nil && told.Remaining > 0 && b.count(func(r *rule) bool { return r.holds }) >= evidence.MaxRules:
		return
	case r == nil:
		r = &rule{Rule: *told, ends: ends, guessed: guessed, heard: now - age, unstored: true}
		b.all = append(b.all, r)
	case r.guessed && (!own || told.Remaining == 0 || guessed):
		r.ends, r.guessed = ends, guessed
	case !guessed:
		r.ends = min(r.ends, ends)
	}
	if len(r.Policy) == 0 { // it was guessed to have ended
		r.Policy = told.Policy
	}
	r.heard, r.Kept = max(r.heard, now-age), max(r.Kept, told.Kept)
	b.apply(now)
	if told.Remaining == 0 {
		r.untold = false
	} else if !own && !guessed && ends > r.ends+endTolerance {
		r.untold = true
	}
}

// Restore takes a rule from storage.
func (b *Rules) Restore(now time.Duration, stored *wire.Rule) {
	if r := b.find(stored.ID); r == nil || r.guessed || stored.Remaining == 0 {
		age := b.config.Started.Add(now).Sub(time.UnixMilli(stored.Stored))
		b.Hear(now, stored, min(max(age, 1), 2*wire.MaxRuleLength), true)
	}
}

// Tick ends the rules whose time is up. isFirst says whether this member repeats rules before the others do.
func (b *Rules) Tick(now time.Duration, isFirst func() bool) {
	b.apply(now)
	for _, r := range b.all {
		if silence := now - r.heard; r.holds && (silence >= 2*b.config.Every || silence >= b.config.Every && !r.guessed && isFirst()) {
			r.untold, r.heard = true, now
		}
	}
	if now-b.stored >= b.config.Every {
		b.stored = now
		for _, r := range b.all {
			r.unstored = r.unstored || r.holds
		}
	}
}

// Repeat tells again of the rules that hold, when the log was lost or a member joins.
func (b *Rules) Repeat() {
	for _, r := range b.all {
		r.untold = r.untold || r.holds
	}
}

// apply brings the Matcher up to date.
func (b *Rules) apply(now time.Duration) {
	changed := false
	b.now = now
	for _, r := range b.all {
		if holds := now < r.ends; holds != r.holds {
			r.holds, r.unstored, changed = holds, true, true
			b.note(r, now)
		}
		if !r.holds {
			r.Policy, r.parsed = nil, nil
		}
	}
	for len(b.all) > mostEnded+evidence.MaxRules {
		i := slices.IndexFunc(b.all, func(r *rule) bool { return !r.holds })
		b.all = slices.Delete(b.all, i, i+1)
	}
	if !changed {
		return
	}
	var matcher *policy.Matcher
	for _, r := range b.all {
		if r.parsed != nil {
			matcher = cmp.Or(matcher, policy.NewMatcher())
			_ = matcher.Add(r.ID, r.parsed) // it has been checked
		}
	}
	b.Matcher.Store(matcher)
}

// note follows a rule's start or end.
func (b *Rules) note(r *rule, now time.Duration) {
	logger := b.config.Logger.With(zap.String("rule", r.Name))
	if !r.holds {
		r.untold = !r.guessed
		logger.Info("A rule has ended", zap.Uint64("kept_traces", r.Kept))
		return
	}
	parsed, err := policy.ParseRule(r.Policy)
	if err != nil {
		logger.Warn("This node cannot read a rule's policy, and so will not match spans against it", zap.String("added_on", r.Node))
		return
	}
	r.parsed = parsed
	logger.Info("A rule holds", zap.String("added_on", r.Node), zap.Duration("for", (r.ends-now).Round(time.Second)))
}

func (r *rule) message(now time.Duration) *wire.Rule {
	told := r.Rule
	told.Remaining, told.Stored = 0, 0
	if r.holds {
		told.Remaining = max(r.ends-now, time.Millisecond)
	}
	return &told
}

// Tell gives publish what peers have yet to hear.
func (b *Rules) Tell(now time.Duration, publish func(wire.Changes)) {
	for _, r := range b.all {
		if r.untold {
			r.untold = false
			publish(wire.Changes{Rule: r.message(now)})
		}
	}
}

// Store gives store what has changed since the last call, or all. What was only guessed to have ended is left out.
func (b *Rules) Store(now time.Duration, all bool, store func(wire.Changes)) {
	for _, r := range b.all {
		if (r.unstored || all) && (r.holds || !r.guessed) {
			stored := r.message(now)
			stored.Stored = b.config.Started.Add(now).UnixMilli()
			store(wire.Changes{Rule: stored})
		}
		r.unstored = false
	}
}

// Count adds to what a rule has kept.
func (b *Rules) Count(id uint64, traces, spans int64) {
	if r := b.find(id); r != nil {
		r.Kept, r.spans = r.Kept+uint64(traces), r.spans+spans
	}
}

// Name is empty for a rule that is not known.
func (b *Rules) Name(id uint64) string {
	if r := b.find(id); r != nil {
		return r.Name
	}
	return ""
}

// ActiveRule is a rule that holds. Spans counts this node's that it has kept.
type ActiveRule struct {
	wire.Rule
	Spans int64
}

// List is oldest first. It shares only the policies' bytes, which never change.
func (b *Rules) List() (listed []ActiveRule) {
	for _, r := range b.all {
		if r.holds {
			listed = append(listed, ActiveRule{*r.message(b.now), r.spans})
		}
	}
	return listed
}
