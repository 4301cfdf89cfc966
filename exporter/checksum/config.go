package checksum

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/config/configretry"

	"github.com/tailbatch/tailbatch/internal/job"
)

const (
	onBreachFail = "fail"
	onBreachMark = "mark"
)

// Config says where the report goes. With neither Endpoint nor Path, that is standard output.
type Config struct {
	// ClientConfig's Endpoint takes the report as a POST with the form field "result".
	confighttp.ClientConfig `mapstructure:",squash"`
	// Retry applies to that POST.
	Retry configretry.BackOffConfig `mapstructure:"retry_on_failure"`
	// Path is a file for the report. It appears whole or not at all.
	Path string `mapstructure:"path"`
	// OnBreach is what a trace does that is wider than the window, and is not read again: "fail" the job, or "mark" it as incomplete.
	OnBreach string `mapstructure:"on_breach"`
	// Processor is the id of the tailbatch processor whose spans come here. Empty means the job's only one.
	Processor string `mapstructure:"processor"`
	// ArrivalTimeout fails the job if, with every stream read, kept spans are
	// missing and none has come for this long.
	ArrivalTimeout time.Duration `mapstructure:"arrival_timeout"`
	// MaxMemoryMiB bounds the lines of unfinished traces, and the results. Zero means the processor's max_memory_mib.
	MaxMemoryMiB int `mapstructure:"max_memory_mib"`

	_ struct{} // prevents unkeyed literals
}

// Validate checks the settings.
func (c *Config) Validate() error {
	switch {
	case c.Endpoint != "" && c.Path != "":
		return errors.New("set endpoint or path, not both")
	case c.OnBreach != onBreachFail && c.OnBreach != onBreachMark:
		return fmt.Errorf("on_breach must be fail or mark, not %q", c.OnBreach)
	case c.ArrivalTimeout <= 0:
		return errors.New("arrival_timeout must be positive")
	case c.MaxMemoryMiB < 0 || c.MaxMemoryMiB > 1<<20:
		return errors.New("max_memory_mib must be 0 to 1048576")
	case c.Endpoint == "":
		return nil
	}
	u, err := url.Parse(strings.ReplaceAll(c.Endpoint, job.PortPlaceholder, "1"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return errors.New("endpoint must be an http or https URL")
	}
	return nil
}
