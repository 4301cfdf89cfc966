//go:build !purego

package ledger

import (
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"math"
	"slices"

	"golang.org/x/sys/cpu"
)

const lanes = 8

// sines has RFC 1321's constant for each step, in every lane.
//
//nolint:unused // the assembly reads it
var sines = func() (table [64][lanes]uint32) {
	for i := range table {
		for lane := range lanes {
			table[i][lane] = uint32(math.Abs(math.Sin(float64(i+1))) * (1 << 32))
		}
	}
	return table
}()

// blocks takes each lane's four words of state over n blocks, which start at its offset in text. n must be positive.
//
//go:noescape
func blocks(state *[4][lanes]uint32, text *byte, offsets *[lanes]int, n int)

// sumInLanes reports whether it has hashed the messages, which it reorders.
func sumInLanes(text []byte, messages []md5Message) bool {
	if !cpu.X86.HasAVX2 || len(messages) < 2 {
		return false
	}
	// With the longest first, the lanes run dry at about the same time.
	slices.SortFunc(messages, func(a, b md5Message) int { return cmp.Compare(b.padded-b.start, a.padded-a.start) })
	var state [4][lanes]uint32
	var offsets [lanes]int
	var busy [lanes]*md5Message
	for {
		run, shortest := math.MaxInt, 0
		for lane := range busy {
			if busy[lane] == nil && len(messages) > 0 {
				busy[lane], messages = &messages[0], messages[1:]
				offsets[lane] = busy[lane].start
				state[0][lane], state[1][lane], state[2][lane], state[3][lane] = 0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476
			}
			if m := busy[lane]; m != nil && m.padded-offsets[lane] < run {
				run, shortest = m.padded-offsets[lane], lane
			}
		}
		if run == math.MaxInt {
			return true
		}
		for lane, m := range busy {
			if m == nil {
				offsets[lane] = offsets[shortest] // an idle lane must read something
			}
		}
		blocks(&state, &text[0], &offsets, run/md5.BlockSize)
		for lane, m := range busy {
			offsets[lane] += run
			if m != nil && offsets[lane] == m.padded {
				for word := range state {
					binary.LittleEndian.PutUint32(m.sum[4*word:], state[word][lane])
				}
				busy[lane] = nil
			}
		}
	}
}
