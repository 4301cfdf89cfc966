package job

import (
	"errors"
	"time"
)

// Config makes a collector a member of a job.
type Config struct {
	// ID tells this job from others on the same NATS. It is good for one run there.
	ID string `mapstructure:"id"`
	// Streams is how many files and URLs all members read together. Zero means
	// those of this collector, which then works alone.
	Streams int `mapstructure:"streams"`
	// JoinTimeout is how long to wait for the coordinator, and for every stream to have a reader.
	JoinTimeout time.Duration `mapstructure:"join_timeout"`
	// PeerTimeout is how long a member, or the coordinator, may be silent.
	PeerTimeout time.Duration `mapstructure:"peer_timeout"`
	// ProgressInterval is the time between progress lines. Zero prints none.
	ProgressInterval time.Duration `mapstructure:"progress_interval"`
}

// DefaultConfig returns the defaults.
func DefaultConfig() Config {
	return Config{ID: "job", JoinTimeout: 2 * time.Minute, PeerTimeout: 10 * time.Second, ProgressInterval: 2 * time.Second}
}

// Validate checks the ranges.
func (c *Config) Validate() error {
	switch {
	case c.Streams < 0:
		return errors.New("streams must not be negative")
	case c.JoinTimeout <= 0:
		return errors.New("join_timeout must be positive")
	case c.PeerTimeout < 100*time.Millisecond:
		return errors.New("peer_timeout must be at least 100ms")
	case c.ProgressInterval < 0:
		return errors.New("progress_interval must not be negative")
	}
	return nil
}
