// Package store keeps a live window's records in a collector storage extension.
//
// That offers only get, set and delete, so records are numbered, and a header
// gives the range of numbers. Every write carries the header along.
package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"go.opentelemetry.io/collector/extension/xextension/storage"
)

// The header is stored twice, since losing it would cost every record.
var headerKeys = []string{"header/a", "header/b"}

var (
	// ErrFull means that a record would pass the limit.
	ErrFull = errors.New("the stored window is full (max_disk_mib); try again later")
	// ErrTooLarge means that it never could fit.
	ErrTooLarge = errors.New("a request is over half of max_disk_mib")
)

// Key is a record's number. No record has 0.
type Key uint64

func (k Key) name() string { return fmt.Sprintf("record/%016x", uint64(k)) }

// Store is safe for concurrent use.
type Store struct {
	client storage.Client
	limit  int64

	mu     sync.Mutex
	header header
	// sizes has every record that is known to exist.
	sizes map[Key]int
	bytes int64
	// Records from unread up to inherited are an earlier run's, and not yet recovered.
	unread, inherited Key
}

// Open takes over what client holds. It fails, and changes nothing, if that is
// from a later release or has no header that can be read.
func Open(ctx context.Context, client storage.Client, limit int64) (*Store, error) {
	h, err := readHeader(ctx, client)
	if err != nil {
		return nil, err
	}
	h.Starts++
	s := &Store{client: client, limit: limit, header: h, sizes: map[Key]int{}, unread: Key(h.First), inherited: Key(h.Next)}
	return s, s.write(ctx, h)
}

func readHeader(ctx context.Context, client storage.Client) (header, error) {
	var best header
	var damage error
	for _, key := range headerKeys {
		value, err := client.Get(ctx, key)
		if err != nil {
			return best, err
		}
		if value == nil {
			continue
		}
		switch h, err := decodeHeader(value); {
		case errors.Is(err, ErrLaterFormat):
			return best, err
		case err != nil:
			damage = fmt.Errorf("no copy of the header can be read: %s: %w", key, err)
		case h.Next >= best.Next:
			best = h
		}
	}
	if best.Next > 0 {
		return best, nil
	}
	return header{Identity: rand.Uint64(), First: 1, Next: 1}, damage
}

func (s *Store) write(ctx context.Context, h header, ops ...*storage.Operation) error {
	for _, key := range headerKeys {
		ops = append(ops, storage.SetOperation(key, h.encode()))
	}
	if err := s.client.Batch(ctx, ops...); err != nil {
		return err
	}
	s.header = h
	return nil
}

// Identity is the same for every run on this storage. Starts counts the runs, this one too.
func (s *Store) Identity() (identity, starts uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.header.Identity, s.header.Starts
}

// Bytes is the size of the records.
func (s *Store) Bytes() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes
}

// Put adds all the records, or none. It returns ErrFull if they would pass the limit, and ErrTooLarge if they are over half of it.
func (s *Store) Put(ctx context.Context, records ...Record) ([]Key, error) {
	values, size := encodeAll(records)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case size > s.limit/2:
		return nil, fmt.Errorf("%w: it takes %d bytes", ErrTooLarge, size)
	case s.bytes+size > s.limit:
		return nil, ErrFull
	}
	return s.swap(ctx, values, nil)
}

func encodeAll(records []Record) (values [][]byte, size int64) {
	for _, r := range records {
		values = append(values, r.encode())
		size += int64(len(values[len(values)-1]))
	}
	return values, size
}

// Swap adds records and deletes others, in one write. It is not held to the
// limit, since it is what frees room.
func (s *Store) Swap(ctx context.Context, add []Record, remove []Key) ([]Key, error) {
	values, _ := encodeAll(add)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.swap(ctx, values, remove)
}

func (s *Store) swap(ctx context.Context, values [][]byte, remove []Key) ([]Key, error) {
	h := s.header
	// The header lags the deletions by one write, which is harmless.
	for Key(h.First) < Key(h.Next) && !s.mayExist(Key(h.First)) {
		h.First++
	}
	var ops []*storage.Operation
	var added []Key
	for _, value := range values {
		added = append(added, Key(h.Next))
		ops = append(ops, storage.SetOperation(Key(h.Next).name(), value))
		h.Next++
	}
	for _, key := range remove {
		ops = append(ops, storage.DeleteOperation(key.name()))
	}
	if err := s.write(ctx, h, ops...); err != nil {
		return nil, err
	}
	for i, key := range added {
		s.sizes[key] = len(values[i])
		s.bytes += int64(len(values[i]))
	}
	for _, key := range remove {
		s.bytes -= int64(s.sizes[key])
		delete(s.sizes, key)
	}
	return added, nil
}

func (s *Store) mayExist(key Key) bool {
	_, known := s.sizes[key]
	return known || key >= s.unread && key < s.inherited
}

// Get reads a record. Errors other than ErrDamaged are the storage's, and may pass.
func (s *Store) Get(ctx context.Context, key Key) (Record, error) {
	value, err := s.client.Get(ctx, key.name())
	if err != nil {
		return Record{}, err
	}
	return decodeRecord(value)
}

// Found is a record of an earlier run, or why it cannot be read.
type Found struct {
	Key Key
	Record
	Err error
}

// Recover returns the next few records of earlier runs, oldest first, or none at their end.
// They stay until they are deleted. Call it from one goroutine.
func (s *Store) Recover(ctx context.Context) ([]Found, error) {
	const atOnce = 32
	var found []Found
	for len(found) == 0 && s.unread < s.inherited {
		var ops []*storage.Operation
		for key := s.unread; key < min(s.unread+atOnce, s.inherited); key++ {
			ops = append(ops, storage.GetOperation(key.name()))
		}
		if err := s.client.Batch(ctx, ops...); err != nil {
			return nil, err
		}
		s.mu.Lock()
		for _, op := range ops {
			if op.Value != nil {
				r, err := decodeRecord(op.Value)
				found = append(found, Found{Key: s.unread, Record: r, Err: err})
				s.sizes[s.unread] = len(op.Value)
				s.bytes += int64(len(op.Value))
			}
			s.unread++
		}
		s.mu.Unlock()
	}
	return found, nil
}

// Close closes the client.
func (s *Store) Close(ctx context.Context) error { return s.client.Close(ctx) }
