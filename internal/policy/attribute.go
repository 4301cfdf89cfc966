package policy

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy/hotring"
)

const (
	defaultCacheSize = 128
	// maxCachedLength makes cache_max_size a bound on bytes as well as on entries.
	maxCachedLength = 1024
	// maxCacheRings keeps a huge cache_max_size from costing memory before it is used.
	maxCacheRings = 1 << 16
)

var errNoKey = errors.New("key: must be set")

type attributeQuestion struct {
	condition          evidence.Condition
	key                string
	index              int
	onResource, onSpan func(*otlp.Value) bool
}

func (q *questions) askAttribute(text string, a attributeQuestion) (evidence.Condition, error) {
	if a.key == "" {
		return 0, errNoKey
	}
	return q.ask(fmt.Sprintf("attribute %q %s", a.key, text), func(b evidence.Condition) {
		a.condition = b
		a.index = q.key(a.key)
		q.attributes = append(q.attributes, a)
	})
}

// attributeRarity guesses from the semantic conventions whether a key describes a resource.
func attributeRarity(key string) rarity {
	switch namespace, _, _ := strings.Cut(key, "."); namespace {
	case "service", "deployment", "k8s", "cloud", "host":
		return broad
	}
	return selective
}

func (q *questions) askString(c StringAttributeConfig) (evidence.Condition, error) {
	values := sortedSet(c.Values)
	matches := oneOf(values)
	if c.EnabledRegexMatching {
		var err error
		if matches, err = anyPattern(values, c.CacheMaxSize); err != nil {
			return 0, err
		}
	}
	// As in tail_sampling, a pattern can match an empty value on a resource but not on a span.
	return q.askAttribute(fmt.Sprintf("string %t %q", c.EnabledRegexMatching, values), attributeQuestion{
		key:        c.Key,
		onResource: func(v *otlp.Value) bool { return matches(v.Str) },
		onSpan:     func(v *otlp.Value) bool { return v.Str != "" && matches(v.Str) },
	})
}

func oneOf(values []string) func(string) bool {
	set := make(map[string]bool, len(values))
	for _, v := range values {
		set[v] = v != ""
	}
	return func(s string) bool { return set[s] }
}

func anyPattern(patterns []string, cacheSize int) (func(string) bool, error) {
	compiled := make([]*regexp.Regexp, len(patterns))
	for i, p := range patterns {
		var err error
		if compiled[i], err = regexp.Compile(p); err != nil {
			return nil, fmt.Errorf("values: %w", err)
		}
	}
	if cacheSize <= 0 {
		cacheSize = defaultCacheSize
	}
	seed := maphash.MakeSeed()
	cache := hotring.New[string, bool](min(cacheSize, maxCacheRings), func(s string) uint64 { return maphash.String(seed, s) }, hotring.Random)
	return func(s string) bool {
		if matched, ok := cache.Get(s); ok {
			return matched
		}
		matched := slices.ContainsFunc(compiled, func(re *regexp.Regexp) bool { return re.MatchString(s) })
		if len(s) <= maxCachedLength {
			// s may be a slice of something far larger.
			if _, added := cache.Add(strings.Clone(s), matched); added && cache.Len() > cacheSize {
				cache.Evict()
			}
		}
		return matched
	}, nil
}

// numberRange holds its bounds twice, because neither type can stand for all values of the other.
type numberRange struct {
	minInt, maxInt       int64
	minDouble, maxDouble float64
}

func (r numberRange) hasInt(n int64) bool      { return r.minInt <= n && n <= r.maxInt }
func (r numberRange) hasDouble(f float64) bool { return r.minDouble <= f && f <= r.maxDouble }

func (r numberRange) hasText(s string) bool {
	if s == "" || strings.IndexByte("+-.0123456789", s[0]) < 0 {
		return false // strconv's errors allocate
	}
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return r.hasInt(n)
	}
	f, err := strconv.ParseFloat(s, 64)
	return err == nil && r.hasDouble(f)
}

func (q *questions) askNumber(c NumericAttributeConfig, parseText bool) (evidence.Condition, error) {
	r := numberRange{math.MinInt64, math.MaxInt64, math.Inf(-1), math.Inf(1)}
	if c.MinValue != nil {
		r.minInt, r.minDouble = *c.MinValue, float64(*c.MinValue)
	}
	if c.MaxValue != nil {
		r.maxInt, r.maxDouble = *c.MaxValue, float64(*c.MaxValue)
	}
	switch {
	case c.Key == "":
		return 0, errNoKey
	case c.MinValue == nil && c.MaxValue == nil:
		return 0, errors.New("min_value: must be set if max_value is not")
	case r.minInt > r.maxInt:
		return 0, fmt.Errorf("max_value: %d is less than min_value, %d; leave it out for no upper bound", r.maxInt, r.minInt)
	}
	matches := func(v *otlp.Value) bool {
		switch v.Type {
		case pcommon.ValueTypeInt:
			return r.hasInt(v.Int)
		case pcommon.ValueTypeDouble:
			return r.hasDouble(v.Double)
		default:
			return parseText && r.hasText(v.Str)
		}
	}
	return q.askAttribute(fmt.Sprint("number ", r), attributeQuestion{key: c.Key, onResource: matches, onSpan: matches})
}

func (q *questions) askBoolean(c BooleanAttributeConfig, parseText bool) (evidence.Condition, error) {
	word, digit := "false", "0"
	if c.Value {
		word, digit = "true", "1"
	}
	matches := func(v *otlp.Value) bool {
		if v.Type == pcommon.ValueTypeBool {
			return v.Bool == c.Value
		}
		return parseText && (v.Str == digit || strings.EqualFold(v.Str, word))
	}
	return q.askAttribute("boolean "+word, attributeQuestion{key: c.Key, onResource: matches, onSpan: matches})
}
