package checksum

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/cenkalti/backoff/v7"
	"go.opentelemetry.io/collector/component"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/source/fetch"
)

// destination is where the report goes.
type destination struct {
	send func(ctx context.Context, report []byte) error
	// copies is how many times the report's size it takes to send it.
	copies int
}

func newDestination(ctx context.Context, c *Config, host component.Host, telemetry component.TelemetrySettings, port *job.Port) (destination, error) {
	switch {
	case c.Endpoint != "":
		client, err := c.ToClient(ctx, host.GetExtensions(), telemetry)
		return destination{copies: 5, send: func(ctx context.Context, report []byte) error {
			endpoint, err := port.Fill(ctx, c.Endpoint)
			if err != nil {
				return err
			}
			form := "result=" + url.QueryEscape(string(report))
			return fetch.Retry(ctx, c.Retry, func() error { return post(ctx, client, endpoint, form) })
		}}, err
	case c.Path != "":
		// A missing directory is better found now than after the whole job.
		if _, err := os.Stat(filepath.Dir(c.Path)); err != nil {
			return destination{}, fmt.Errorf("path: %w", err)
		}
		return destination{copies: 1, send: func(_ context.Context, report []byte) error { return writeWhole(c.Path, append(report, '\n')) }}, nil
	}
	return destination{copies: 1, send: func(_ context.Context, report []byte) error {
		_, err := os.Stdout.Write(append(report, '\n'))
		return err
	}}, nil
}

// writeWhole renames a finished file into place, unless path is a device or a pipe.
func writeWhole(path string, data []byte) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, data, 0o666)
	}
	partial := fmt.Sprintf("%s.%d.partial", path, os.Getpid())
	defer os.Remove(partial)
	if err := os.WriteFile(partial, data, 0o666); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

func post(ctx context.Context, client *http.Client, endpoint, form string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(form))
	if err != nil {
		return backoff.Permanent(err)
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Close = true
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	response.Body.Close()
	refusal := fmt.Errorf("%s answered %d %s", request.URL.Host, response.StatusCode, http.StatusText(response.StatusCode))
	switch code := response.StatusCode; {
	case response.Request.Method != http.MethodPost:
		return backoff.Permanent(errors.New("the endpoint redirected the POST to a GET, which drops the report"))
	case code/100 == 2:
		return nil
	case code >= 500, code == http.StatusTooManyRequests, code == http.StatusRequestTimeout:
		return refusal
	}
	return backoff.Permanent(refusal)
}
