package wire_test

import (
	"bytes"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/wire"
)

func fragment(t testing.TB, id uint64, offset, length uint32, data []byte) []byte {
	m := parse2(t, fmt.Sprintf("member: %d fragment {offset: %d length: %d}", id, offset, length))
	f := field(m, "fragment").Message()
	f.Set(f.Descriptor().Fields().ByName("data"), protoreflect.ValueOfBytes(data))
	return marshal(t, m)
}

// join returns the messages that come out.
func join(j *wire.Joiner, entries ...[]byte) (messages [][]byte) {
	for _, entry := range entries {
		if message, whole := j.Join(entry); whole {
			messages = append(messages, message)
		}
	}
	return messages
}

// Released programs read these bytes: never change them.
func TestFragmentsOfVersion2(t *testing.T) {
	message := []byte("abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
	want := [][]byte{
		slices.Concat(fromHex(t, "0802 11 0102030405060708 2a 21 103e 1a 1d"), message[:29]),
		slices.Concat(fromHex(t, "0802 11 0102030405060708 2a 23 081d 103e 1a 1d"), message[29:58]),
		slices.Concat(fromHex(t, "0802 11 0102030405060708 2a 0a 083a 103e 1a 04"), message[58:]),
	}
	got := wire.Split(message, 61)
	for _, f := range got {
		copy(f[3:11], want[0][3:11]) // the member is drawn at random
	}
	require.Equal(t, want, got)
	require.Equal(t, [][]byte{message}, join(new(wire.Joiner), want...))

	for i := range want {
		want[i] = withUnknownFields(t, want[i])
	}
	require.Equal(t, [][]byte{message}, join(new(wire.Joiner), want...))
}

func TestFragmentsKeepToTheLimit(t *testing.T) {
	message := bytes.Repeat([]byte("0123456789abcdef"), wire.MaxMessage/16)
	for _, limit := range []int{512, 1 << 20, wire.MaxMessage - 1} {
		fragments := wire.Split(message, limit)
		for _, f := range fragments {
			require.LessOrEqual(t, len(f), limit)
		}
		require.True(t, slices.EqualFunc([][]byte{message}, join(new(wire.Joiner), fragments...), bytes.Equal))
	}
	require.Len(t, wire.Split(message, wire.MaxMessage), 1)
}

func TestJoinerPassesOtherEntriesOn(t *testing.T) {
	_, version1 := tickGolden(t)
	entries := [][]byte{nil, {0x08}, version1, goldens2(t)["tick"].data}
	require.Equal(t, entries, join(new(wire.Joiner), entries...))
}

// A message comes out, unchanged, at the entry that completes its fragments in order, and otherwise not at all.
func TestJoinerUnderFaults(t *testing.T) {
	type sender struct {
		message   []byte
		fragments [][]byte
		// next is the fragment that it would write if all went well, and joined counts those read in order.
		next, joined int
	}
	var completed, passedOver int
	rapid.Check(t, func(t *rapid.T) {
		senders := make([]sender, rapid.IntRange(1, 5).Draw(t, "senders"))
		for i := range senders {
			// Of one length, so that only its member tells a fragment from another sender's.
			message := rapid.SliceOfN(rapid.Byte(), 100, 100).Draw(t, "message")
			senders[i] = sender{message: message, fragments: wire.Split(message, rapid.IntRange(48, 99).Draw(t, "limit"))}
		}
		var j wire.Joiner
		for range 60 {
			s := &senders[rapid.IntRange(0, len(senders)-1).Draw(t, "sender")]
			i := (s.next + rapid.SampledFrom([]int{0, 0, 0, 0, 1, -1, -2}).Draw(t, "skip") + len(s.fragments)) % len(s.fragments)
			s.next = i + 1
			if i == s.joined {
				s.joined++
			} else {
				passedOver++
			}
			message, whole := j.Join(s.fragments[i])
			require.Equal(t, s.joined == len(s.fragments), whole)
			if whole {
				require.Equal(t, s.message, message)
				s.joined = 0
				completed++
			}
		}
	})
	require.Positive(t, min(completed, passedOver))
}

func TestMalformedFragmentsAreLeftForDecodeToRefuse(t *testing.T) {
	_, tick := tickGolden(t)
	for name, entry := range map[string][]byte{
		"longer than its message": fragment(t, 1, 0, 1, tick),
		"past the end":            fragment(t, 1, 2, 4, []byte("cde")),
		"an offset that wraps":    fragment(t, 1, math.MaxUint32, 4, []byte("cd")),
		"empty":                   fragment(t, 1, 0, 4, nil),
		"of too long a message":   fragment(t, 1, 0, wire.MaxMessage+1, []byte("ab")),
	} {
		t.Run(name, func(t *testing.T) {
			got := join(new(wire.Joiner), fragment(t, 1, 0, 4, []byte("ab")), entry, fragment(t, 1, 2, 4, []byte("cd")))
			require.Equal(t, [][]byte{entry, []byte("abcd")}, got)
			requireMalformed(t, entry)
		})
	}
}

func TestFragmentsMustAgreeOnTheLength(t *testing.T) {
	require.Empty(t, join(new(wire.Joiner), fragment(t, 1, 0, 6, []byte("ab")), fragment(t, 1, 2, 4, []byte("cd"))))
}

func TestFragmentOfALaterVersionIsNotJoined(t *testing.T) {
	entry := fragment(t, 1, 0, 2, []byte("ab"))
	entry[1] = 3
	require.Equal(t, [][]byte{entry}, join(new(wire.Joiner), entry))
}

func TestJoinerForgetsTheOldestMessages(t *testing.T) {
	for name, c := range map[string]struct{ fit, size uint32 }{"by number": {1024, 1}, "by bytes": {16, 1 << 20}} {
		t.Run(name, func(t *testing.T) {
			var j wire.Joiner
			start := make([]byte, c.size)
			for range 2 { // what is complete takes no room
				for id := range uint64(c.fit) + 1 {
					require.Empty(t, join(&j, fragment(t, id, 0, c.size+1, start)))
				}
				for id := range uint64(c.fit) + 1 {
					_, whole := j.Join(fragment(t, id, c.size, c.size+1, []byte{1}))
					require.Equal(t, id > 0, whole, "message %d", id)
				}
			}
		})
	}
}

func TestJoinerHoldsBoundedMemory(t *testing.T) {
	live := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	j, part, before := new(wire.Joiner), make([]byte, 256<<10), live()
	first := fragment(t, 1, 0, wire.MaxMessage, []byte{1})
	require.Less(t, allocated(func() { new(wire.Joiner).Join(first) }), fixedCost, "a length is only a claim")
	for id := range uint64(64) {
		for i := range uint32(4) {
			j.Join(fragment(t, id, i*uint32(len(part)), wire.MaxMessage, part))
		}
	}
	require.Less(t, live()-before, 24<<20)
	runtime.KeepAlive(j)
}
