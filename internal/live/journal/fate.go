package journal

import (
	"math"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Outcome is what became of some spans.
type Outcome uint8

const (
	// Dropped spans had no verdict, or one that kept nothing.
	Dropped Outcome = iota
	// Vetoed spans met a drop policy.
	Vetoed
	// Kept spans have left for good, or lie in an owed file.
	Kept
	// Recalled is like Kept, for spans that already have one of the first two fates.
	Recalled
	// Lost spans were kept, and will never arrive. This fate has no position.
	Lost
)

// Fate is what became of one trace's spans in one record. Until they have one, a start reads them back into the window.
type Fate struct {
	At      Position
	Key     evidence.TraceKey
	Spans   int
	Outcome Outcome
	// Cause is the index of the policy that kept or vetoed them, or evidence.NoPolicy. Policies is the hash of the set.
	Cause    uint16
	Policies uint64
	// Owed is the number of the owed file that they were copied to, or 0.
	Owed int64
	// IsLogs says that they are log records. Those have no Cause.
	IsLogs bool
}

// IsDropped reports whether the spans were dropped, by a veto or without one.
func (f *Fate) IsDropped() bool { return f.Outcome <= Vetoed }

// settles reports whether it is the spans' first.
func (f *Fate) settles() bool { return f.Outcome <= Kept }

// A fate begins with a byte that has its outcome, and says which fields follow. The first three are otherwise those of the fate before.
const (
	outcomeBits = 7
	hasPosition = 1 << (iota + 2)
	hasTenant
	hasPolicies
	hasCause
	hasOwed
)

// logsCause stands in the place of a cause, and is no policy's index.
const logsCause = math.MaxUint16 + 1

// fatesBytes keeps a record of fates small, since a lookup reads all of it.
const fatesBytes = 16 << 10

// Fates gathers them for Notes.Post. The zero value is empty.
type Fates struct {
	records [][]byte
	last    Fate
}

// Add appends one.
func (fs *Fates) Add(f Fate) {
	if n := len(fs.records); n == 0 || len(fs.records[n-1]) >= fatesBytes {
		fs.records, fs.last = append(fs.records, nil), Fate{}
	}
	out := &fs.records[len(fs.records)-1]
	first := len(*out)
	*out = append(append(*out, byte(f.Outcome)), f.Key.ID[:]...)
	*out = appendNumbers(*out, int64(f.Spans))
	if f.At != fs.last.At {
		(*out)[first] |= hasPosition
		*out = appendNumbers(*out, f.At.Segment, int64(f.At.Offset))
	}
	if f.Key.Tenant != fs.last.Key.Tenant {
		(*out)[first] |= hasTenant
		*out = le.AppendUint64(*out, f.Key.Tenant)
	}
	if f.Policies != fs.last.Policies {
		(*out)[first] |= hasPolicies
		*out = le.AppendUint64(*out, f.Policies)
	}
	if f.IsLogs {
		(*out)[first] |= hasCause
		*out = appendNumbers(*out, logsCause)
	} else if f.Cause != evidence.NoPolicy {
		(*out)[first] |= hasCause
		*out = appendNumbers(*out, int64(f.Cause))
	}
	if f.Owed != 0 {
		(*out)[first] |= hasOwed
		*out = appendNumbers(*out, f.Owed)
	}
	fs.last = f
}

// decodeFates calls each with a Fate that it goes on to change.
func decodeFates(data []byte, each func(*Fate)) error {
	var f Fate
	for in := (fields{data: data}); len(in.data) > 0; {
		first := in.bytes(1)[0]
		f.Outcome, f.Cause, f.Owed, f.IsLogs = Outcome(first&outcomeBits), evidence.NoPolicy, 0, false
		f.Key.ID = pcommon.TraceID(in.bytes(len(f.Key.ID)))
		f.Spans = int(in.number(math.MaxInt32))
		if first&hasPosition != 0 {
			f.At = Position{in.number(math.MaxInt64), uint32(in.number(math.MaxUint32))}
		}
		if first&hasTenant != 0 {
			f.Key.Tenant = in.fixed()
		}
		if first&hasPolicies != 0 {
			f.Policies = in.fixed()
		}
		if first&hasCause != 0 {
			if cause := in.number(logsCause); cause == logsCause {
				f.IsLogs = true
			} else {
				f.Cause = uint16(cause)
			}
		}
		if first&hasOwed != 0 {
			f.Owed = in.number(math.MaxInt64)
		}
		if in.err != nil || f.Outcome > Lost {
			return ErrDamaged
		}
		each(&f)
	}
	return nil
}
