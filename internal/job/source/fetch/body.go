package fetch

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/zeebo/xxh3"
	"go.uber.org/zap"
)

// Body is the bytes of one version of a URL, with any content coding still on them. Read
// returns io.EOF only at the true end. A Body is for one goroutine.
type Body struct {
	res     *resource
	stream  stream  // its offset is the Body's, also while ranges are read
	ranges  *ranges // nil while streaming
	standby standby // beside ranges, if mayExpire
	hedger  *hedger // nil if hedging is off
	mode    RangeMode
	chooser modeChooser
	// rangesWork is set if the server has shown that it serves parts of this version.
	rangesWork bool
}

// Get makes the first request for url, with retries. ctx governs the Body's whole life.
func (c *Client) Get(ctx context.Context, url string, logger *zap.Logger) (*Body, error) {
	res := &resource{client: c, url: url, logger: logger}
	b := &Body{res: res, stream: stream{ctx: ctx, res: res, end: -1}, mode: c.cfg.Ranges.Mode}
	if c.cfg.Hedge.Enabled {
		b.hedger = &hedger{floor: c.cfg.Hedge.Floor}
	}
	if err := res.retry(ctx, c.cfg.Retry.Enabled, func() error { return b.start(ctx) }); err != nil {
		return nil, err
	}
	b.chooser = newModeChooser(time.Now())
	return b, nil
}

// start fixes the version to read. Its request doubles as the test of whether the server
// serves ranges, which Accept-Ranges neither promises nor rules out.
func (b *Body) start(ctx context.Context) error {
	byteRange := ""
	if b.mayExpire() {
		byteRange = rangeHeader(0, -1)
	} else if b.mode == RangesAlways {
		byteRange = rangeHeader(0, int64(b.res.client.cfg.Ranges.Size))
	}
	resp, err := b.res.get(ctx, byteRange)
	if err != nil {
		return err
	}
	e, err := extentOf(resp)
	if err == nil && e.start != 0 {
		err = wrongRange(resp, byteRange)
	}
	if err != nil {
		resp.close()
		return backoff.Permanent(err)
	}
	v := versionOf(resp.header, e)
	rangesWork := resp.status == http.StatusPartialContent && v.validator != "" && v.size >= 0
	if !rangesWork && b.mode != RangesNever {
		if b.mode == RangesAlways {
			b.res.logger.Info("Reading in one stream: ranges need Range support, a length, and a strong ETag or Last-Modified")
		}
		b.mode = RangesNever
		// An empty file has no first byte, and a part is no use if the rest cannot be joined to it.
		if resp.status == http.StatusRequestedRangeNotSatisfiable || e.end != e.size {
			resp.close()
			return b.start(ctx)
		}
	}
	b.res.version = v
	b.rangesWork = rangesWork
	if v.validator == "" {
		b.stream.sum = xxh3.New()
	}
	b.stream.adopt(resp, e)
	return nil
}

// mayExpire reports whether ranges need a standby. In mode always, only a URL with a query gets one, as signed ones have.
func (b *Body) mayExpire() bool {
	return b.mode == RangesAuto || b.mode == RangesAlways && strings.Contains(b.res.url, "?")
}

// Size returns the number of bytes, or -1 if the first response did not say.
func (b *Body) Size() int64 { return b.res.version.size }

// Coding returns the Content-Encoding in lower case, or "" if there is none.
func (b *Body) Coding() string { return b.res.version.coding }

func (b *Body) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if b.ranges != nil && b.mayExpire() && b.stream.offset < b.stream.end {
		leaving := b.mode == RangesAuto && !b.chooser.ranges
		if (leaving || time.Since(b.standby.since) > standbyLife) && isRefusal(b.standby.renew(&b.stream)) {
			b.mode = RangesNever
		}
	}
	if b.mode != RangesAuto {
		// In mode always, the stream reads only the first range, which it has already asked for.
		b.useRanges(b.mode == RangesAlways && b.stream.offset >= int64(b.res.client.cfg.Ranges.Size))
		return b.read(p)
	}
	b.useRanges(b.chooser.ranges)
	began := time.Now()
	n, err := b.read(p)
	b.chooser.observe(n, began, time.Now())
	return n, err
}

// Skip moves on by n bytes, with a new request, and reports whether it did. It leaves a short way to be read.
func (b *Body) Skip(n int64) bool {
	if !b.rangesWork || n < int64(b.res.client.cfg.Ranges.Size) || b.stream.offset+n > b.Size() {
		return false
	}
	b.mode = RangesNever
	b.useRanges(false)
	b.stream.close()
	b.stream.offset += n
	return true
}

func (b *Body) read(p []byte) (int, error) {
	if b.ranges == nil {
		return b.stream.Read(p)
	}
	n, err := b.ranges.Read(p)
	b.stream.offset += int64(n)
	if errors.Is(err, errRangeIgnored) || isRefusal(err) && b.standby.stream.resp != nil {
		b.mode = RangesNever
		b.useRanges(false)
		return b.stream.Read(p)
	}
	return n, err
}

// useRanges moves between the stream and ranges, at the current byte.
func (b *Body) useRanges(want bool) {
	s := &b.stream
	switch {
	case want && b.ranges == nil && s.broke == nil && s.end-s.offset > int64(b.res.client.cfg.Ranges.Size):
		b.res.logger.Debug("Reading in parallel ranges", zap.Int64("byte", s.offset))
		if b.mayExpire() {
			b.standby.park(s)
		}
		s.close()
		b.ranges = newRanges(s.ctx, b.res, b.hedger, s.offset)
	case !want && b.ranges != nil:
		b.res.logger.Debug("Reading in one stream", zap.Int64("byte", s.offset))
		b.ranges.close()
		b.ranges = nil
		b.standby.resume(s)
	}
}

// Close ends every request and waits for its goroutine.
func (b *Body) Close() error {
	if b.ranges != nil {
		b.ranges.close()
	}
	b.standby.stream.close()
	b.stream.close()
	return nil
}
