package ledger

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Incomplete stands in a report for the checksum of a trace that could not be had whole.
const Incomplete = "incomplete"

// spelling is how a line writes its trace id.
type spelling struct {
	upper  uint32 // a bit for each digit
	digits uint8
}

func spellingOf(text []byte) (s spelling) {
	for ; text[s.digits] != '|'; s.digits++ {
		if c := text[s.digits]; c >= 'A' && c <= 'F' {
			s.upper |= 1 << s.digits
		}
	}
	return s
}

func (s spelling) append(to []byte, id pcommon.TraceID) []byte {
	var all [2 * len(id)]byte
	hex.Encode(all[:], id[:])
	for i, c := range all[len(all)-int(s.digits):] {
		to = append(to, c-byte(s.upper>>i&1)*('a'-'A'))
	}
	return to
}

// Report returns a JSON object of each trace's checksum, by its id as spelled, once the ledger is Complete.
// It charges the account for so many copies of that text.
func (l *Ledger) Report(copies int) ([]byte, wire.Report, error) {
	type key struct {
		prefix [12]byte
		trace  uint32
	}
	l.store.clear()
	size := len("{}\n")
	for i := range l.traces.Len() {
		size += len(`"":"",`) + int(l.traces.At(i).Value.spelling.digits) + 32
	}
	if err := l.account.Set(job.ForChecksums, l.bytes()+copies*size+16*l.traces.Len()); err != nil {
		return nil, wire.Report{}, err
	}
	spell := func(to []byte, i uint32) []byte {
		e := l.traces.At(int(i))
		return e.Value.spelling.append(to, e.ID)
	}
	keys, one, other := make([]key, 0, l.traces.Len()), make([]byte, 0, 32), make([]byte, 0, 32)
	for i := range l.traces.Len() {
		k := key{trace: uint32(i)}
		copy(k.prefix[:], spell(one, k.trace))
		switch state := l.traces.At(i).Value.state; {
		case state == traceIncomplete && !l.tolerant:
			return nil, wire.Report{}, fmt.Errorf("trace %s is wider than %s, and was not read again", spell(one, k.trace), window.DescribeWidth(l.clock))
		case state != traceWithdrawn:
			keys = append(keys, k)
		}
	}
	slices.SortFunc(keys, func(a, b key) int {
		if a.prefix != b.prefix {
			return bytes.Compare(a.prefix[:], b.prefix[:])
		}
		return bytes.Compare(spell(one, a.trace), spell(other, b.trace))
	})

	text, counts := append(make([]byte, 0, size), '{'), wire.Report{Traces: int64(len(keys))}
	for i, k := range keys {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(spell(append(text, '"'), k.trace), `":"`...)
		text = append(l.traces.At(int(k.trace)).Value.appendResult(text, &counts), '"')
	}
	return append(text, '}'), counts, nil
}

func (t *trace) appendResult(text []byte, counts *wire.Report) []byte {
	if t.state == traceIncomplete {
		counts.Incomplete++
		return append(text, Incomplete...)
	}
	if t.noRoot {
		counts.NoRoot++
	}
	if t.missingParent {
		counts.MissingParent++
	}
	const digits = "0123456789ABCDEF"
	for _, b := range t.sum {
		text = append(text, digits[b>>4], digits[b&15])
	}
	return text
}
