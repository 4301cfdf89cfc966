package fetch

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/config/configretry"
)

// Config says how URLs are read.
type Config struct {
	// Client holds TLS, auth, headers and the Collector's other HTTP client settings.
	Client confighttp.ClientConfig `mapstructure:",squash"`
	// StallTimeout is how long to wait for a response's headers, or for the next byte of its
	// body. Zero means for ever.
	StallTimeout time.Duration `mapstructure:"stall_timeout"`
	// Retry governs retries and resumption. Its clock starts again whenever data arrives.
	Retry configretry.BackOffConfig `mapstructure:"retry_on_failure"`
	// Ranges governs parallel reads.
	Ranges RangesConfig `mapstructure:"ranges"`
	// Hedge governs second requests for slow ranges.
	Hedge HedgeConfig `mapstructure:"hedge"`
}

// RangeMode says when to read in parallel ranges, given a server that allows it.
type RangeMode string

// The range modes.
const (
	RangesAuto   RangeMode = "auto"   // while the source is the bottleneck, and ranges are faster
	RangesAlways RangeMode = "always" // from the start
	RangesNever  RangeMode = "never"  // a broken body is still resumed with a Range request
)

// RangesConfig governs parallel reads. A source read in ranges holds Parallel ranges in
// memory, and one more for each hedge under way.
type RangesConfig struct {
	// Mode must not be empty.
	Mode RangeMode `mapstructure:"mode"`
	// Size is the bytes in one range. Zero is an error.
	Size int `mapstructure:"size"`
	// Parallel is how many ranges of a source are read at once. Zero is an error.
	Parallel int `mapstructure:"parallel"`
}

// HedgeConfig governs hedging: a range that outlasts the 95th percentile of recent ones is
// requested again, and the first answer is taken.
type HedgeConfig struct {
	// Enabled false means that each range is waited for until it stalls.
	Enabled bool `mapstructure:"enabled"`
	// Floor is the least wait before a hedge. Zero means that the percentile alone decides.
	Floor time.Duration `mapstructure:"floor"`
}

const (
	minRangeSize = 4 << 10
	maxRangeSize = 64 << 20
	maxParallel  = 64
)

// DefaultConfig returns settings under which an unreachable source fails in about 10 s.
func DefaultConfig() Config {
	client := confighttp.NewDefaultClientConfig()
	// net/http would keep two, and open a connection for most ranges.
	client.Keepalive.Get().MaxIdleConnsPerHost = maxParallel

	retry := configretry.NewDefaultBackOffConfig()
	retry.InitialInterval = 100 * time.Millisecond
	retry.MaxInterval = 2 * time.Second
	retry.MaxElapsedTime = 10 * time.Second

	return Config{
		Client:       client,
		StallTimeout: 5 * time.Second,
		Retry:        retry,
		Ranges:       RangesConfig{Mode: RangesAuto, Size: 1 << 20, Parallel: 4},
		Hedge:        HedgeConfig{Enabled: true, Floor: 50 * time.Millisecond},
	}
}

// Validate checks the fields of c itself. confmap.Validate also visits the nested ones.
func (c *Config) Validate() error {
	var errs []error
	if c.StallTimeout < 0 {
		errs = append(errs, errors.New("stall_timeout must not be negative"))
	}
	if c.Client.Endpoint != "" {
		errs = append(errs, errors.New("endpoint is not used: list the URL as a source"))
	}
	if c.Client.Compression.IsCompressed() {
		errs = append(errs, errors.New("compression is not used: a source's extension tells how it is compressed"))
	}
	for name := range c.Client.Headers.Iter {
		switch http.CanonicalHeaderKey(name) {
		case "Range", "If-Range", "Accept-Encoding":
			errs = append(errs, fmt.Errorf("headers must not set %s, which exact reads depend on", name))
		}
	}
	return errors.Join(errs...)
}

// Validate checks c.
func (c *RangesConfig) Validate() error {
	var errs []error
	if c.Mode != RangesAuto && c.Mode != RangesAlways && c.Mode != RangesNever {
		errs = append(errs, fmt.Errorf("mode must be auto, always or never, not %q", c.Mode))
	}
	if c.Size < minRangeSize || c.Size > maxRangeSize {
		errs = append(errs, fmt.Errorf("size must be from %d to %d bytes", minRangeSize, maxRangeSize))
	}
	if c.Parallel < 1 || c.Parallel > maxParallel {
		errs = append(errs, fmt.Errorf("parallel must be from 1 to %d", maxParallel))
	}
	return errors.Join(errs...)
}

// Validate checks c.
func (c *HedgeConfig) Validate() error {
	if c.Floor < 0 {
		return errors.New("floor must not be negative")
	}
	return nil
}
