package otlp

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"go.opentelemetry.io/collector/client"
)

// Tenant is one combination of values of the metadata_keys.
type Tenant struct {
	// ID is 0 without metadata_keys.
	ID       uint64
	Metadata map[string][]string
}

// logsKey is in the Metadata of a tenant's logs, so that it goes wherever that is stored. No header can have this name.
const logsKey = "signal: logs"

// storedLogs is the context's key by which Context tells TenantOf of that.
type storedLogs struct{}

// ForLogs returns the same tenant, for its log records.
func (t Tenant) ForLogs() Tenant {
	metadata := map[string][]string{logsKey: {""}}
	maps.Copy(metadata, t.Metadata)
	return Tenant{t.ID, metadata}
}

// IsLogs reports whether it has come from ForLogs.
func (t Tenant) IsLogs() bool { return t.Metadata[logsKey] != nil }

// Plain undoes ForLogs.
func (t Tenant) Plain() Tenant {
	if t.IsLogs() {
		t.Metadata = maps.Clone(t.Metadata)
		delete(t.Metadata, logsKey)
	}
	return t
}

// TenantOf reads a request's context, or one that Context has made.
func TenantOf(ctx context.Context, keys []string) Tenant {
	if ctx.Value(storedLogs{}) != nil {
		return senderOf(ctx, keys).ForLogs()
	}
	return senderOf(ctx, keys)
}

// senderOf hashes with SHA-256, since senders choose the values.
func senderOf(ctx context.Context, keys []string) Tenant {
	if len(keys) == 0 {
		return Tenant{}
	}
	from := client.FromContext(ctx).Metadata
	t := Tenant{Metadata: make(map[string][]string, len(keys))}
	hash := sha256.New()
	for _, key := range keys {
		values := from.Get(key)
		if len(values) > 0 {
			t.Metadata[key] = slices.Clone(values)
		}
		fmt.Fprintf(hash, "%q%q", key, values)
	}
	t.ID = binary.BigEndian.Uint64(hash.Sum(nil))
	return t
}

// Bytes is roughly the memory that t holds.
func (t Tenant) Bytes() int {
	size := 0
	for key, values := range t.Metadata {
		size += 128 + len(key)
		for _, value := range values {
			size += 16 + len(value)
		}
	}
	return size
}

// Values are those of its metadata, which may be secrets.
func (t Tenant) Values() []string {
	return slices.Concat(slices.Collect(maps.Values(t.Plain().Metadata))...)
}

// Context carries the tenant on to the exporter.
func (t Tenant) Context(ctx context.Context) context.Context {
	if t.Metadata == nil {
		return ctx
	}
	if t.IsLogs() {
		ctx = context.WithValue(ctx, storedLogs{}, true)
	}
	return client.NewContext(ctx, client.Info{Metadata: client.NewMetadata(t.Metadata)})
}
