// Package query says what a search asks of a span. A search and the search policy both use it, so a rule keeps just what its search finds.
package query

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A search may have mostAttributes, and mostBytes of text in all.
const mostAttributes, mostBytes = 16, 8 << 10

// Conditions are met by a span that meets all of those that are set.
type Conditions struct {
	Service string `json:"service,omitempty" mapstructure:"service"`
	Name    string `json:"name,omitempty"    mapstructure:"name"`
	// Attribute has items of the form KEY=VALUE, of the span or of its resource.
	Attribute []string `json:"attribute,omitempty" mapstructure:"attribute"`
	// Error says whether its status is ERROR.
	Error       *bool         `json:"error,omitempty"        mapstructure:"error"`
	MinDuration time.Duration `json:"min_duration,omitempty" mapstructure:"min_duration"`
	MaxDuration time.Duration `json:"max_duration,omitempty" mapstructure:"max_duration"`
	// Kind is as OTLP names it, in any case and with no prefix.
	Kind string `json:"kind,omitempty" mapstructure:"kind"`
}

// IsEmpty reports whether every span meets them.
func (c *Conditions) IsEmpty() bool { return len(c.Values()) == 0 }

// Values are the parameters of a URL that Parse would read them from.
func (c *Conditions) Values() url.Values {
	values := url.Values{}
	set := func(isSet bool, key string, value ...string) {
		if isSet {
			values[key] = value
		}
	}
	set(c.Service != "", "service", c.Service)
	set(c.Name != "", "name", c.Name)
	set(c.Kind != "", "kind", c.Kind)
	set(len(c.Attribute) > 0, "attribute", c.Attribute...)
	set(c.Error != nil, "error", strconv.FormatBool(c.Error != nil && *c.Error))
	set(c.MinDuration != 0, "min_duration", c.MinDuration.String())
	set(c.MaxDuration != 0, "max_duration", c.MaxDuration.String())
	return values
}

// Query is a search.
type Query struct {
	Conditions
	// Start and End bound the span's start, in Unix nanoseconds. An End of 0 is none.
	Start uint64 `json:"start,omitempty"`
	End   uint64 `json:"end,omitempty"`
	// IDEnd, unless it is 0, is the lower half of the trace's id.
	IDEnd uint64 `json:"id_end,omitempty"`
	Limit int    `json:"limit"`
}

// A search gives DefaultLimit traces unless it is told otherwise.
const (
	DefaultLimit = 20
	MaxLimit     = 1000
)

// Parameters are those that Parse takes.
var Parameters = []string{"service", "name", "kind", "attribute", "error", "min_duration", "max_duration", "since", "start", "end", "limit"}

// Parse reads the parameters of a URL. One that is empty is not set, as a form sends it. An error begins with the parameter.
func Parse(values url.Values, now time.Time) (q Query, err error) {
	given := url.Values{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		for _, value := range values[key] {
			if strings.TrimSpace(value) != "" {
				given.Add(key, strings.TrimSpace(value))
			}
		}
		switch {
		case !slices.Contains(Parameters, key):
			return q, fmt.Errorf("%q is no parameter of a search, which takes %s", key, strings.Join(Parameters, ", "))
		case len(given[key]) > 1 && key != "attribute":
			return q, fmt.Errorf("%s: is given twice", key)
		}
	}
	q = Query{Conditions: Conditions{Service: given.Get("service"), Name: given.Get("name"), Kind: given.Get("kind"), Attribute: given["attribute"]}, Limit: DefaultLimit}
	var since time.Duration
	const aDuration, aTime = "a time with a unit, as in 250ms or 10m", "a time such as 2026-01-31T12:00:00Z, or a Unix time"
	err = errors.Join(
		read(given, "error", "true or false", &q.Error, parseBool),
		read(given, "min_duration", aDuration, &q.MinDuration, parseDuration),
		read(given, "max_duration", aDuration, &q.MaxDuration, parseDuration),
		read(given, "since", aDuration, &since, parseDuration),
		read(given, "start", aTime, &q.Start, parseTime),
		read(given, "end", aTime, &q.End, parseTime),
		read(given, "limit", "a whole number", &q.Limit, strconv.Atoi),
	)
	switch {
	case err != nil:
		return q, err
	case q.Limit < 1 || q.Limit > MaxLimit:
		return q, fmt.Errorf("limit: must be 1 to %d", MaxLimit)
	case given.Has("since") && given.Has("start"):
		return q, errors.New("since: give it or start, not both")
	case given.Has("since"):
		q.Start = uint64(max(now.UnixNano()-int64(since), 0))
	}
	if given.Has("end") && q.End <= q.Start {
		return q, errors.New("end: must be after the start")
	}
	_, err = q.NewSpanMatcher()
	return q, err
}

func read[T any](given url.Values, key, what string, into *T, parse func(string) (T, error)) (err error) {
	if !given.Has(key) {
		return nil
	}
	if *into, err = parse(given.Get(key)); err != nil {
		return fmt.Errorf("%s: must be %s", key, what)
	}
	return nil
}

func parseBool(text string) (*bool, error) {
	value, err := strconv.ParseBool(text)
	return &value, err
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if d < 0 {
		return 0, strconv.ErrRange
	}
	return d, err
}

// unescapedZone matches a time whose plus was not escaped, and so has arrived as a space.
var unescapedZone = regexp.MustCompile(`^(.{16,}) (\d\d:\d\d)$`)

// parseTime takes a Unix time in any unit from seconds to nanoseconds, and a time with no zone as UTC.
func parseTime(text string) (uint64, error) {
	if n, err := strconv.ParseUint(text, 10, 63); err == nil {
		for n != 0 && n < 1e16 {
			n *= 1000
		}
		return n, nil
	}
	text = strings.Replace(unescapedZone.ReplaceAllString(text, "$1+$2"), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if t, err := time.Parse(layout, text); err == nil {
			return Nanoseconds(t), nil
		}
	}
	return 0, strconv.ErrSyntax
}

// Nanoseconds is a time as spans have it. One that they cannot have becomes the nearest that they can.
func Nanoseconds(t time.Time) uint64 { return uint64(max(t.Sub(time.Unix(0, 0)), 0)) }
