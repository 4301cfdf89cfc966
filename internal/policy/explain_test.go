package policy_test

import (
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

func causeIsAPolicyThatMatched(t *rapid.T, s scattered) bool {
	cause := s.set.Explainer.Cause(s.id, s.whole, s.want)
	if s.want.Kind == evidence.Pass {
		require.EqualValues(t, evidence.NoPolicy, cause)
		return false
	}
	require.Contains(t, s.set.Explainer.Matching(s.id, s.whole), cause)
	if len(s.want.Policies) > 0 {
		require.Contains(t, s.want.Policies, cause)
	}
	return len(s.want.Policies) > 0
}
