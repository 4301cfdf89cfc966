package store

import (
	"context"
	"encoding/hex"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/extension/xextension/storage"
)

func open(t *testing.T, client storage.Client) *Store {
	t.Helper()
	s, err := Open(t.Context(), client, math.MaxInt64)
	require.NoError(t, err)
	return s
}

func put(t *testing.T, s *Store, spans ...string) (keys []Key) {
	t.Helper()
	for _, text := range spans {
		key, err := s.Put(t.Context(), Record{Spans: []byte(text)})
		require.NoError(t, err)
		keys = append(keys, key...)
	}
	return keys
}

// recovered returns each record's spans, or "damaged".
func recovered(t *testing.T, s *Store) (all []string) {
	t.Helper()
	for {
		found, err := s.Recover(t.Context())
		require.NoError(t, err)
		if len(found) == 0 {
			return all
		}
		for _, f := range found {
			if errors.Is(f.Err, ErrDamaged) {
				f.Spans = []byte("damaged")
			}
			all = append(all, string(f.Spans))
		}
	}
}

func TestRecordsOutlastARunUntilDeleted(t *testing.T) {
	client := new(Memory)
	first := open(t, client)
	keys := put(t, first, "a", "b", "c")
	gap := put(t, first, make([]string, 100)...)
	put(t, first, "d")
	_, err := first.Swap(t.Context(), nil, append(gap, keys[0], keys[2]))
	require.NoError(t, err)

	// A run that writes, and stops before it has recovered anything, loses nothing either.
	put(t, open(t, client), "e")

	third := open(t, client)
	assert.Equal(t, []string{"b", "d", "e"}, recovered(t, third))
	identity, starts := first.Identity()
	assert.EqualValues(t, 1, starts)
	same, starts := third.Identity()
	assert.Equal(t, identity, same)
	assert.EqualValues(t, 3, starts)
}

func TestLimitRefusesUntilThereIsRoom(t *testing.T) {
	s, err := Open(t.Context(), new(Memory), 40)
	require.NoError(t, err)
	keys := put(t, s, "0123456789", "0123456789")
	_, err = s.Put(t.Context(), Record{Spans: make([]byte, 14)})
	require.ErrorIs(t, err, ErrTooLarge)
	_, err = s.Put(t.Context(), Record{Spans: []byte("x")})
	require.ErrorIs(t, err, ErrFull)
	_, err = s.Swap(t.Context(), nil, keys)
	require.NoError(t, err)
	assert.Zero(t, s.Bytes())
	put(t, s, "x")
}

func TestTornOrFlippedRecordCostsThatRecord(t *testing.T) {
	whole := Record{Spans: []byte("second")}.encode()
	for i := range whole {
		flipped := append([]byte(nil), whole...)
		flipped[i] ^= 0x10
		for _, value := range [][]byte{whole[:i], flipped} {
			client := new(Memory)
			keys := put(t, open(t, client), "first", "second", "third")
			require.NoError(t, client.Set(t.Context(), keys[1].name(), value))
			assert.Equal(t, []string{"first", "damaged", "third"}, recovered(t, open(t, client)))
		}
	}
}

func TestCorruptHeaderFallsBackOnItsCopy(t *testing.T) {
	for _, key := range headerKeys {
		client := new(Memory)
		put(t, open(t, client), "a")
		require.NoError(t, client.Set(t.Context(), key, []byte("rubbish")))
		assert.Equal(t, []string{"a"}, recovered(t, open(t, client)))
	}
}

func TestUnreadableStoreIsRefusedAndLeftAlone(t *testing.T) {
	for want, value := range map[error][]byte{ErrDamaged: []byte("rubbish"), ErrLaterFormat: frame([]byte{version + 1, kindHeader})} {
		client := new(Memory)
		for _, key := range headerKeys {
			require.NoError(t, client.Set(t.Context(), key, value))
		}
		_, err := Open(t.Context(), client, 1)
		require.ErrorIs(t, err, want)
		left, _ := client.Get(t.Context(), headerKeys[0])
		assert.Equal(t, value, left)
	}
}

type failing struct {
	Memory
	err error
}

func (f *failing) Batch(ctx context.Context, ops ...*storage.Operation) error {
	if f.err != nil {
		return f.err
	}
	return f.Memory.Batch(ctx, ops...)
}

func TestFailedWriteChangesNothing(t *testing.T) {
	client := new(failing)
	s := open(t, client)
	client.err = storage.ErrStorageFull
	_, err := s.Put(t.Context(), Record{Spans: []byte("a")})
	require.ErrorIs(t, err, storage.ErrStorageFull)
	assert.Zero(t, s.Bytes())
	client.err = nil
	put(t, s, "b")
	assert.Equal(t, []string{"b"}, recovered(t, open(t, client)))
}

func FuzzRecord(f *testing.F) {
	f.Add(Record{Metadata: map[string][]string{"k": {"", "\xff"}}, Spans: []byte("s"), Kept: true}.encode())
	seed, _ := hex.DecodeString("0102ff0100000000")
	f.Add(seed)
	f.Fuzz(func(t *testing.T, value []byte) {
		// A fresh checksum lets the input reach the parser.
		r, err := decodeRecord(frame(value[:max(len(value)-4, 0)]))
		if err != nil {
			require.True(t, errors.Is(err, ErrDamaged) || errors.Is(err, ErrLaterFormat))
			return
		}
		again, err := decodeRecord(r.encode())
		require.NoError(t, err)
		require.Equal(t, r, again)
	})
}
