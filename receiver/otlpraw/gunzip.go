package otlpraw

import (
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
