package tracefile

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/source"
)

const (
	emitSpans  = "spans"
	emitBlocks = "blocks"

	attributesTags    = "tags"
	attributesRawLine = "raw_line"
	attributesBoth    = "both"
	attributesBundle  = "bundle"

	paddingTrim = "trim"
	paddingKeep = "keep"

	onErrorFail = "fail"
	onErrorSkip = "skip"
)

// Config says what to read, and what to make of it.
type Config struct {
	// Sources lists paths, globs, URLs and "-". Each file or URL is one stream.
	Sources []string `mapstructure:"sources"`
	// Emit is "spans", for any pipeline, or "blocks", which only tailbatch can take.
	Emit string `mapstructure:"emit"`
	// Attributes is what a span carries: "tags", "raw_line" or "both"; or "bundle", which is
	// "raw_line" but has tailbatch put many kept lines in one span, for the checksum exporter.
	Attributes string `mapstructure:"attributes"`
	// Padding says whether a raw line, and so its checksum, has the spaces and tabs at its end: "trim" or "keep". Tags never do.
	Padding string `mapstructure:"padding"`
	// ErrorRule says which lines get the status ERROR.
	ErrorRule line.Rule `mapstructure:"error_rule"`
	// DurationUnit is what 1 in the duration field stands for.
	DurationUnit time.Duration `mapstructure:"duration_unit"`
	// OnError is what a malformed line does: "fail", or "skip" and be counted.
	OnError string `mapstructure:"on_error"`
	// MaxLineBytes is the longest line, without its terminator. A longer one always fails.
	MaxLineBytes int `mapstructure:"max_line_bytes"`

	source.Config `mapstructure:",squash"`

	_ struct{} // prevents unkeyed literals
}

// Validate checks the settings that need no file.
func (c *Config) Validate() error {
	switch {
	case len(c.Sources) == 0:
		return errors.New("sources must list at least one path, glob or URL")
	case c.Emit != emitSpans && c.Emit != emitBlocks:
		return fmt.Errorf("emit must be spans or blocks, not %q", c.Emit)
	case !slices.Contains([]string{attributesTags, attributesRawLine, attributesBoth, attributesBundle}, c.Attributes):
		return fmt.Errorf("attributes must be tags, raw_line, both or bundle, not %q", c.Attributes)
	case c.Padding != paddingTrim && c.Padding != paddingKeep:
		return fmt.Errorf("padding must be trim or keep, not %q", c.Padding)
	case c.OnError != onErrorFail && c.OnError != onErrorSkip:
		return fmt.Errorf("on_error must be fail or skip, not %q", c.OnError)
	case c.DurationUnit <= 0:
		return errors.New("duration_unit must be positive")
	case c.MaxLineBytes < 1 || c.MaxLineBytes > 256<<20:
		return errors.New("max_line_bytes must be 1 to 268435456")
	}
	return nil
}

func (c *Config) spanOptions() line.SpanOptions {
	return line.SpanOptions{
		Tags:         c.Attributes == attributesTags || c.Attributes == attributesBoth,
		RawLine:      c.Attributes != attributesTags,
		Padded:       c.Padding == paddingKeep,
		Bundle:       c.Attributes == attributesBundle,
		DurationUnit: c.DurationUnit,
	}
}
