package wire

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// CallKeyBytes is the size of a Half's key.
	CallKeyBytes = 6
	// MaxHalves is the most in one message.
	MaxHalves = 1 << 15
)

// Halves are client and server spans, cut down to what a service graph needs. They go to one owner, outside the log, which answers with a receipt.
type Halves struct {
	// Dimensions is a hash of the names of those that the sides have.
	Dimensions uint32
	Groups     []HalfGroup
}

// HalfGroup is the halves that have one side in common. Encoding sorts them by duration.
type HalfGroup struct {
	Side CallSide
	List []Half
}

// CallSide describes one end of a call.
type CallSide struct {
	// Peer is what a client calls its server. Dimensions has their values, each after its length.
	Service, Peer, Dimensions string
	// IsPaired is for a producer that has met a consumer.
	IsServer, IsMessaging, Failed, IsPaired bool
}

// Half is one span of a call. The other has the same key.
type Half struct {
	Key      uint64
	Duration time.Duration
}

func (s *CallSide) flags() []*bool {
	return []*bool{&s.IsServer, &s.IsMessaging, &s.Failed, &s.IsPaired}
}

func (s *CallSide) texts() []*string { return []*string{&s.Service, &s.Peer, &s.Dimensions} }

// numbersPerGroup are its three texts, its flags and its size.
const numbersPerGroup = 5

func writeHalves(w *protoWriter, h *Halves) {
	w.number(1, fixed32, uint64(h.Dimensions))
	var groups, steps []uint64
	var keys []byte
	texts := map[string]uint64{"": 0}
	for _, g := range h.Groups {
		for _, text := range g.Side.texts() {
			if _, found := texts[*text]; !found {
				texts[*text] = uint64(len(texts))
				w.bytes(2, []byte(*text))
			}
			groups = append(groups, texts[*text])
		}
		var flags uint64
		for i, set := range g.Side.flags() {
			flags |= protowire.EncodeBool(*set) << i
		}
		groups = append(groups, flags, uint64(len(g.List)))
		slices.SortFunc(g.List, func(a, b Half) int { return cmp.Compare(a.Duration, b.Duration) })
		var before time.Duration
		for _, half := range g.List {
			keys = binary.LittleEndian.AppendUint64(keys, half.Key)[:len(keys)+CallKeyBytes]
			steps, before = append(steps, uint64(half.Duration-before)), half.Duration
		}
	}
	writeList(w, 3, varint, groups)
	w.bytes(4, keys)
	writeList(w, 5, varint, steps)
}

func readHalves(r protoReader) *Halves {
	h, texts := &Halves{Dimensions: uint32(r.number(1, fixed32))}, []string{""}
	r.each(2, func(f protoField) {
		if r.require(f.kind == delimited && len(texts) <= 3*MaxRecords) {
			texts = append(texts, string(f.content))
		}
	})
	groups := readList[uint32](&r, 3, varint, numbersPerGroup*MaxRecords, nil)
	keys := r.bytes(4, CallKeyBytes*MaxHalves)
	steps := readList[uint64](&r, 5, varint, MaxHalves, nil)
	if !r.require(len(groups)%numbersPerGroup == 0 && len(keys) == CallKeyBytes*len(steps)) {
		return nil
	}
	for numbers := range slices.Chunk(groups, numbersPerGroup) {
		if !r.require(int(slices.Max(numbers[:3])) < len(texts) && int(numbers[4]) <= len(steps)) {
			return nil
		}
		var g HalfGroup
		for i, text := range g.Side.texts() {
			*text = texts[numbers[i]]
		}
		for i, set := range g.Side.flags() {
			*set = numbers[3]>>i&1 != 0
		}
		g.List = slices.Grow(g.List, int(numbers[4]))
		var duration time.Duration
		for range numbers[4] {
			var key [8]byte
			keys = keys[copy(key[:CallKeyBytes], keys):]
			r.require(steps[0] <= uint64(math.MaxInt64-duration))
			duration, steps = duration+time.Duration(steps[0]), steps[1:]
			g.List = append(g.List, Half{Key: binary.LittleEndian.Uint64(key[:]), Duration: duration})
		}
		h.Groups = append(h.Groups, g)
	}
	r.require(len(steps) == 0)
	return h
}
