package peers

import (
	"maps"
	"time"

	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// AnswerPatience is the longest that a node waits for its peers' answers.
	AnswerPatience = 5 * time.Second
	// mostWaiting bounds the questions that are yet to be served, and mostHeard those that are told apart from a repeat.
	mostWaiting, mostHeard = 64, 4096
)

// Questions has one kind of question: those that were asked on this node, and those that it hears of. It is not safe for concurrent use.
type Questions[Question, Answer any] struct {
	self     uint64
	question func(Question) (id uint64, message wire.Changes)
	answer   func(id uint64, a Answer) wire.Changes

	// open has the answers so far, by member, to each that was asked here.
	open    map[uint64]map[uint64]Answer
	heard   map[uint64]time.Duration
	waiting []heardQuestion[Question]
	unsent  []unsentMessage
}

type heardQuestion[Question any] struct {
	question Question
	// replayed: it is from before this node connected.
	replayed bool
}

type unsentMessage struct {
	wire.Changes
	since time.Duration
}

// NewQuestions takes this node's member id, and how questions and answers are written.
func NewQuestions[Q, A any](self uint64, question func(Q) (id uint64, message wire.Changes), answer func(id uint64, a A) wire.Changes) *Questions[Q, A] {
	return &Questions[Q, A]{self: self, question: question, answer: answer, open: map[uint64]map[uint64]A{}, heard: map[uint64]time.Duration{}}
}

// Open asks, and reports whether there was room. The result fills with each member's answer until Close.
func (b *Questions[Q, A]) Open(now time.Duration, q Q) (answers map[uint64]A, ok bool) {
	if len(b.open) >= mostWaiting/4 {
		return nil, false
	}
	id, message := b.question(q)
	b.open[id], b.unsent = map[uint64]A{}, append(b.unsent, unsentMessage{message, now})
	b.HearQuestion(now, q, false)
	return b.open[id], true
}

// Close ends the wait for answers.
func (b *Questions[Q, A]) Close(q Q) {
	id, _ := b.question(q)
	delete(b.open, id)
}

// HearQuestion takes one that a member wrote.
func (b *Questions[Q, A]) HearQuestion(now time.Duration, q Q, replayed bool) {
	id, _ := b.question(q)
	if _, heard := b.heard[id]; !heard && len(b.waiting) < mostWaiting && len(b.heard) < mostHeard {
		b.heard[id], b.waiting = now, append(b.waiting, heardQuestion[Q]{q, replayed})
	}
}

// HearAnswer takes a member's, and reports whether this node waits for it.
func (b *Questions[Q, A]) HearAnswer(from, id uint64, a A) bool {
	if b.open[id] != nil {
		b.open[id][from] = a
	}
	return b.open[id] != nil
}

// Waiting reports whether Serve has work.
func (b *Questions[Q, A]) Waiting() bool { return len(b.waiting) > 0 }

// Serve gives serve each question that waits, with a function for the answer, which may be called later. A replayed one's goes nowhere.
func (b *Questions[Q, A]) Serve(now time.Duration, serve func(q Q, replayed bool, answer func(A))) {
	for _, w := range b.waiting {
		id, _ := b.question(w.question)
		serve(w.question, w.replayed, func(a A) {
			if !b.HearAnswer(b.self, id, a) && !w.replayed {
				b.unsent = append(b.unsent, unsentMessage{b.answer(id, a), now})
			}
		})
	}
	b.waiting = nil
	maps.DeleteFunc(b.heard, func(_ uint64, at time.Duration) bool { return now-at > 6*AnswerPatience })
	// What could not be told in time has been reported as unanswered.
	for len(b.unsent) > 0 && now-b.unsent[0].since > AnswerPatience {
		b.unsent = b.unsent[1:]
	}
}

// Tell gives publish what peers have yet to hear.
func (b *Questions[Q, A]) Tell(publish func(wire.Changes)) {
	for _, u := range b.unsent {
		publish(u.Changes)
	}
	b.unsent = nil
}
