package fetch

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v7"
	"go.uber.org/zap"
)

var errStalled = errors.New("stalled")

// resource is a URL, and the version of it that is being read. It does not change after the
// first response, so ranges share it freely.
type resource struct {
	client  *Client
	url     string
	logger  *zap.Logger
	version version
}

// response is an answer whose body is under the stall timeout.
type response struct {
	status int
	header http.Header
	length int64 // of the body; -1 if not stated
	framed bool  // the protocol tells the end of the body from a broken connection

	body    io.ReadCloser
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timeout time.Duration
	stall   *time.Timer // runs only during a wait for the server; nil without a timeout
}

// get makes one request, for byteRange unless that is empty. It returns a 200, a 206 or a 416,
// or an error that is marked for retry.
func (r *resource) get(ctx context.Context, byteRange string) (*response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url, http.NoBody)
	if err != nil {
		cancel(nil)
		return nil, backoff.Permanent(withoutURL(err))
	}
	// This also stops net/http from decompressing, which would falsify every offset.
	req.Header.Set("Accept-Encoding", "identity")
	if byteRange != "" {
		req.Header.Set("Range", byteRange)
		if r.version.validator != "" {
			req.Header.Set("If-Range", r.version.validator)
		}
	}

	resp := &response{ctx: ctx, cancel: cancel, timeout: r.client.cfg.StallTimeout}
	if resp.timeout > 0 {
		resp.stall = time.AfterFunc(resp.timeout, func() { cancel(errStalled) })
	}
	raw, err := r.client.http.Do(req) //nolint:bodyclose // response.close does
	if resp.stall != nil {
		resp.stall.Stop()
	}
	if err != nil {
		err = resp.explain(withoutURL(err))
		cancel(nil)
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted ||
			errors.Is(err, errRedirects) || errors.Is(err, http.ErrSchemeMismatch) {
			return nil, backoff.Permanent(err)
		}
		return nil, err
	}
	resp.status, resp.header, resp.length, resp.body = raw.StatusCode, raw.Header, raw.ContentLength, raw.Body
	resp.framed = raw.ContentLength >= 0 || len(raw.TransferEncoding) > 0 || raw.ProtoMajor > 1

	if resp.status == http.StatusOK ||
		(byteRange != "" && (resp.status == http.StatusPartialContent || resp.status == http.StatusRequestedRangeNotSatisfiable)) {
		return resp, nil
	}
	resp.close()
	return nil, statusError(resp.status, resp.header)
}

func (r *response) Read(p []byte) (int, error) {
	if r.stall != nil {
		r.stall.Reset(r.timeout)
		defer r.stall.Stop()
	}
	n, err := r.body.Read(p)
	if err != nil && !isEnd(err) {
		err = r.explain(err)
	}
	return n, err
}

func (r *response) close() {
	r.cancel(nil)
	r.body.Close()
}

func (r *response) explain(err error) error {
	switch {
	case errors.Is(context.Cause(r.ctx), errStalled):
		return fmt.Errorf("%w: nothing from the server for %v (stall_timeout)", errStalled, r.timeout)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errHungUp
	}
	return err
}

var errHungUp = errors.New("the server closed the connection early")

// withoutURL strips the URL from an error of net/http, for messages that already start with it.
func withoutURL(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	}
	return err
}

// isEnd reports whether err is io.EOF itself. An error that only wraps it is a failure.
func isEnd(err error) bool {
	return err == io.EOF //nolint:errorlint // wrapped errors must not match
}
