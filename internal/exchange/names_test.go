package exchange_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

const nearlyOurName = "nearly this one's name"

func TestWarningOfAFleetWithNearlyOurName(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream)
	gone := s.join(named("fleet-prod-eu2"))
	gone.requireEcho([]string{"gone"})
	gone.leave()
	for _, name := range []string{"fleet-staging", "fleet-prod-us", "fleet-prod", "job-prod-eu"} {
		s.join(named(name)).requireEcho([]string{name})
	}
	m, typos := s.join(named("fleet-prod-eu")), []string{"PROD-EU", "prod_eu", "prd-eu", "prdo-eu"}
	for _, typo := range typos[1:] {
		s.join(named("fleet-" + typo))
	}
	warned := func() (others []string) {
		for _, entry := range m.logs.FilterMessageSnippet(nearlyOurName).All() {
			others = append(others, entry.ContextMap()["other"].(string))
		}
		return others
	}
	require.Eventually(t, func() bool { return len(warned()) >= len(typos)-1 }, patience, poll)

	// This one is found in a later look, which must not repeat the others.
	late := s.join(named("fleet-" + typos[0]))
	require.Eventually(t, func() bool { return len(warned()) >= len(typos) }, patience, poll)
	require.ElementsMatch(t, typos, warned())
	require.Equal(t, typos[0], late.awaitWarning(nearlyOurName).ContextMap()["fleet"])
}
