package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v7"
	"go.uber.org/zap"
)

// retry calls attempt until it succeeds, fails with a backoff.Permanent error, or runs out of
// time. With again false it makes one attempt.
func (r *resource) retry(ctx context.Context, again bool, attempt func() error) error {
	cfg := r.client.cfg.Retry
	var policy backoff.BackOff = &backoff.StopBackOff{}
	if again {
		policy = &backoff.ExponentialBackOff{
			InitialInterval:     cfg.InitialInterval,
			RandomizationFactor: cfg.RandomizationFactor,
			Multiplier:          cfg.Multiplier,
			MaxInterval:         cfg.MaxInterval,
		}
	}
	_, err := backoff.Retry(ctx,
		func() (struct{}, error) { return struct{}{}, attempt() },
		backoff.WithBackOff(policy),
		backoff.WithMaxElapsedTime(cfg.MaxElapsedTime),
		backoff.WithNotify(func(err error, wait time.Duration) {
			r.logger.Debug("Retrying a request", zap.Error(err), zap.Duration("wait", wait))
		}))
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
