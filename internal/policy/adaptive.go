package policy

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy/hotring"
)

const (
	defaultMaxKeys = 1000

	// A chance is a probability in units of 2^-chanceBits, so that ot=th has at most seven digits.
	chanceBits = 28
	certain    = 1 << chanceBits
	// spanWeight is what one span counts for. An earlier sampler's adjusted count need not be whole.
	spanWeight = 16
	// overflowKey stands for every key that the table has no room for.
	overflowKey = 0
)

// adaptivePolicy is the state of the adaptive policy: a chance for each key, which AdaptiveRates keeps up to date.
//
// Each span passes if the trace's W3C randomness is within its key's chance, and a trace is kept if
// any span passes. All of them use that one random number, so the trace's probability is the greatest
// of its spans' chances, and nodes need not agree on the chances for adjusted counts to be right.
type adaptivePolicy struct {
	condition evidence.Condition
	policy    uint16
	// attributes are the names in a key, and indexes their places among a span's values.
	attributes []string
	indexes    []int
	goal       float64
	maxKeys    int

	keys     *hotring.Table[uint64, *adaptiveKey]
	overflow adaptiveKey
	// surge is the spans that keys without a history may have between them, before AdaptiveRates next looks.
	surge atomic.Uint64
}

type adaptiveKey struct {
	chance atomic.Uint32
	// fresh is what this node has seen since AdaptiveRates last looked.
	fresh atomic.Uint64
	// foreseen is the most of that which its chance allows for.
	foreseen atomic.Uint64
	traffic
}

func (c *compiler) addAdaptive(index uint16, cfg AdaptiveConfig) error {
	switch {
	case c.opts.TextAttributes:
		return errors.New("type: adaptive follows the traffic over time, so it is for live work, not for a job")
	case c.questions.adaptive != nil:
		return errors.New("type: there can be only one adaptive policy")
	case len(cfg.Keys) == 0 || slices.Contains(cfg.Keys, ""):
		return errors.New("adaptive::keys: must list at least one attribute, and no empty name")
	case cfg.SpansPerSecond <= 0:
		return errors.New("adaptive::spans_per_second: must be more than 0")
	case cfg.MaxKeys < 0 || cfg.MaxKeys > evidence.MaxAdaptiveKeys:
		return fmt.Errorf("adaptive::max_keys: must be 1 to %d", evidence.MaxAdaptiveKeys)
	}
	a := &adaptivePolicy{policy: index, attributes: cfg.Keys, goal: float64(cfg.SpansPerSecond), maxKeys: cmp.Or(cfg.MaxKeys, defaultMaxKeys)}
	for _, name := range cfg.Keys {
		a.indexes = append(a.indexes, c.questions.key(name))
	}
	// Senders choose the keys, so the rings are by a hash that they cannot know.
	seed := maphash.MakeSeed()
	a.keys = hotring.New[uint64, *adaptiveKey](a.maxKeys, func(key uint64) uint64 { return maphash.Comparable(seed, key) }, hotring.Random)
	a.overflow.chance.Store(certain)
	a.surge.Store(math.MaxUint64)
	b, err := c.questions.ask(fmt.Sprintf("adaptive %q", cfg.Keys), func(b evidence.Condition) { a.condition, c.questions.adaptive = b, a })
	r := rule{adaptive: true}
	r.addCondition(b, selective, false)
	c.rules.unbudgeted = append(c.rules.unbudgeted, plainPolicy{index, r})
	return err
}

// keyOf hashes a span's values, the same on every node. The span's own attribute hides its resource's.
func (a *adaptivePolicy) keyOf(span *otlp.Span) uint64 {
	hashes := make([]byte, 0, 64)
	for i, index := range a.indexes {
		value := &span.Attributes[index]
		if !value.Found {
			value = &span.Resource[index]
		}
		var hash uint64
		switch {
		case !value.Found:
		case value.Type == pcommon.ValueTypeStr:
			hash = xxh3.HashString(value.Str)
		case value.Type == pcommon.ValueTypeInt:
			hash = xxh3.Hash(strconv.AppendInt(make([]byte, 0, 20), value.Int, 10))
		default:
			hash = xxh3.HashString(textOf(span, a.attributes[i]))
		}
		hashes = binary.LittleEndian.AppendUint64(hashes, hash)
	}
	return xxh3.Hash(hashes) | 1
}

// textOf decodes the span, since only pdata knows how it writes such a value as text.
func textOf(facts *otlp.Span, name string) string {
	rs, _, span := facts.Whole()
	value, ok := span.Attributes().Get(name)
	if !ok {
		value, _ = rs.Resource().Attributes().Get(name)
	}
	return value.AsString()
}

// find adds a new key as a rare one. Goroutines that race can each pass the bound by one key.
func (a *adaptivePolicy) find(key uint64) *adaptiveKey {
	if k, ok := a.keys.Get(key); ok {
		return k
	}
	if key == overflowKey || a.keys.Len() >= a.maxKeys {
		return &a.overflow
	}
	k := new(adaptiveKey)
	k.chance.Store(certain)
	k, _ = a.keys.Add(key, k)
	return k
}

// answer draws for one span, and with count set adds it to its key's traffic.
func (a *adaptivePolicy) answer(sum *evidence.Summary, span *otlp.Span, count bool) {
	k := a.find(a.keyOf(span))
	random, weight := sampling.TraceIDToRandomness(span.TraceID), 1.0
	if raw := span.TraceState; raw != "" {
		if state, err := sampling.NewW3CTraceState(raw); err == nil {
			if explicit, ok := state.OTelValue().RValueRandomness(); ok {
				random = explicit
			}
			// A chance applies to the traffic before any earlier sampler, so that is what is counted.
			weight = min(max(state.OTelValue().AdjustedCount(), 1), 1<<20)
		}
	}
	sum.Chance = k.chance.Load()
	if count {
		own := uint64(math.Round(weight * spanWeight))
		sum.Chance = a.limitSurge(k, sum.Chance, k.fresh.Add(own)-own)
	}
	if random.Unsigned() >= thresholdOf(sum.Chance) {
		sum.Conditions.Add(a.condition)
		sum.Passed = 1
	}
}

// limitSurge lowers the chance of a span that has more of its key before it than AdaptiveRates could foresee. A whole batch can come
// before AdaptiveRates next looks. The chance falls with the square of the count, so however large that is, only twice the bound pass.
func (a *adaptivePolicy) limitSurge(k *adaptiveKey, chance uint32, before uint64) uint32 {
	foreseen := k.foreseen.Load()
	if before <= foreseen {
		return chance
	}
	bound := max(foreseen, a.surge.Load()/uint64(max(a.keys.Len(), 1)), spanWeight)
	part := min(float64(bound)/float64(before), 1)
	return uint32(max(float64(chance)*part*part, 1))
}

func thresholdOf(chance uint32) uint64 {
	return uint64(certain-min(max(chance, 1), certain)) << (56 - chanceBits)
}
