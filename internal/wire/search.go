package wire

import "bytes"

// SearchStep is exchange.proto's Search.Step, which says what each means.
type SearchStep uint8

// The first three go to the member that answers, and the others come from it.
const (
	SearchAsk SearchStep = iota + 1
	SearchNext
	SearchCancel
	SearchWorking
	SearchPage
	SearchLastPage
)

// Search is a direct message of a search. It is no Message, since it never reaches a node's core.
type Search struct {
	Member, ID uint64
	Step       SearchStep
	Number     uint32
	Body       []byte
}

// Encode returns its bytes.
func (s Search) Encode() []byte {
	w := newMessage(s.Member, s.ID)
	w.nested(bodySearch, func() {
		w.number(1, varint, uint64(s.Step))
		w.number(2, varint, uint64(s.Number))
		w.bytes(3, s.Body)
	})
	return w.buf
}

// DecodeSearch reports whether data is a sound Search. Its Body borrows data.
func DecodeSearch(data []byte) (Search, bool) {
	if len(data) > MaxMessage || !bytes.HasPrefix(data, []byte{version2Mark, LiveVersion}) {
		return Search{}, false
	}
	var failed bool
	message := newProtoReader(data, &failed)
	if !message.has(bodySearch) {
		return Search{}, false
	}
	r := message.nested(bodySearch)
	s := Search{
		Member: message.number(2, fixed64), ID: message.number(3, varint),
		Step: narrow[SearchStep](&r, r.number(1, varint)), Number: narrow[uint32](&r, r.number(2, varint)), Body: r.bytes(3, MaxMessage),
	}
	return s, !failed
}
