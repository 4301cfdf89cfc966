//go:build unix

package e2e

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

var storedAlone = slices.Concat(testbed.StorageConfig, []string{"service::extensions: [file_storage]", "processors::tailbatch::decision_wait: 1h"})

// crashedWith returns a node that the last release has left with spans in its storage, and that file.
func crashedWith(t *testing.T, config ...string) (*rig, *testbed.Node, string) {
	r := newRig(t)
	_, old := released(t)
	spec := r.with(slices.Concat(storedAlone, config)...)
	spec.Command = []string{old}
	n := r.add(spec)
	for i := range 300 {
		r.send(n, traces(10*i, 10*i+10, "plain", 200))
	}
	n.Kill()
	n.Upgrade(collector(t))
	return r, n, filepath.Join(n.Dir, "processor_tailbatch_")
}

func TestDamagedStorageGivesOneMessage(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func([]byte) []byte{
		"cut in half":      func(data []byte) []byte { return data[:len(data)/2] },
		"cut to two pages": func(data []byte) []byte { return data[:8192] },
		"text":             func([]byte) []byte { return bytes.Repeat([]byte("hello\n"), 10_000) },
		"a line":           func([]byte) []byte { return []byte("hello\n") },
		"zeroed":           func(data []byte) []byte { return append(data[:8192], make([]byte, len(data)-8192)...) },
		"noise": func(data []byte) []byte {
			_, _ = rand.NewChaCha8([32]byte{}).Read(data[8192:])
			return data
		},
	} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r, n, path := crashedWith(t)
			require.NoError(t, os.WriteFile(path, damage([]byte(readFile(t, path))), 0o600))
			require.Error(t, n.Start(patiently(t)))
			exit := n.Wait()
			requireFailure(t, exit, path+": it is damaged", "delete it or move it away")
			for _, wrong := range []string{"goroutine ", "another process"} {
				assert.NotContains(t, exit.Stderr, wrong)
			}

			require.NoError(t, os.Remove(path))
			require.NoError(t, n.Start(patiently(t)))
			r.send(n, traces(0, 1, "e!", 0))
			r.requireExported(map[string]int{"e!": 1})
		})
	}
}

// Each seed overwrites a few bytes at the start of some pages, where bbolt has its numbers and offsets.
func TestStorageWithDamagedPagesNeverCrashes(t *testing.T) {
	computes(t)
	_, n, path := crashedWith(t)
	sound := readFile(t, path)
	for seed := range uint64(25) {
		data, random := []byte(sound), rand.New(rand.NewPCG(seed, 0))
		for range 12 {
			data[4096*(2+random.IntN(len(data)/4096-2))+random.IntN(64)] = byte(random.Uint32())
		}
		require.NoError(t, os.RemoveAll(filepath.Join(n.Dir, "journal-tailbatch")))
		require.NoError(t, os.WriteFile(path, data, 0o600))
		if n.Start(patiently(t)) == nil {
			eventually(t, func() bool {
				return strings.Contains(n.Stderr(), "Took over") || strings.Contains(n.Stderr(), "goroutine ")
			}, "the window")
			n.Kill()
		} else {
			requireFailure(t, n.Wait(), path, "delete it or move it away")
		}
		require.NotContains(t, n.Stderr(), "goroutine ", "seed %d", seed)
	}
}

func TestDamagedStorageIsMovedAsideIfTheExtensionRecreates(t *testing.T) {
	waits(t)
	_, n, path := crashedWith(t, "extensions::file_storage::recreate: true")
	require.NoError(t, os.Truncate(path, 20_000))
	require.NoError(t, n.Start(patiently(t)))
	awaitStderr(t, n.Process, "The stored window is damaged")
	aside, err := filepath.Glob(path + ".*.backup")
	require.NoError(t, err)
	assert.Len(t, aside, 1)
}
