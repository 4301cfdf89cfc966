package recall

import (
	"slices"

	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
)

// Taken is shown a tenant's spans as they go into a request, and says what is written on them.
type Taken func(tenant uint64, why decide.Outcome, otlp []byte) *buffer.Mark

// Returns takes claimed spans from the disk to the export queue. They stay on disk while their tenant's exporter is behind.
//
// Invariant: what has been read and not yet taken for export is at most half the allowance, and one record more for each tenant.
// No tenant has over a quarter of that, nor of the claims, so one whose backend is down holds up no other.
type Returns struct {
	exports *export.Queue
	taken   Taken

	allowance int
	// shares has each tenant that has claims or loaded spans, and claims and loaded are their sums.
	shares         []*share
	claims, loaded int
	// exported wait to be marked as that.
	exported         []claim
	recalled, missed int64
}

type share struct {
	tenant uint64
	// claims wait to be read. loaded is the bytes of those that are being read, or have been.
	claims []claim
	loaded int
}

// find returns nil if the tenant has nothing here.
func (r *Returns) find(tenant uint64) *share {
	if i := slices.IndexFunc(r.shares, func(s *share) bool { return s.tenant == tenant }); i >= 0 {
		return r.shares[i]
	}
	return nil
}

func (r *Returns) isFull() bool { return r.claims*claimCost > r.allowance/2 }

func (r *Returns) isFullFor(tenant uint64) bool {
	s := r.find(tenant)
	return s != nil && len(s.claims) > 0 && (r.isFull() || len(s.claims)*claimCost > r.allowance/8)
}

func (r *Returns) mayRead(s *share) bool {
	return len(s.claims) > 0 && (s.loaded == 0 || s.loaded < r.allowance/8 && r.loaded < r.allowance/2)
}

func (r *Returns) load(s *share, bytes int) { s.loaded, r.loaded = s.loaded+bytes, r.loaded+bytes }

func (r *Returns) isReady() bool {
	return len(r.exported) > 0 || slices.ContainsFunc(r.shares, r.mayRead)
}

// Waiting counts the claimed spans that are still on disk.
func (r *Returns) Waiting() (spans int) {
	for _, s := range r.shares {
		for i := range s.claims {
			spans += s.claims[i].spans
		}
	}
	return spans
}

// take counts a whole record for each claim, until it has been read.
func (r *Returns) take() (exported, reads []claim) {
	r.shares = slices.DeleteFunc(r.shares, func(s *share) bool { return len(s.claims) == 0 && s.loaded == 0 })
	for _, s := range r.shares {
		for ; r.mayRead(s); s.claims, r.claims = s.claims[1:], r.claims-1 {
			reads = append(reads, s.claims[0])
			r.load(s, int(s.claims[0].bytes))
		}
	}
	exported, r.exported = r.exported, nil
	return exported, reads
}

func (r *Returns) add(claims []claim, all []found) {
	for _, c := range claims {
		s := r.find(c.tenantID)
		if s == nil {
			s = &share{tenant: c.tenantID}
			r.shares = append(r.shares, s)
		}
		s.claims, r.claims = append(s.claims, c), r.claims+1
	}
	for _, f := range all {
		from := &source{found: f, returns: r, share: r.find(f.tenantID)}
		r.load(from.share, -int(f.bytes))
		if f.packed == nil {
			r.missed += int64(f.spans)
			continue
		}
		r.load(from.share, from.cost())
		r.recalled += int64(f.spans)
		r.exports.Add(f.tenant, from, f.spans, from.cost())
	}
}

// abandon leaves the claimed spans on disk.
func (r *Returns) abandon() {
	for _, s := range r.shares {
		s.claims = nil
	}
	r.claims = 0
}

// source is an export.Source.
type source struct {
	found
	returns *Returns
	share   *share
}

func (s *source) cost() int { return 256 + s.tenant.Bytes() + len(s.packed) }

// Size implements export.Source.
func (s *source) Size() int { return s.size }

// Take implements export.Source.
func (s *source) Take(load *export.Payload) (bytes, damaged int, err error) {
	r, done := s.returns, s.claim
	otlp, _ := buffer.Decompress(s.packed) // these bytes have never left memory
	load.OTLP, load.Marks = append(load.OTLP, otlp...), append(load.Marks, slices.Repeat([]*buffer.Mark{r.taken(s.tenantID, s.why, otlp)}, s.spans)...)
	load.Done = append(load.Done, func() { r.exported = append(r.exported, done) })
	r.load(s.share, -s.cost())
	return s.cost(), 0, nil
}
