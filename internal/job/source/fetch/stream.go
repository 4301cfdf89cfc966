package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/cenkalti/backoff/v7"
	"github.com/zeebo/xxh3"
	"go.uber.org/zap"
)

var (
	errRangeIgnored = errors.New("the server ignored a Range request")
	// errNextResponse says that a response is over, without fault, and the stream may not be.
	errNextResponse = errors.New("the response ended before the file was known to")
)

// stream reads a run of a resource's bytes in order, through as many responses as it takes.
//
// With a strong validator it resumes with a Range request. Without one nothing vouches for a
// second response, so the stream reads it from the start, and goes on only if it begins with
// the very bytes that were already delivered.
type stream struct {
	ctx    context.Context
	res    *resource
	offset int64        // of the next byte to deliver
	end    int64        // where to stop; -1 until the size of the file is known
	sum    *xxh3.Hasher // of all bytes delivered; nil if there is a validator
	part   bool         // one range among many, not worth skipping through a whole body for
	once   bool         // make no second request after a failure

	resp    *response // nil between responses
	respEnd int64     // the offset at which resp should end; -1 if unknown
	broke   error     // why the last response failed, until that has been dealt with
	// closedAt is where a body last ended that only the closing of its connection delimits,
	// if closed is set. A broken connection looks the same, so it takes two to agree.
	closedAt int64
	closed   bool
}

// Read reads into p, which must not be empty, straight from the connection.
func (s *stream) Read(p []byte) (int, error) {
	if s.resp != nil {
		if n := s.readResponse(p); n > 0 {
			return n, nil
		}
	}
	if s.offset == s.end {
		return 0, io.EOF
	}
	n, err := s.resume(p)
	switch {
	case err != nil && s.closed && s.closedAt == s.offset:
		return 0, fmt.Errorf("the body has no length, and its end at byte %d could not be confirmed: %w", s.offset, err)
	case err != nil:
		return 0, fmt.Errorf("at byte %d: %w", s.offset, err)
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

// resume makes requests until one yields bytes or shows that there are no more. Only that
// counts as success, so a server that sends headers and hangs up runs out of retries.
func (s *stream) resume(p []byte) (int, error) {
	again := s.res.client.cfg.Retry.Enabled && !s.once
	if s.broke != nil {
		if s.ctx.Err() != nil {
			return 0, context.Cause(s.ctx)
		}
		if !again {
			return 0, s.broke
		}
		s.res.logger.Info("Resuming a broken download", zap.Int64("byte", s.offset), zap.Error(s.broke))
	}
	var n int
	err := s.res.retry(s.ctx, again, func() error {
		s.broke = nil
		if err := s.connect(); err != nil {
			s.close()
			return err
		}
		if s.resp != nil {
			n = s.readResponse(p)
		}
		switch {
		case n > 0 || s.offset == s.end:
			return nil
		case s.broke != nil:
			return s.broke
		}
		return errNextResponse
	})
	return n, err
}

// readResponse returns some bytes of s.resp. If there are no more, it closes s.resp and notes
// in s what that means.
func (s *stream) readResponse(p []byte) int {
	if s.respEnd >= 0 {
		p = p[:min(int64(len(p)), s.respEnd-s.offset)]
	}
	var n int
	var err error
	for n == 0 && err == nil && len(p) > 0 {
		n, err = s.resp.Read(p)
	}
	s.offset += int64(n)
	if s.sum != nil {
		_, _ = s.sum.Write(p[:n]) // never fails
	}
	switch {
	case s.offset == s.respEnd:
	case err == nil:
		return n
	case !isEnd(err):
		s.broke = err
	case s.respEnd >= 0:
		s.broke = errHungUp
	case s.resp.framed, s.closed && s.closedAt == s.offset:
		s.end = s.offset
	default:
		s.closed, s.closedAt = true, s.offset
	}
	s.close()
	return n
}

// connect gets a response whose next byte is the one at s.offset, or finds that the file ends there.
func (s *stream) connect() error {
	byteRange := ""
	if s.sum == nil {
		byteRange = rangeHeader(s.offset, s.end)
	}
	resp, err := s.res.get(s.ctx, byteRange)
	if err != nil {
		return err
	}
	s.resp = resp
	e, err := extentOf(resp)
	if err == nil {
		err = s.res.version.check(resp, e)
	}
	switch {
	case err != nil:
		return backoff.Permanent(err)
	case resp.status == http.StatusRequestedRangeNotSatisfiable:
		if s.end >= 0 || (e.size >= 0 && e.size != s.offset) {
			return backoff.Permanent(fmt.Errorf("%w: it has no byte %d (HTTP 416)", errChanged, s.offset))
		}
		s.end = s.offset
		s.close()
		return nil
	case resp.status == http.StatusPartialContent && e.start != s.offset:
		return backoff.Permanent(wrongRange(resp, byteRange))
	case resp.status == http.StatusOK && s.part:
		return backoff.Permanent(errRangeIgnored)
	}
	s.adopt(resp, e)
	return s.skip(s.offset - e.start)
}

// adopt makes resp, which holds e, the response to read from.
func (s *stream) adopt(resp *response, e extent) {
	// With no validator, only the response being read can say where its file ends.
	if s.end < 0 || s.sum != nil {
		s.end = e.size
	}
	s.resp, s.respEnd = resp, e.end
	if s.end >= 0 && (e.end < 0 || e.end > s.end) {
		s.respEnd = s.end
	}
}

// skip reads past the n bytes at the start of s.resp that were delivered before.
func (s *stream) skip(n int64) error {
	if n == 0 {
		return nil
	}
	sum := xxh3.New()
	switch _, err := io.CopyN(sum, s.resp, n); {
	case isEnd(err) && s.resp.framed:
		return backoff.Permanent(fmt.Errorf("%w: it is shorter", errChanged))
	case isEnd(err):
		return errHungUp
	case err != nil:
		return err
	case s.sum != nil && sum.Sum128() != s.sum.Sum128():
		return backoff.Permanent(fmt.Errorf("%w: its first %d bytes differ", errChanged, n))
	}
	return nil
}

// close drops the current response, if any. A later Read would make a new request.
func (s *stream) close() {
	if s.resp != nil {
		s.resp.close()
		s.resp = nil
	}
}
