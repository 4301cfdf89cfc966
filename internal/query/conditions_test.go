package query_test

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/query"
)

var noon = time.Date(2026, 1, 31, 12, 0, 0, 0, time.UTC)

func parse(t *testing.T, text string) (query.Query, error) {
	values, err := url.ParseQuery(text)
	require.NoError(t, err)
	return query.Parse(values, noon.Add(10*time.Minute))
}

func TestATimeIsReadAsPeopleTypeIt(t *testing.T) {
	for _, text := range []string{
		"since=10m", "since=10+m", "start=2026-01-31T12:00:00Z", "start=2026-01-31T13:00:00+01:00", "start=2026-01-31+12:00",
		"start=1769860800", "start=1769860800000", "start=1769860800000000", "start=1769860800000000000&end=&service=+",
	} {
		q, err := parse(t, text)
		require.NoError(t, err, text)
		assert.Equal(t, query.Query{Start: uint64(noon.UnixNano()), Limit: query.DefaultLimit}, q, text)
	}
}

func TestABadSearchNamesItsParameter(t *testing.T) {
	for text, want := range map[string]string{
		"customer=acme":                      `"customer" is no parameter`,
		"service=a&service=b":                "service: is given twice",
		"attribute=acme":                     "attribute: must be KEY=VALUE",
		"min_duration=250":                   "min_duration: must be a time with a unit",
		"min_duration=2s&max_duration=1s":    "min_duration: must be from",
		"since=-1m":                          "since: must be",
		"since=1m&start=1":                   "since: give it or start",
		"start=2&end=1":                      "end: must be after",
		"start=31/01/2026":                   "start: must be",
		"error=maybe":                        "error: must be true or false",
		"kind=sever":                         "kind: must be",
		"limit=1001":                         "limit: must be 1 to 1000",
		strings.Repeat("attribute=a=b&", 17): "at most 16 times",
	} {
		_, err := parse(t, text)
		assert.ErrorContains(t, err, want, text)
	}
}

// A rule is made from a search through Values.
func FuzzParse(f *testing.F) {
	f.Add("service=a&name=b&kind=Server&attribute=c=1&attribute=d=%22e%22&error=1&min_duration=1s&max_duration=2s&start=2026-01-31+12:00&limit=5")
	f.Fuzz(func(t *testing.T, text string) {
		values, _ := url.ParseQuery(text)
		if q, err := query.Parse(values, noon); err == nil {
			again, err := query.Parse(q.Values(), noon)
			require.NoError(t, err)
			assert.Equal(t, q.Conditions, again.Conditions)
		}
	})
}
