// Package wire defines the messages of the exchange and their bytes.
// docs/contributing/formats.md describes the format.
package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
)

// Version is the format version that Encode writes.
const Version = 1

var errMalformed = errors.New("malformed message")

// MaxRecords is the most records of one kind in a message.
const MaxRecords = 2048

// ErrUnknown marks a message of a later version or kind than this code reads.
var ErrUnknown = errors.New("message from a later release")

// Message is one entry of the log. Exactly one of its pointers is set.
type Message struct {
	// Member is drawn at random by each writer when it starts.
	Member uint64
	// Counter numbers the member's messages from 1, so that readers can tell a
	// repeat, and a loss.
	Counter uint64

	Notice   *Notice
	Evidence *Evidence
	Released *Released
	Wide     *Wide
	Repeated *Repeated
	Tick     *Tick
	// Only version 2 has these.
	Briefs        *Briefs
	Receipt       *Receipt
	Halves        *Halves
	HalvesReceipt *Receipt
}

const (
	kindNotice = iota + 1
	kindEvidence
	kindReleased
	kindTick
	kindWide
	kindRepeated
)

// Encode returns m's bytes in version 1, which is for jobs and for the stored window.
func Encode(m Message) []byte {
	c := coder{buf: []byte{Version, 0}}
	c.fixed(&m.Member)
	c.uint(&m.Counter)
	switch {
	case m.Notice != nil:
		text, _ := json.Marshal(m.Notice) // strings and integers always marshal
		c.buf = append(c.buf, text...)
		c.buf[1] = kindNotice
	case m.Evidence != nil:
		m.Evidence.code(&c)
		c.buf[1] = kindEvidence
	case m.Released != nil:
		m.Released.code(&c)
		c.buf[1] = kindReleased
	case m.Wide != nil:
		m.Wide.code(&c)
		c.buf[1] = kindWide
	case m.Repeated != nil:
		m.Repeated.code(&c)
		c.buf[1] = kindRepeated
	case m.Tick != nil:
		m.Tick.code(&c)
		c.buf[1] = kindTick
	}
	return c.buf
}

// Decode reads a message of either version, which shares no memory with data.
// It ignores fields that it does not know, so a later release may add some.
func Decode(data []byte) (Message, error) {
	switch {
	case len(data) < 2 || len(data) > MaxMessage:
		return Message{}, errMalformed
	case data[0] == version2Mark:
		return decode2(data)
	case data[0] != Version:
		return Message{}, fmt.Errorf("%w: version %d", ErrUnknown, data[0])
	}
	var m Message
	c := coder{buf: data[2:], reading: true}
	c.fixed(&m.Member)
	c.uint(&m.Counter)
	switch data[1] {
	case kindNotice:
		m.Notice = new(Notice)
		c.failed = c.failed || !readNotice(c.buf, m.Notice)
	case kindEvidence:
		m.Evidence = new(Evidence)
		m.Evidence.code(&c)
	case kindReleased:
		m.Released = new(Released)
		m.Released.code(&c)
	case kindWide:
		m.Wide = new(Wide)
		m.Wide.code(&c)
	case kindRepeated:
		m.Repeated = new(Repeated)
		m.Repeated.code(&c)
	case kindTick:
		m.Tick = new(Tick)
		m.Tick.code(&c)
	default:
		return Message{}, fmt.Errorf("%w: kind %d", ErrUnknown, data[1])
	}
	if c.failed {
		return Message{}, errMalformed
	}
	return m, nil
}

// Hash is the number that stands for a name in messages.
func Hash(name string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(name))
	return h.Sum64()
}
