package testbed

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"
)

// Fleet owns processes, servers and a temporary folder. It is not safe for concurrent use.
type Fleet struct {
	Dir   string
	Nodes []*Node

	closers []func()
}

// NewFleet returns an empty fleet, for the caller to close.
func NewFleet() (*Fleet, error) {
	dir, err := os.MkdirTemp("", "tailbatch-fleet-")
	return &Fleet{Dir: dir}, err
}

// Close ends whatever still runs, the newest first.
func (f *Fleet) Close() {
	for _, end := range slices.Backward(f.closers) {
		end()
	}
	_ = os.RemoveAll(f.Dir) // Anything that is left lies in the system's temporary folder.
}

// Start starts a process that ends with the fleet.
func (f *Fleet) Start(spec ProcessSpec) (*Process, error) {
	p, err := Start(spec)
	if err == nil {
		f.closers = append(f.closers, func() { p.Kill() })
	}
	return p, err
}

// Serve starts a server that ends with the fleet.
func (f *Fleet) Serve(port int, handler http.Handler) (*Server, error) {
	s, err := Serve(port, handler)
	if err == nil {
		f.closers = append(f.closers, s.Close)
	}
	return s, err
}

// Embedded starts n collectors of preset:live-fleet, of which the first embeds NATS, and waits until they are each other's peers.
func (f *Fleet) Embedded(ctx context.Context, n int, s NodeSpec) error {
	port, err := FreePort()
	if err != nil {
		return err
	}
	s.Base = "preset:live-fleet"
	specs := slices.Repeat([]NodeSpec{s.WithEnv("NATS_URLS=nats://" + Loopback(port))}, n)
	specs[0] = specs[0].With(fmt.Sprintf("extensions::coordinator: {urls: [], server: {endpoint: %q}}", Loopback(port)))
	for _, spec := range specs {
		if _, err := f.Add(ctx, spec); err != nil {
			return err
		}
	}
	return AwaitPeers(ctx, f.Nodes)
}

// Until polls a condition until it holds or returns an error.
func Until(ctx context.Context, what string, holds func() (bool, error)) error {
	for {
		ok, err := holds()
		if err == nil && !ok {
			err = Sleep(ctx, 50*time.Millisecond)
		}
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if ok {
			return nil
		}
	}
}

// Sleep lets time pass, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// WithTimeout is context.WithTimeout, with a cause that says how long that was.
func WithTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, d, fmt.Errorf("timed out after %v", d))
}
