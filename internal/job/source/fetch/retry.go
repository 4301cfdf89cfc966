package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v7"
	"go.opentelemetry.io/collector/config/configretry"
	"go.uber.org/zap"
)

// Retry calls attempt until it succeeds, fails with a backoff.Permanent error, or runs out of time.
func Retry(ctx context.Context, cfg configretry.BackOffConfig, attempt func() error, options ...backoff.RetryOption) error {
	var policy backoff.BackOff = &backoff.StopBackOff{}
	if cfg.Enabled {
		policy = &backoff.ExponentialBackOff{
			InitialInterval:     cfg.InitialInterval,
			RandomizationFactor: cfg.RandomizationFactor,
			Multiplier:          cfg.Multiplier,
			MaxInterval:         cfg.MaxInterval,
		}
	}
	options = append(options, backoff.WithBackOff(policy), backoff.WithMaxElapsedTime(cfg.MaxElapsedTime))
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, attempt() }, options...)
	switch failure := backoff.AsRetryError(err); {
	case failure == nil:
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(failure.Cause, backoff.ErrMaxElapsedTime):
		return fmt.Errorf("%w; gave up, as retry_on_failure::max_elapsed_time is %v", failure.LastErr, cfg.MaxElapsedTime)
	default:
		return failure.LastErr
	}
}

// retry is Retry with the client's settings. With again false it makes one attempt.
func (r *resource) retry(ctx context.Context, again bool, attempt func() error) error {
	cfg := r.client.cfg.Retry
	cfg.Enabled = again
	return Retry(ctx, cfg, attempt, backoff.WithNotify(func(err error, wait time.Duration) {
		r.logger.Debug("Retrying a request", zap.Error(err), zap.Duration("wait", wait))
	}))
}

// httpError is the status of an answer that has no data.
type httpError int

func (e httpError) Error() string { return fmt.Sprintf("HTTP %d %s", int(e), http.StatusText(int(e))) }

// isRefusal reports whether the server has answered that it will not serve the request, as it does once a signature has expired.
func isRefusal(err error) bool {
	status, ok := errors.AsType[httpError](err)
	return ok && status < http.StatusInternalServerError
}

// statusError describes a refusal, marked with whether and when to try again.
func statusError(status int, header http.Header) error {
	err := httpError(status)
	if status != http.StatusTooManyRequests && status < http.StatusInternalServerError {
		return backoff.Permanent(err)
	}
	if wait := retryAfter(header); wait > 0 {
		return backoff.RetryAfter(wait, fmt.Errorf("%w (Retry-After %v)", err, wait))
	}
	return err
}

// retryAfter returns the wait that the server asks for, or at most zero if there is none.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The server's own clock, where it shows it, is the one that the date refers to.
	if now, err := http.ParseTime(header.Get("Date")); err == nil {
		return until.Sub(now)
	}
	return time.Until(until)
}
