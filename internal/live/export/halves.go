package export

// patience is how many spans in a row, from all over a request, must be rejected alone before the backend counts as rejecting everything.
const patience = 16

// piece is a range of a request's spans.
type piece struct{ from, to int }

func (p piece) spans() int { return p.to - p.from }

// halves finds the spans that a backend will not take, by halving each piece that it rejects.
//
// Invariant: each span is in one piece, and a piece that was rejected is never sent again.
//
// Past its patience, each piece that is left gets one try, and no more halving unless one goes through.
// So a backend that rejects everything costs about 2 x patience x log2(spans) attempts at most.
type halves struct {
	current piece
	// untried are oldest first, which is largest first. givenUp were rejected with no patience left.
	untried, givenUp []piece
	// misses counts the single spans that were rejected since a piece went through.
	misses, patience int
}

// newHalves starts with some equal pieces.
func newHalves(spans, pieces, patience int) halves {
	h := halves{patience: patience}
	for i := range pieces {
		h.untried = append(h.untried, piece{spans * i / pieces, spans * (i + 1) / pieces})
	}
	h.next()
	return h
}

func (h *halves) isLast() bool { return len(h.untried)+len(h.givenUp) == 0 }

func (h *halves) isDone() bool { return h.current.spans() == 0 }

// next takes the largest piece, which lies far from the span that was last rejected. If none is left, it returns the spans that were given up on.
func (h *halves) next() (lost int) {
	if h.current = (piece{}); len(h.untried) > 0 {
		h.current, h.untried = h.untried[0], h.untried[1:]
		return 0
	}
	for _, p := range h.givenUp {
		lost += p.spans()
	}
	h.givenUp = nil
	return lost
}

func (p piece) halve() (first, second piece) {
	middle := (p.from + p.to) / 2
	return piece{p.from, middle}, piece{middle, p.to}
}

func (h *halves) accepted() {
	for _, p := range h.givenUp {
		first, second := p.halve()
		h.untried = append(h.untried, first, second)
	}
	h.givenUp, h.misses, h.patience = nil, 0, patience
	h.next()
}

// rejected returns how many spans are lost.
func (h *halves) rejected() (lost int) {
	switch p := h.current; {
	case p.spans() == 1:
		h.misses++
		return 1 + h.next()
	case h.misses >= h.patience:
		h.givenUp = append(h.givenUp, p)
		return h.next()
	default:
		var second piece
		h.current, second = p.halve()
		h.untried = append(h.untried, second)
		return 0
	}
}
