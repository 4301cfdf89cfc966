package policy_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

// assertMatch judges one span twice: decoded, and as its bytes.
func assertMatch(t *testing.T, want bool, policyText string, span example.SpanOption) {
	t.Helper()
	set, td := example.Compile(t, policy.Options{}, policyText), example.Trace(span)
	data, err := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	require.NoError(t, err)
	var scanned evidence.Summary
	reader := set.Summarizer.NewReader()
	_, _, err = otlp.NewScanner(set.Summarizer.AttributeKeys()).Scan(data, math.MaxInt, func(s *otlp.Span) error {
		scanned = reader.Read(t.Context(), s, nil)
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, example.Summary(set, span), scanned)
	assert.Equal(t, want, set.Rules.DecideEarly(example.SomeID, scanned).Kind == evidence.Keep, "%s: %s", policyText, policytest.Flatten(nil, td))
}

func TestEachMarkFindsItsOwnFailures(t *testing.T) {
	t.Parallel()
	for mark, spans := range example.Failures {
		for _, span := range spans {
			assertMatch(t, true, "type: failure", span)
			for other := range example.Failures {
				assertMatch(t, other == mark, "type: failure, failure: {marks: ["+other+"]}", span)
			}
		}
	}
	for _, span := range example.NearFailures {
		assertMatch(t, false, "type: failure", span)
	}
}

func TestHealthCheckIsARootThatIsAProbe(t *testing.T) {
	t.Parallel()
	for _, span := range example.Probes {
		assertMatch(t, true, "type: health_check", span)
		assertMatch(t, false, "type: health_check", example.All(span, example.Child))
	}
	for _, span := range example.NearProbes {
		assertMatch(t, false, "type: health_check", span)
	}
}

func TestListedPathsReplaceTheUsualOnes(t *testing.T) {
	t.Parallel()
	const listed = "type: health_check, health_check: {paths: [/a.b, /check/, /]}"
	for target, want := range map[string]bool{
		"/a.b": true, "/a.b/?x=1": true, "/check": true, "http://host": true, "/": true, "/axb": false, "/a.b/c": false, "/x/a.b": false, "/health": false, "": false,
	} {
		assertMatch(t, want, listed, example.Attr("http.target", target))
	}
	assertMatch(t, true, listed, example.Named("grpc.health.v1.Health/Check"))
	assertMatch(t, false, listed, example.Attr("user_agent.original", "kube-probe/1.31"))
}

func TestFailureAndHealthCheckCanBeRules(t *testing.T) {
	t.Parallel()
	for text, span := range map[string]example.SpanOption{
		`{"type": "failure", "failure": {"marks": ["exception_event"]}}`: example.Event("exception"),
		`{"type": "health_check"}`:                                       example.Named("GET /health"),
	} {
		c, err := policy.ParseRule([]byte(text))
		require.NoError(t, err)
		m := policy.NewMatcher()
		require.NoError(t, m.Add(7, c))
		assert.Equal(t, uint64(7), m.Match(example.SomeID, new(example.Summary(&policy.Set{Summarizer: m.Summarizer}, span).Conditions)).Met())
		assert.Zero(t, m.Match(example.SomeID, new(example.Summary(&policy.Set{Summarizer: m.Summarizer}, example.Plain).Conditions)).Met())
	}
}

func TestMistakesInTheNewKeysAreNamed(t *testing.T) {
	t.Parallel()
	for want, policies := range map[string][]string{
		`failure::marks: "http" is not one of error_attribute, error_type,`: {"type: failure, failure: {marks: [http]}"},
		"health_check::paths: a path must not be empty":                     {`type: health_check, health_check: {paths: [""]}`},
		`policy "b": probabilistic::hash_salt: must be the same`: {
			"type: probabilistic, probabilistic: {sampling_percentage: 1, record_odds: true}",
			"type: probabilistic, probabilistic: {sampling_percentage: 2, record_odds: true, hash_salt: pepper}",
		},
	} {
		cfgs, err := policytest.Load(example.Parse(t, policies...))
		require.NoError(t, err)
		_, err = policy.Compile(cfgs, policy.Options{})
		assert.ErrorContains(t, err, want)
	}
}
