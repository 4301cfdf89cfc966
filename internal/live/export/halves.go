package export

import "slices"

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
	// lost are for the caller to take.
	lost []piece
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

// next takes the largest piece, which lies far from the span that was last rejected. If none is left, those that were given up on are lost.
func (h *halves) next() {
	if h.current = (piece{}); len(h.untried) > 0 {
		h.current, h.untried = h.untried[0], h.untried[1:]
	} else {
		h.lost, h.givenUp = append(h.lost, h.givenUp...), nil
	}
}

// lose gives up on the current piece.
func (h *halves) lose() {
	h.lost = append(h.lost, h.current)
	h.next()
}

// pending are those that have yet to go through.
func (h *halves) pending() []piece { return slices.Concat([]piece{h.current}, h.untried, h.givenUp) }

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

func (h *halves) rejected() {
	switch p := h.current; {
	case p.spans() == 1:
		h.misses++
		h.lose()
	case h.misses >= h.patience:
		h.givenUp = append(h.givenUp, p)
		h.next()
	default:
		var second piece
		h.current, second = p.halve()
		h.untried = append(h.untried, second)
	}
}
