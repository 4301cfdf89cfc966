package ledger

import (
	"crypto/md5"
	"encoding/binary"
)

// md5Batch collects messages until Flush, and hashes them side by side. One MD5 is a chain of steps that each
// wait for the last, so vector instructions speed it up only with a message in each lane. Its zero value is empty.
type md5Batch struct {
	// text has the messages, each with MD5's padding.
	text     []byte
	messages []md5Message
	// begun is where the unfinished message starts.
	begun int
}

type md5Message struct {
	// It is text[start:end], and its padding ends at padded.
	start, end, padded int
	sum                *[md5.Size]byte
}

// Append adds to the unfinished message.
func (b *md5Batch) Append(text ...byte) { b.text = append(b.text, text...) }

// End finishes a message, whose checksum the next Flush writes to sum.
func (b *md5Batch) End(sum *[md5.Size]byte) {
	// RFC 1321, 3.1 and 3.2: a one bit, zeros, and the length in bits, which ends a block.
	end := len(b.text)
	b.text = append(append(b.text, 0x80), make([]byte, (md5.BlockSize-9-end)&(md5.BlockSize-1))...)
	b.text = binary.LittleEndian.AppendUint64(b.text, uint64(end-b.begun)*8)
	b.messages = append(b.messages, md5Message{b.begun, end, len(b.text), sum})
	b.begun = len(b.text)
}

// Bytes is how much the batch holds.
func (b *md5Batch) Bytes() int { return len(b.text) }

// Flush hashes the messages, of which none may be unfinished, and empties the batch.
func (b *md5Batch) Flush() {
	if !sumInLanes(b.text, b.messages) {
		for _, m := range b.messages {
			*m.sum = md5.Sum(b.text[m.start:m.end])
		}
	}
	clear(b.messages)
	*b = md5Batch{text: b.text[:0], messages: b.messages[:0]}
}
