package otlpraw

import (
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// gunzippers are reused, since each has 40 KB of tables. They are also half as fast again as the standard library's.
var gunzippers = sync.Pool{New: func() any { return new(gzip.Reader) }}

type gunzipper struct{ *gzip.Reader }

func newGunzipper(r io.Reader) (*gunzipper, error) {
	g := &gunzipper{gunzippers.Get().(*gzip.Reader)}
	if err := g.Reset(r); err != nil {
		gunzippers.Put(g.Reader)
		return nil, err
	}
	return g, nil
}

func (g *gunzipper) Close() error {
	if g.Reader != nil {
		gunzippers.Put(g.Reader)
		g.Reader = nil
	}
	return nil
}

// messageUnpacker is one gRPC server's gzip. The one that all servers share reads its input through an interface, a byte at a time.
type messageUnpacker struct{ most int }

func (messageUnpacker) Type() string { return "gzip" }

// Do stops past the most that a message may have, for gRPC to refuse.
func (u messageUnpacker) Do(r io.Reader) ([]byte, error) {
	g, err := newGunzipper(struct{ io.Reader }{r})
	if err != nil {
		return nil, err
	}
	defer g.Close()
	data := newBuffer(nextSize(firstBuffer))
	for err == nil && len(data) <= u.most {
		if len(data) == cap(data) {
			larger := append(newBuffer(bufferSize(min(nextSize(cap(data)), u.most+1))), data...)
			reuse(data)
			data = larger
		}
		var n int
		n, err = g.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data, err
}
