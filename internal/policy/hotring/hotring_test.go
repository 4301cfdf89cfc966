package hotring

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var strategies = map[string]Strategy{"random": Random, "sampling": Sampling}

// crowded puts every key in one ring, and gives many the same tag.
func crowded(strategy Strategy) *Table[int, int] {
	return New[int, int](1, func(key int) uint64 { return uint64(key % 3) }, strategy)
}

func TestTableActsAsAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table, want := crowded(rapid.SampledFrom([]Strategy{Random, Sampling}).Draw(t, "strategy")), map[int]int{}
		keys := rapid.IntRange(0, 12)
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				key, value := keys.Draw(t, "key"), rapid.Int().Draw(t, "value")
				_, had := want[key]
				if !had {
					want[key] = value
				}
				got, added := table.Add(key, value)
				require.Equal(t, want[key], got)
				require.Equal(t, !had, added)
			},
			"get": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				value, had := want[key]
				for range 2 * period { // enough to move the head
					got, ok := table.Get(key)
					require.True(t, ok == had && got == value)
				}
			},
			"delete": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				_, had := want[key]
				delete(want, key)
				require.Equal(t, had, table.Delete(key))
			},
			"": func(t *rapid.T) {
				require.Equal(t, want, maps.Collect(table.All()))
				require.Equal(t, len(want), table.Len())
			},
		})
	})
}

type call struct{ kind, key, value int }

type result struct {
	value int
	ok    bool
}

const (
	get = iota
	add
	remove
)

// oneKey is the sequential model. Its state is a key's value, or 0 for none.
var oneKey = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[int][]porcupine.Operation{}
		for _, op := range history {
			byKey[op.Input.(call).key] = append(byKey[op.Input.(call).key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return 0 },
	Step: func(state, input, output any) (bool, any) {
		held, c := state.(int), input.(call)
		switch {
		case c.kind == get:
			return output == result{held, held != 0}, held
		case c.kind == remove:
			return output == result{ok: held != 0}, 0
		case held == 0:
			return output == result{c.value, true}, c.value
		}
		return output == result{value: held}, held
	},
}

func TestConcurrentHistoriesAreLinearizable(t *testing.T) {
	for name, strategy := range strategies {
		for seed := range uint64(10) {
			table := crowded(strategy)
			var clock atomic.Int64
			var histories [4][]porcupine.Operation
			var clients sync.WaitGroup
			for client := range histories {
				clients.Go(func() {
					random := rand.New(rand.NewPCG(seed, uint64(client)))
					for range 2000 {
						began := clock.Add(1)
						c, r := call{kind: random.IntN(3), key: random.IntN(5), value: int(began)}, result{}
						switch c.kind {
						case get:
							r.value, r.ok = table.Get(c.key)
						case add:
							r.value, r.ok = table.Add(c.key, c.value)
						case remove:
							r.ok = table.Delete(c.key)
						}
						histories[client] = append(histories[client], porcupine.Operation{ClientId: client, Input: c, Call: began, Output: r, Return: clock.Add(1)})
					}
				})
			}
			clients.Wait()
			require.True(t, porcupine.CheckOperations(oneKey, slices.Concat(histories[:]...)), "%s, seed %d", name, seed)
			assert.Len(t, maps.Collect(table.All()), table.Len())
		}
	}
}

func TestHeadFollowsTheHotItem(t *testing.T) {
	for name, strategy := range strategies {
		table := crowded(strategy)
		for key := range 8 {
			table.Add(key, key)
		}
		for _, hot := range []int{5, 0, 7} {
			for range 100 * period {
				table.Get(hot)
			}
			assert.Equal(t, hot, table.rings[0].head.Load().key, name)
		}
	}
}

func TestCheapestMinimisesThePapersSum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		counts := rapid.SliceOfN(rapid.Uint32Range(0, 50), 1, 12).Draw(t, "counts")
		costs := make([]int, len(counts))
		for head := range costs {
			for i, n := range counts {
				costs[head] += int(n) * ((i - head + len(counts)) % len(counts))
			}
		}
		require.Equal(t, slices.Min(costs), costs[cheapest(counts)])
	})
}

func TestEvictSparesWhatIsRead(t *testing.T) {
	table := crowded(Random)
	table.Add(0, 0)
	for key := 1; key < 100; key++ {
		_, ok := table.Get(0)
		require.True(t, ok)
		table.Add(key, key)
		if table.Len() > 4 {
			table.Evict()
		}
	}
	assert.Equal(t, 4, table.Len())
	for range 5 {
		table.Evict()
	}
	assert.Zero(t, table.Len())
}
