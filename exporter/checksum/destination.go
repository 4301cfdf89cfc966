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
)

// formCopies is how many times a report's size it takes to post it as a form.
const formCopies = 5

// sender delivers the report's JSON.
type sender func(ctx context.Context, report []byte) error

func (e *checksum) destination(ctx context.Context, host component.Host) (sender, error) {
	switch {
	case e.config.Endpoint != "":
		client, err := e.config.ToClient(ctx, host.GetExtensions(), e.telemetry)
		return func(ctx context.Context, report []byte) error { return e.post(ctx, client, report) }, err
	case e.config.Path != "":
		// Better now than after the whole job.
		if _, err := os.Stat(filepath.Dir(e.config.Path)); err != nil {
			return nil, fmt.Errorf("path: %w", err)
		}
		return func(_ context.Context, report []byte) error { return writeWhole(e.config.Path, append(report, '\n')) }, nil
	}
	return func(_ context.Context, report []byte) error {
		_, err := os.Stdout.Write(append(report, '\n'))
		return err
	}, nil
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

func (e *checksum) post(ctx context.Context, client *http.Client, report []byte) error {
	endpoint, err := e.job.FillPort(ctx, e.config.Endpoint)
	if err != nil {
		return err
	}
	form := "result=" + url.QueryEscape(string(report))
	retry := e.config.Retry
	options := []backoff.RetryOption{
		backoff.WithMaxElapsedTime(retry.MaxElapsedTime),
		backoff.WithBackOff(&backoff.ExponentialBackOff{
			InitialInterval:     retry.InitialInterval,
			RandomizationFactor: retry.RandomizationFactor,
			Multiplier:          retry.Multiplier,
			MaxInterval:         retry.MaxInterval,
		}),
	}
	if !retry.Enabled {
		options = append(options, backoff.WithMaxTries(1))
	}
	_, err = backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, postOnce(ctx, client, endpoint, form) }, options...)
	return err
}

func postOnce(ctx context.Context, client *http.Client, endpoint, form string) error {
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
