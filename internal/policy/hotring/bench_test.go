package hotring

import (
	"fmt"
	"hash/maphash"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	benchKeys   = 1 << 14
	benchReads  = 1 << 20
	benchShifts = 8
)

var seed = maphash.MakeSeed()

func hashText(key string) uint64 { return maphash.String(seed, key) }

// chained is the plain table that the paper starts from. It is only read here, so it needs no lock.
type chained struct {
	hash  uint64
	key   string
	value int
	next  *chained
}

type reader struct {
	name string
	get  func(string) (int, bool)
}

// readers fills one table of each kind. The LRU comes first, as the baseline.
func readers(keys []string, perRing int) []reader {
	cache, _ := lru.New[string, int](len(keys))
	var synced sync.Map
	chains := make([]*chained, len(keys)/perRing)
	random, sampling := New[string, int](len(chains), hashText, Random), New[string, int](len(chains), hashText, Sampling)
	for i, key := range keys {
		cache.Add(key, i)
		synced.Store(key, i)
		h := hashText(key)
		chain := &chains[(h>>32)*uint64(len(chains))>>32]
		*chain = &chained{h, key, i, *chain}
		random.Add(key, i)
		sampling.Add(key, i)
	}
	return []reader{
		{"lru", cache.Get},
		{"syncmap", func(key string) (int, bool) {
			value, ok := synced.Load(key)
			return value.(int), ok
		}},
		{"chained", func(key string) (int, bool) {
			h := hashText(key)
			for c := chains[(h>>32)*uint64(len(chains))>>32]; c != nil; c = c.next {
				if c.hash == h && c.key == key {
					return c.value, true
				}
			}
			return 0, false
		}},
		{"random", random.Get},
		{"sampling", sampling.Get},
	}
}

// zipf draws key indexes, and deals the ranks out afresh benchShifts times. math/rand's needs a skew above 1.
func zipf(skew float64, stream uint64) []int32 {
	sums, total := make([]float64, benchKeys), 0.0
	for rank := range sums {
		total += math.Pow(float64(rank+1), -skew)
		sums[rank] = total
	}
	random, reads := rand.New(rand.NewPCG(stream, 0)), make([]int32, 0, benchReads)
	for shift := range uint64(benchShifts) {
		keyOf := rand.New(rand.NewPCG(shift, 1)).Perm(benchKeys)
		for range benchReads / benchShifts {
			rank, _ := slices.BinarySearch(sums, random.Float64()*total)
			reads = append(reads, int32(keyOf[rank]))
		}
	}
	return reads
}

// BenchmarkGet reads on two goroutines, and reports each table's speed as a multiple of the LRU's.
func BenchmarkGet(b *testing.B) {
	keys := make([]string, benchKeys)
	for i := range keys {
		keys[i] = fmt.Sprintf("/api/v1/products/%d/reviews", i)
	}
	for _, perRing := range []int{1, 8} {
		for _, skew := range []float64{0, 0.99, 1.22} {
			b.Run(fmt.Sprintf("items=%d/zipf=%v", perRing, skew), func(b *testing.B) {
				tables, streams := readers(keys, perRing), [][]int32{zipf(skew, 1), zipf(skew, 2)}
				elapsed := make([]time.Duration, len(tables))
				for b.Loop() {
					for i, table := range tables {
						elapsed[i] += timeReads(b, table, keys, streams)
					}
				}
				b.ReportMetric(float64(elapsed[0])/float64(b.N*benchReads), "lru-ns/read")
				for i, table := range tables[1:] {
					b.ReportMetric(float64(elapsed[0])/float64(elapsed[i+1]), table.name+"-x")
				}
			})
		}
	}
}

func timeReads(b *testing.B, table reader, keys []string, streams [][]int32) time.Duration {
	began := time.Now()
	var running sync.WaitGroup
	for _, reads := range streams {
		running.Go(func() {
			for _, k := range reads {
				if value, ok := table.get(keys[k]); !ok || value != int(k) {
					b.Errorf("%s gave %d for key %d", table.name, value, k)
					return
				}
			}
		})
	}
	running.Wait()
	return time.Since(began)
}
