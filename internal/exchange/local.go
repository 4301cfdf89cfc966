package exchange

import (
	"context"
	"sync"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// local is the log of a process that works alone. It keeps no entry once heard.
type local struct {
	*outbox
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// NewLocal returns a log inside this process.
func NewLocal() Log {
	l := &local{outbox: newOutbox()}
	l.ctx, l.stop = context.WithCancel(context.Background())
	return l
}

func (l *local) Follow(hear func(Entry)) {
	l.running.Go(func() {
		place := wire.Place{Epoch: 1}
		l.drain(l.ctx, func(data []byte) bool {
			place.Sequence++
			hear(Entry{Place: place, Data: data})
			return true
		})
	})
}

func (*local) Err() error      { return nil }
func (*local) MaxMessage() int { return wire.MaxMessage }

// There is no other member.
func (*local) Listen(uint64, func([]byte)) {}
func (*local) Send(uint64, []byte)         {}

func (l *local) Close() {
	l.stop()
	l.running.Wait()
}
