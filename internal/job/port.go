package job

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// PortPlaceholder stands for the Port in a URL.
const PortPlaceholder = "{port}"

// Port is the port that the contest's scorer announces. It is safe for concurrent use.
type Port struct {
	expected atomic.Bool
	once     sync.Once
	// known is closed once number and at are set.
	known  chan struct{}
	number int
	at     time.Time
}

// Expect makes the job wait for Set, without a timeout.
func (p *Port) Expect() { p.expected.Store(true) }

// Expected reports whether Expect was called.
func (p *Port) Expected() bool { return p.expected.Load() }

// Set may be repeated, but only with the same port.
func (p *Port) Set(number int) error {
	p.once.Do(func() {
		p.number = number
		p.at = time.Now()
		close(p.known)
	})
	if number != p.number {
		return fmt.Errorf("the job already runs with port %d", p.number)
	}
	return nil
}

// Fill replaces any PortPlaceholder in url, and waits for Set if there is one.
func (p *Port) Fill(ctx context.Context, url string) (string, error) {
	if !strings.Contains(url, PortPlaceholder) {
		return url, nil
	}
	if !p.Expected() {
		return "", fmt.Errorf("a URL with %s needs the contest extension", PortPlaceholder)
	}
	select {
	case <-p.known:
		return strings.ReplaceAll(url, PortPlaceholder, strconv.Itoa(p.number)), nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// sinceKnown is the time since the port was announced. If none is expected, it is the time since start.
func (p *Port) sinceKnown(start time.Time) time.Duration {
	switch {
	case !p.Expected():
		return time.Since(start)
	case isClosed(p.known):
		return time.Since(p.at)
	}
	return 0
}
