package tailbatch

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/client"
)

// tenant is one combination of values of the metadata_keys.
type tenant struct {
	// id is 0 without metadata_keys.
	id       uint64
	metadata map[string][]string
}

// tenantOf hashes with SHA-256, since senders choose the values.
func tenantOf(ctx context.Context, keys []string) tenant {
	if len(keys) == 0 {
		return tenant{}
	}
	from := client.FromContext(ctx).Metadata
	t := tenant{metadata: make(map[string][]string, len(keys))}
	hash := sha256.New()
	for _, key := range keys {
		values := from.Get(key)
		if len(values) > 0 {
			t.metadata[key] = slices.Clone(values)
		}
		fmt.Fprintf(hash, "%q%q", key, values)
	}
	t.id = binary.BigEndian.Uint64(hash.Sum(nil))
	return t
}

// size is roughly the memory that t holds.
func (t tenant) size() int {
	size := 0
	for key, values := range t.metadata {
		size += 128 + len(key)
		for _, value := range values {
			size += 16 + len(value)
		}
	}
	return size
}

// context carries the tenant on to the exporter.
func (t tenant) context(ctx context.Context) context.Context {
	if t.metadata == nil {
		return ctx
	}
	return client.NewContext(ctx, client.Info{Metadata: client.NewMetadata(t.metadata)})
}
