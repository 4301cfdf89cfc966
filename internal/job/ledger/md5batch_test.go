package ledger

import (
	"crypto/md5"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// agree hashes one message of each length, twice over in one batch, beside crypto/md5.
func md5Agrees(t *testing.T, seed byte, lengths ...int) {
	var batch md5Batch
	random := rand.NewChaCha8([32]byte{seed})
	for range 2 {
		got, want := make([][md5.Size]byte, len(lengths)), make([][md5.Size]byte, len(lengths))
		for i, length := range lengths {
			text := make([]byte, length)
			_, _ = random.Read(text)
			batch.Append(text[:length/2]...)
			batch.Append(text[length/2:]...)
			batch.End(&got[i])
			want[i] = md5.Sum(text)
		}
		batch.Flush()
		require.Equal(t, want, got)
	}
}

func TestEveryLengthAroundThePadding(t *testing.T) {
	lengths := make([]int, 200)
	for i := range lengths {
		lengths[i] = i
	}
	for count := range 20 {
		md5Agrees(t, 1, lengths[50:50+count]...)
	}
	md5Agrees(t, 2, append(lengths, 100_000)...)
}

func FuzzBatch(f *testing.F) {
	f.Add([]byte{0, 55, 56, 64, 255, 3, 3, 3, 3, 9}, byte(1))
	f.Fuzz(func(t *testing.T, sizes []byte, scale byte) {
		var lengths []int
		for _, size := range sizes[:min(len(sizes), 40)] {
			lengths = append(lengths, int(size)*int(scale%16))
		}
		md5Agrees(t, scale, lengths...)
	})
}

// BenchmarkBatch times messages of the size of the contest's traces, beside crypto/md5.
func BenchmarkBatch(b *testing.B) {
	var batch md5Batch
	var sums [24][md5.Size]byte
	var spent [2]time.Duration
	text := make([]byte, 15_000)
	for b.Loop() {
		began := time.Now()
		for i := range sums {
			batch.Append(text[i*500:]...)
			batch.End(&sums[i])
		}
		batch.Flush()
		spent[0] += time.Since(began)
		began = time.Now()
		for i := range sums {
			if md5.Sum(text[i*500:]) != sums[i] {
				b.Fatalf("message %d has the wrong checksum", i)
			}
		}
		spent[1] += time.Since(began)
	}
	b.ReportMetric(float64(spent[1])/float64(spent[0]), "x-crypto/md5")
}
