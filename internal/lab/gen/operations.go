package gen

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// operation is the part of a line that many spans share.
type operation struct {
	service, name string
	// host is empty unless the operation overrides the machine's address.
	host string
	tags string
}

const (
	statusOK = "http.status_code=200"

	// Ids, times, the host and separators take 62 to 90 bytes, so lines have 128 to 344.
	minOperationBytes = 128 - 62
	maxOperationBytes = 343 - 90
)

var (
	services = []string{"Storefront", "BasketService", "LedgerService", "ParcelRouter", "StockKeeper", "VoucherDesk", "Gateway"}
	names    = []string{
		"ListShelves", "ReserveStock", "/healthz", "QuoteDelivery", "Ledger/postEntry", "db.Query",
		"ResolveCustomerByEmail", "ParcelTrackingService/watch", "redeemVoucher",
	}
	resources = []string{"basket", "parcels", "vouchers", "customers/addresses", "stock", "ledger/entries"}
	domains   = []string{"localhost", "shop.example.com", "api.internal.example.net"}
	markers   = []string{
		"error=1", "error=1", "error=1", "error=1",
		"http.status_code=400", "http.status_code=404", "http.status_code=500", "http.status_code=503",
	}
)

func pick[T any](rng *rand.Rand, from []T) T {
	return from[rng.IntN(len(from))]
}

// ordinaryTags returns tags that keep no trace.
func ordinaryTags(rng *rand.Rand) []string {
	switch rng.IntN(20) {
	case 0:
		return []string{"tenant=" + pick(rng, services), "sampler.type=ratio", "sampler.param=1"}
	case 1, 2:
		return []string{
			"db.system=postgresql", "span.kind=client", "peer.port=5432",
			fmt.Sprintf("db.statement=SELECT * FROM %s WHERE id=%d", pick(rng, resources), rng.IntN(1000)),
		}
	}
	port := 7000 + rng.IntN(10)
	tags := []string{
		statusOK,
		"component=" + pick(rng, []string{"go-net-http-client", "servlet-filter-chain", "edge-proxy-upstream"}),
		"span.kind=" + pick(rng, []string{"client", "server"}),
		fmt.Sprintf("http.url=http://%s:%d/%s?id=%d", pick(rng, domains), port, pick(rng, resources), rng.IntN(100)),
		fmt.Sprintf("peer.port=%d", port),
		"http.method=" + pick(rng, []string{"GET", "GET", "POST"}),
	}
	if rng.IntN(8) == 0 {
		tags = append(tags, fmt.Sprintf("http.user_agent=shop-app/%d.%d (tablet; build %d)", rng.IntN(9), rng.IntN(30), rng.IntN(9999)))
	}
	if rng.IntN(3) == 0 {
		rng.Shuffle(len(tags), func(i, j int) { tags[i], tags[j] = tags[j], tags[i] })
	}
	return tags
}

// insertTag puts tag first, last or anywhere between.
func insertTag(rng *rand.Rand, tags []string, tag string) []string {
	return slices.Insert(tags, rng.IntN(len(tags)+1), tag)
}

func newOperation(rng *rand.Rand, tags []string) operation {
	return operation{service: pick(rng, services), name: pick(rng, names), tags: strings.Join(tags, "&")}
}

// plainOperations returns operations that all have a marker, or all have none.
func plainOperations(rng *rand.Rand, marked bool) []operation {
	ops := make([]operation, 0, 1024)
	for len(ops) < cap(ops) {
		tags := ordinaryTags(rng)
		if marked {
			marker := pick(rng, markers)
			if marker != "error=1" {
				tags = slices.DeleteFunc(tags, func(tag string) bool { return tag == statusOK })
			}
			tags = insertTag(rng, tags, marker)
		}
		op := newOperation(rng, tags)
		if n := len(op.service) + len(op.name) + len(op.tags); n >= minOperationBytes && n <= maxOperationBytes {
			ops = append(ops, op)
		}
	}
	return ops
}

// bigTag returns a single tag of a little over 3,000 bytes.
func bigTag(rng *rand.Rand) string {
	var tag strings.Builder
	tag.WriteString("debug.stack=")
	for tag.Len() < 3000 {
		fmt.Fprintf(&tag, "at %s.%s(line %d) ", pick(rng, services), pick(rng, names), rng.IntN(900))
	}
	return strings.TrimSuffix(tag.String(), " ") // which would be padding, at the end of a line
}
