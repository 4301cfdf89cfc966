package scorer

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

const pollInterval = 10 * time.Millisecond

// client keeps no connection open, so that none delays a contestant's shutdown.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// get calls a contestant, and returns the status.
func get(ctx context.Context, port int, path string) (int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s", port, path), nil)
	if err != nil {
		return 0, err
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func anyStatus(int) bool { return true }

func statusOK(status int) bool { return status == http.StatusOK }

// pollReady asks for /ready until the status is accepted.
func pollReady(ctx context.Context, role Role, port int, accept func(status int) bool) error {
	for {
		if status, err := get(ctx, port, "/ready"); err == nil && accept(status) {
			return nil
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready on port %d: %w", role, port, context.Cause(ctx))
		}
	}
}

func setParameter(ctx context.Context, role Role, port, sourcePort int) error {
	status, err := get(ctx, port, fmt.Sprintf("/setParameter?port=%d", sourcePort))
	switch {
	case err != nil:
		return fmt.Errorf("setting the parameter of %s: %w", role, err)
	case status != http.StatusOK:
		return fmt.Errorf("%s answered /setParameter with status %d", role, status)
	}
	return nil
}
