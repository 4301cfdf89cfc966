package exchange

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// maxPendingBytes bounds the messages to this member that wait to be heard, and those from it that wait to be sent.
const maxPendingBytes = 8 << 20

// direct carries messages from one member to another, on a plain subject for each under the stream's.
type direct struct {
	connection *connection
	// outgoing is why send never waits, where a client's Publish does for a slow socket.
	outgoing      chan addressed
	outgoingBytes atomic.Int64
}

type addressed struct {
	member uint64
	data   []byte
}

func newDirect(c *connection) *direct {
	return &direct{connection: c, outgoing: make(chan addressed, 8192)}
}

func (d *direct) subjectOf(member uint64) string {
	return subjectOf(d.connection.options.Name) + "." + strconv.FormatUint(member, 16)
}

func (d *direct) listen(member uint64, hear func([]byte)) {
	d.connection.keepSubscribed(func(conn *nats.Conn) {
		var joiner wire.Joiner
		// Both calls fail only on a closed connection, and its successor subscribes again.
		sub, err := conn.Subscribe(d.subjectOf(member), func(m *nats.Msg) {
			if data, whole := joiner.Join(m.Data); whole {
				hear(data)
			}
		})
		if err == nil {
			_ = sub.SetPendingLimits(-1, maxPendingBytes)
		}
	})
}

func (d *direct) send(member uint64, data []byte) {
	if d.outgoingBytes.Load() > maxPendingBytes {
		return
	}
	select {
	case d.outgoing <- addressed{member, data}:
		d.outgoingBytes.Add(int64(len(data)))
	default:
	}
}

// drain publishes what is sent, in fragments if it is over the limit, until ctx ends.
func (d *direct) drain(ctx context.Context, limit func() int) {
	for {
		select {
		case m := <-d.outgoing:
			d.outgoingBytes.Add(-int64(len(m.data)))
			for _, data := range wire.Split(m.data, limit()) {
				_ = d.connection.client.Load().Publish(d.subjectOf(m.member), data) // the sender hears no receipt
			}
		case <-ctx.Done():
			return
		}
	}
}
