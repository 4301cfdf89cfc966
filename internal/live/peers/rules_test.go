package peers_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/wire"
)

func newRules() *peers.Rules {
	return peers.NewRules(peers.RulesConfig{Every: time.Second, Started: time.Unix(1_800_000_000, 0), Logger: zap.NewNop()})
}

func ruleNamed(id uint64, name string) wire.Rule {
	return wire.Rule{ID: id, Name: name, Remaining: time.Minute, Policy: []byte(`{"type": "string_attribute", "string_attribute": {"key": "customer", "values": ["acme"]}}`)}
}

func told(rules *peers.Rules, now time.Duration) (all []*wire.Rule) {
	rules.Tell(now, func(c wire.Changes) { all = append(all, c.Rule) })
	return all
}

func TestRuleEndsAtOneMomentOnNodesWhoseClocksDiffer(t *testing.T) {
	a, b := newRules(), newRules()
	require.NoError(t, a.Add(0, ruleNamed(7, "acme")))
	b.Hear(time.Hour, told(a, 10*time.Second)[0], 0, false)
	isFirst := func() bool { return false }
	b.Tick(time.Hour+49*time.Second, isFirst)
	assert.NotNil(t, b.Matcher.Load())
	b.Tick(time.Hour+50*time.Second, isFirst)
	assert.Nil(t, b.Matcher.Load())
}

func TestLateMessageCannotBringARuleBack(t *testing.T) {
	a, b := newRules(), newRules()
	require.NoError(t, a.Add(0, ruleNamed(7, "acme")))
	added := told(a, 0)[0]
	require.True(t, a.End(time.Second, "acme"))
	b.Hear(time.Second, told(a, time.Second)[0], 0, false)
	b.Hear(2*time.Second, added, 0, false)
	assert.Empty(t, b.List())
	assert.Zero(t, told(b, 2*time.Second)[0].Remaining, "it corrects the writer")
}

func TestFullRulesStillTakeAReplacement(t *testing.T) {
	rules := newRules()
	for i := range peers.MaxAddedRules {
		require.NoError(t, rules.Add(0, ruleNamed(uint64(i+2), fmt.Sprint(i))))
	}
	require.ErrorIs(t, rules.Add(0, ruleNamed(1000, "another")), peers.ErrTooManyRules)
	require.NoError(t, rules.Add(0, ruleNamed(1001, "0")))
	assert.Len(t, rules.List(), peers.MaxAddedRules)
}
