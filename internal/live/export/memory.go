package export

import (
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	// lastResort is weight beyond the allowance, for the first small request of each tenant.
	lastResort, smallRequest = 4 << 20, lastResort / 16
	// requestCost is a Request and its place in a list.
	requestCost = 320
)

// memoryUse is what the spans of one tenant, or of all, take.
type memoryUse struct {
	// backlog is about what they all take, compressed.
	backlog int
	// weight is what the requests that are out take.
	weight int
	// packed is what the requests that wait take, and unreserved the part of it that the account had no room for.
	packed, unreserved int
}

// requestMemory keeps the queue within its bounds. A request that waits is compressed, and counts against the account.
// One that is out has a weight, which counts against an allowance on top of the account.
type requestMemory struct {
	account   *memory.Account
	allowance int
	// shared says that there can be several tenants, so that none may have all of the allowance.
	shared bool
	all    memoryUse
}

// room is how much more weight a tenant may take. Each leaves as much free as it has, so that one whose backend hangs stops no other.
func (m *requestMemory) room(tenant *memoryUse) int {
	free := m.allowance - m.all.weight
	switch {
	case !m.shared:
		return free
	case tenant.weight == 0 && free > -lastResort:
		return max(free/2, smallRequest)
	}
	return (free - tenant.weight) / 2
}

func (m *requestMemory) owe(tenant *memoryUse, bytes int) {
	tenant.backlog += bytes
	m.all.backlog += bytes
}

// weigh sets a request's weight.
func (m *requestMemory) weigh(tenant *memoryUse, r *Request, weight int) {
	tenant.weight += weight - r.weight
	m.all.weight += weight - r.weight
	r.weight = weight
}

func (m *requestMemory) pack(tenant *memoryUse, r *Request) {
	r.size, r.packed, r.OTLP = len(r.OTLP), otlp.Compress(r.OTLP), nil
	bytes := requestCost + cap(r.packed) + 8*cap(r.origins)
	m.owe(tenant, bytes-r.bytes)
	r.bytes, r.reserved = bytes, m.account.Spare(bytes)
	m.countPacked(tenant, r, bytes)
}

func (m *requestMemory) unpack(tenant *memoryUse, r *Request) {
	r.OTLP, r.packed = r.spans(), nil
	m.countPacked(tenant, r, -r.bytes)
}

func (m *requestMemory) countPacked(tenant *memoryUse, r *Request, bytes int) {
	tenant.packed += bytes
	m.all.packed += bytes
	if r.reserved {
		m.account.Force(bytes)
		return
	}
	tenant.unreserved += bytes
	m.all.unreserved += bytes
}

// release is for a request that is done with.
func (m *requestMemory) release(tenant *memoryUse, r *Request) {
	m.owe(tenant, -r.bytes)
	r.releaseOrigins()
}

// isCrowded reports whether all refused spans take more memory than is worth it, if they could wait on disk.
func (m *requestMemory) isCrowded() bool { return m.all.packed > m.account.Limit()/16 }

// isPressed reports whether a tenant's refused spans take much of the account.
func (m *requestMemory) isPressed(tenant *memoryUse) bool {
	return tenant.packed > m.account.Limit()/16
}
