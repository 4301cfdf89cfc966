package query

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Matcher asks conditions of scanned spans. It is safe for concurrent use.
type Matcher struct {
	conditions Conditions
	kind       ptrace.SpanKind
	// service is the index of service.name among the attributes that the scan finds.
	service    int
	attributes []wantedAttribute
}

type wantedAttribute struct {
	key   string
	index int
	// values are all that the text could mean.
	values []otlp.Value
}

// NewMatcher checks the conditions. indexOf says where a scan will put an attribute. An error begins with the key.
func NewMatcher(c Conditions, indexOf func(key string) int) (*Matcher, error) {
	m := &Matcher{conditions: c, service: indexOf("service.name")}
	for m.kind < ptrace.SpanKindConsumer && c.Kind != "" && !strings.EqualFold(c.Kind, m.kind.String()) {
		m.kind++
	}
	switch {
	case len(c.Attribute) > mostAttributes:
		return nil, fmt.Errorf("attribute: may be given at most %d times", mostAttributes)
	case len(c.Service)+len(c.Name)+len(strings.Join(c.Attribute, "")) > mostBytes:
		return nil, fmt.Errorf("attribute: with service and name it is over %d KiB", mostBytes>>10)
	case c.Kind != "" && !strings.EqualFold(c.Kind, m.kind.String()):
		return nil, errors.New("kind: must be server, client, producer, consumer, internal or unspecified")
	case c.MinDuration < 0 || c.MaxDuration != 0 && c.MaxDuration < c.MinDuration:
		return nil, errors.New("min_duration: must be from 0 to max_duration")
	}
	for _, item := range c.Attribute {
		key, text, found := strings.Cut(item, "=")
		if !found || strings.TrimSpace(key) == "" {
			return nil, errors.New("attribute: must be KEY=VALUE, as in customer=acme")
		}
		key = strings.TrimSpace(key)
		m.attributes = append(m.attributes, wantedAttribute{key, indexOf(key), meaningsOf(strings.TrimSpace(text))})
	}
	return m, nil
}

// meaningsOf takes a value as people type it.
func meaningsOf(text string) []otlp.Value {
	values := []otlp.Value{{Found: true, Type: pcommon.ValueTypeStr, Str: text}}
	if bare := strings.TrimFunc(text, func(r rune) bool { return unicode.Is(unicode.Quotation_Mark, r) }); bare != text {
		text, values = bare, append(values, otlp.Value{Found: true, Type: pcommon.ValueTypeStr, Str: bare})
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		values = append(values, otlp.Value{Found: true, Type: pcommon.ValueTypeInt, Int: n})
	}
	if x, err := strconv.ParseFloat(text, 64); err == nil {
		values = append(values, otlp.Value{Found: true, Type: pcommon.ValueTypeDouble, Double: x})
	}
	if isTrue := strings.EqualFold(text, "true"); isTrue || strings.EqualFold(text, "false") {
		values = append(values, otlp.Value{Found: true, Type: pcommon.ValueTypeBool, Bool: isTrue})
	}
	return values
}

// ServiceOf may borrow the request.
func (m *Matcher) ServiceOf(span *otlp.Span) string {
	return cmp.Or(span.Resource[m.service].Str, otlp.NoService)
}

// Matches reports whether a span meets every condition.
func (m *Matcher) Matches(span *otlp.Span) bool {
	c, duration := &m.conditions, span.Duration()
	if c.Service != "" && m.ServiceOf(span) != c.Service || c.Name != "" && span.Name != c.Name || c.Kind != "" && span.Kind != m.kind ||
		c.Error != nil && *c.Error != (span.Status == ptrace.StatusCodeError) || duration < c.MinDuration || c.MaxDuration != 0 && duration > c.MaxDuration {
		return false
	}
	for i := range m.attributes {
		if !m.attributes[i].isIn(span) {
			return false
		}
	}
	return true
}

// isIn decodes the span only if the attribute is a list, of which any item will do.
func (a *wantedAttribute) isIn(span *otlp.Span) bool {
	own, shared := &span.Attributes[a.index], &span.Resource[a.index]
	if slices.Contains(a.values, *own) || slices.Contains(a.values, *shared) {
		return true
	}
	if own.Type != pcommon.ValueTypeSlice && shared.Type != pcommon.ValueTypeSlice {
		return false
	}
	resource, _, decoded := span.Whole()
	for _, attributes := range []pcommon.Map{decoded.Attributes(), resource.Resource().Attributes()} {
		if list, found := attributes.Get(a.key); found && list.Type() == pcommon.ValueTypeSlice {
			for _, item := range list.Slice().All() {
				if slices.Contains(a.values, otlp.ValueFrom(item)) {
					return true
				}
			}
		}
	}
	return false
}
