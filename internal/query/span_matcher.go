package query

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

// SpanMatcher is a Matcher for a whole Query, which can also rule spans out without scanning them.
type SpanMatcher struct {
	*Matcher
	// Keys are the attributes that the scan must find.
	Keys []string

	query *Query
	// A digest that has a match has one of each list of hashes, and its OTLP has each of the texts.
	hashes [][]uint64
	texts  [][]byte
}

// NewSpanMatcher checks the query.
func (q *Query) NewSpanMatcher() (*SpanMatcher, error) {
	m := &SpanMatcher{query: q}
	var err error
	m.Matcher, err = NewMatcher(q.Conditions, func(key string) int {
		if !slices.Contains(m.Keys, key) {
			m.Keys = append(m.Keys, key)
		}
		return slices.Index(m.Keys, key)
	})
	if err != nil {
		return nil, err
	}
	need := func(text string, hashes ...uint64) {
		m.texts, m.hashes = append(m.texts, []byte(text)), append(m.hashes, hashes)
	}
	if q.IDEnd != 0 {
		var id pcommon.TraceID
		binary.BigEndian.PutUint64(id[8:], q.IDEnd)
		need(string(id[8:]), otlp.HashTraceID(id))
	}
	for _, a := range m.attributes {
		text, hashes := a.key, []uint64{}
		if len(a.values) == 1 {
			text = a.values[0].Str
		}
		for _, v := range a.values {
			hashes = append(hashes, v.Hash(a.key))
		}
		need(text, hashes...)
	}
	if q.Name != "" {
		need(q.Name, otlp.HashName(q.Name))
	}
	if q.Service != "" {
		need(strings.TrimPrefix(q.Service, otlp.NoService), otlp.HashService(q.Service))
	}
	return m, nil
}

// MayBeWithin is false if no span of which so much is known can match. mayHave is asked about hashes of a digest.
func (m *SpanMatcher) MayBeWithin(e otlp.Extent, mayHave func(hash uint64) bool) bool {
	q := m.query
	if e.LastStart < q.Start || q.End != 0 && e.FirstStart > q.End || e.Longest < q.MinDuration || q.Error != nil && *q.Error && !e.HasError {
		return false
	}
	return !slices.ContainsFunc(m.hashes, func(hashes []uint64) bool { return !slices.ContainsFunc(hashes, mayHave) })
}

// MayBeIn is false if no span of encoded OTLP can match.
func (m *SpanMatcher) MayBeIn(data []byte) bool {
	return !slices.ContainsFunc(m.texts, func(text []byte) bool { return !bytes.Contains(data, text) })
}

// Matches is false of a span that has no trace id.
func (m *SpanMatcher) Matches(span *otlp.Span) bool {
	q := m.query
	return span.Start >= q.Start && (q.End == 0 || span.Start <= q.End) && m.Matcher.Matches(span) &&
		(q.IDEnd == 0 || q.IDEnd == binary.BigEndian.Uint64(span.TraceID[8:])) && !span.TraceID.IsEmpty()
}
