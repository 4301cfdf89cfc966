package source

import (
	"errors"

	"github.com/tailbatch/tailbatch/internal/job/source/fetch"
)

// Config says how sources are read. It is meant to be squashed into a receiver's config.
type Config struct {
	// HTTP applies to every URL.
	HTTP fetch.Config `mapstructure:"http"`
	// MaxExpansion is how many times its stored size a source may unpack to, judged from
	// 32 MiB of output on. Zero means no limit.
	MaxExpansion int `mapstructure:"max_expansion"`
}

// DefaultConfig returns the settings that apply where the user gives none.
func DefaultConfig() Config {
	// Traces compress 5 to 20 times; gzip cannot pass about 1,030.
	return Config{HTTP: fetch.DefaultConfig(), MaxExpansion: 200}
}

// Validate checks the fields of c itself. confmap.Validate also visits the nested ones.
func (c *Config) Validate() error {
	if c.MaxExpansion < 0 {
		return errors.New("max_expansion must not be negative")
	}
	return nil
}
