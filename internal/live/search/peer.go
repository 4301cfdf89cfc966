package search

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/s2"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// pageBytes is well within what NATS takes by default.
	pageBytes = 256 << 10
	// A node that works says so every workingEvery. One that has said nothing for silentAfter has not answered.
	workingEvery, silentAfter = 500 * time.Millisecond, 2500 * time.Millisecond
	// A node works on mostScans requests that may read its whole journal, and on mostLookups others. Up to mostAnswers wait for their turn.
	mostScans, mostLookups, mostAnswers = 2, 4, 64
	// mostReplyBytes bounds a Reply's JSON.
	mostReplyBytes = 32 << 20
)

// Peer is a node's end of the searches of its fleet: it asks members, and answers them. It is safe for concurrent use.
//
// Messages may be lost. Each page is sent only once the one before it has been taken, so no queue ever has more than one.
type Peer struct {
	self  uint64
	store *Store
	// publish must not wait.
	publish func(member uint64, data []byte)

	ctx            context.Context
	stop           context.CancelFunc
	scans, lookups *semaphore.Weighted

	mu sync.Mutex
	// asking has the messages for each request that this node has made, and answering for each that it works on.
	asking, answering map[exchangeKey]chan wire.Search
}

type exchangeKey struct{ member, id uint64 }

// NewPeer takes the node's member id, and a way to send to another member.
func NewPeer(self uint64, store *Store, publish func(member uint64, data []byte)) *Peer {
	p := &Peer{
		self: self, store: store, publish: publish, scans: semaphore.NewWeighted(mostScans), lookups: semaphore.NewWeighted(mostLookups),
		asking: map[exchangeKey]chan wire.Search{}, answering: map[exchangeKey]chan wire.Search{},
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

// Close ends the work on every request. It does not wait for a disk that hangs.
func (p *Peer) Close() { p.stop() }

func (p *Peer) send(to exchangeKey, step wire.SearchStep, number uint32, body []byte) {
	m := wire.Search{Member: p.self, ID: to.id, Step: step, Number: number, Body: body}
	if to.member == p.self {
		p.Receive(m)
	} else {
		p.publish(to.member, m.Encode())
	}
}

// Receive never waits.
func (p *Peer) Receive(m wire.Search) {
	const inboxSize = 8
	p.mu.Lock()
	defer p.mu.Unlock()
	from, inboxes := exchangeKey{m.Member, m.ID}, p.answering
	if m.Step >= wire.SearchWorking {
		inboxes = p.asking
	}
	if m.Step == wire.SearchAsk && p.answering[from] == nil && len(p.answering) < mostAnswers && p.ctx.Err() == nil {
		p.answering[from] = make(chan wire.Search, inboxSize)
		go p.answer(from, m.Body, p.answering[from])
		return
	}
	select {
	case inboxes[from] <- m:
	default:
	}
}

// answer passes on the pages that a goroutine makes, since that may be held up by the disk.
func (p *Peer) answer(to exchangeKey, text []byte, inbox <-chan wire.Search) {
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	pages := make(chan wire.Search)
	go func() {
		p.work(ctx, text, pages)
		close(pages)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.answering, to)
	}()
	ticker := time.NewTicker(workingEvery)
	defer ticker.Stop()
	// ready is nil while a page is on its way.
	ready, number, sent := pages, uint32(0), time.Now()
	for {
		select {
		case page, more := <-ready:
			if !more {
				return
			}
			p.send(to, page.Step, number, page.Body)
			if page.Step == wire.SearchLastPage {
				return
			}
			ready, number, sent = nil, number+1, time.Now()
		case m := <-inbox:
			if m.Step == wire.SearchCancel {
				return
			}
			if m.Step == wire.SearchNext && m.Number == number {
				ready = pages
			}
		case <-ticker.C:
			if ready == nil && time.Since(sent) > silentAfter || time.Since(sent) > time.Minute {
				return
			}
			p.send(to, wire.SearchWorking, 0, nil)
		case <-ctx.Done():
			return
		}
	}
}

// work makes no page for a request that it cannot read, which only a later release would send.
func (p *Peer) work(wanted context.Context, text []byte, pages chan<- wire.Search) {
	var request Request
	if json.Unmarshal(text, &request) != nil {
		return
	}
	var buffer []byte
	flush := func(step wire.SearchStep, bytes int) {
		select {
		case pages <- wire.Search{Step: step, Body: buffer[:bytes:bytes]}:
		case <-wanted.Done():
		}
		buffer = buffer[bytes:]
	}
	write := func(piece []byte) {
		otlp.UseCompressed(piece, func(packed []byte) { buffer = protowire.AppendBytes(buffer, packed) })
		for len(buffer) > pageBytes {
			flush(wire.SearchPage, pageBytes)
		}
	}
	ctx, cancel := context.WithTimeout(wanted, request.deadline())
	defer cancel()
	turns := p.lookups
	if request.Action == Find || request.Action == List {
		turns = p.scans
	}
	if turns.Acquire(ctx, 1) == nil { // otherwise the store says that it stopped early
		defer turns.Release(1)
	}
	if reply, err := p.store.Answer(ctx, &request, write); err == nil {
		text, _ = json.Marshal(reply) // it has only strings and numbers
		write(text)
		flush(wire.SearchLastPage, len(buffer))
	}
}

// Ask reports whether a member answered. It takes the bytes of its pages from room, and once that is used up, returns the spans so far.
func (p *Peer) Ask(ctx context.Context, member uint64, request *Request, room *atomic.Int64) (Reply, bool) {
	to, inbox := exchangeKey{member, rand.Uint64()}, make(chan wire.Search, 64)
	p.mu.Lock()
	p.asking[to] = inbox
	p.mu.Unlock()
	isComplete := false
	defer func() {
		if !isComplete {
			p.send(to, wire.SearchCancel, 0, nil)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.asking, to)
	}()
	ctx, cancel := context.WithTimeout(ctx, request.deadline()+silentAfter)
	defer cancel()
	text, _ := json.Marshal(request) // it has only strings and numbers
	p.send(to, wire.SearchAsk, 0, text)
	var stream []byte
	for number := uint32(0); ; {
		select {
		case <-ctx.Done():
			return Reply{}, false
		case <-time.After(silentAfter):
			return Reply{}, false
		case m := <-inbox:
			if m.Step == wire.SearchWorking || m.Number != number {
				continue
			}
			stream, number, isComplete = append(stream, m.Body...), number+1, m.Step == wire.SearchLastPage
			if left := room.Add(-int64(len(m.Body))); isComplete {
				return readReply(stream)
			} else if left < 0 {
				return Reply{Spans: piecesOf(stream), StoppedEarly: true}, true
			}
			p.send(to, wire.SearchNext, number, nil)
		}
	}
}

// piecesOf leaves out one that is cut short.
func piecesOf(stream []byte) (pieces [][]byte) {
	for {
		piece, size := protowire.ConsumeBytes(stream)
		if size < 0 {
			return pieces
		}
		pieces, stream = append(pieces, piece), stream[size:]
	}
}

func readReply(stream []byte) (reply Reply, ok bool) {
	pieces := piecesOf(stream)
	if len(pieces) == 0 {
		return reply, false
	}
	last := pieces[len(pieces)-1]
	if size, err := s2.DecodedLen(last); err != nil || size > mostReplyBytes {
		return reply, false
	}
	text, err := otlp.Decompress(nil, last)
	reply.Spans = pieces[:len(pieces)-1]
	return reply, err == nil && json.Unmarshal(text, &reply) == nil
}
