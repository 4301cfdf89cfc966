package store

import (
	"context"
	"sync"

	"go.opentelemetry.io/collector/extension/xextension/storage"
)

// Memory is a storage client that lasts as long as the process, even if closed.
// It carries a window across a reload when there is no storage extension.
type Memory struct{ values sync.Map }

var _ storage.Client = (*Memory)(nil)

// NewMemory returns one whose identity is not left to chance.
func NewMemory(identity uint64) *Memory {
	m := new(Memory)
	for _, key := range headerKeys {
		m.values.Store(key, header{Identity: identity, First: 1, Next: 1}.encode())
	}
	return m
}

// Get implements storage.Client.
func (m *Memory) Get(_ context.Context, key string) ([]byte, error) {
	value, _ := m.values.Load(key)
	data, _ := value.([]byte)
	return data, nil
}

// Set implements storage.Client.
func (m *Memory) Set(_ context.Context, key string, value []byte) error {
	m.values.Store(key, value)
	return nil
}

// Delete implements storage.Client.
func (m *Memory) Delete(_ context.Context, key string) error {
	m.values.Delete(key)
	return nil
}

// Batch implements storage.Client.
func (m *Memory) Batch(ctx context.Context, ops ...*storage.Operation) error {
	for _, op := range ops {
		switch op.Type {
		case storage.Get:
			op.Value, _ = m.Get(ctx, op.Key)
		case storage.Set:
			m.values.Store(op.Key, op.Value)
		case storage.Delete:
			m.values.Delete(op.Key)
		}
	}
	return nil
}

// Close implements storage.Client.
func (*Memory) Close(context.Context) error { return nil }
