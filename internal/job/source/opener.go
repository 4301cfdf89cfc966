package source

import (
	"context"
	"fmt"
	"os"

	"go.opentelemetry.io/collector/component"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/job/source/fetch"
)

// Opener opens sources, which share its HTTP connections. It is safe for concurrent use.
type Opener struct {
	client       *fetch.Client
	logger       *zap.Logger
	maxExpansion int64
	stdin        *os.File
	files        fileOpener
}

// NewOpener loads the TLS files and finds the extensions that cfg names. cfg must be valid.
func NewOpener(ctx context.Context, cfg Config, host component.Host, set component.TelemetrySettings) (*Opener, error) {
	client, err := fetch.NewClient(ctx, cfg.HTTP, host, set)
	if err != nil {
		return nil, fmt.Errorf("http: %w", err)
	}
	return &Opener{
		client: client, logger: set.Logger, maxExpansion: int64(cfg.MaxExpansion),
		stdin: os.Stdin, files: fileOpener{brief: make(chan struct{}, maxBrief)},
	}, nil
}

// Hedges counts the range reads that were issued again, and those whose second try finished first.
func (o *Opener) Hedges() (sent, won int64) { return o.client.Hedges() }

// Close drops idle connections. Close every Reader first.
func (o *Opener) Close() { o.client.Close() }

// Open starts to read s. ctx governs the Reader's whole life. Errors, here and from the
// Reader, give the cause and leave naming s to the caller.
func (o *Opener) Open(ctx context.Context, s Source) (*Reader, error) {
	r := &Reader{ctx: ctx}
	coding, err := o.openStored(ctx, s, &r.stored)
	if err != nil {
		return nil, r.explain(err)
	}
	if err := r.unpack(coding, formatOf(s.path), o.maxExpansion); err != nil {
		err = r.explain(err)
		_ = r.Close() // the first error is the one that matters
		return nil, err
	}
	if !s.remote && r.stored.size >= 0 && r.stored.size < smallFile && r.bytes > 0 {
		r.unpackAtOnce()
	}
	return r, nil
}

// openStored points into at the bytes of s as stored, and returns their HTTP content coding, if any.
func (o *Opener) openStored(ctx context.Context, s Source, into *storedReader) (coding string, err error) {
	switch {
	case s.remote:
		body, err := o.client.Get(ctx, s.Key, o.logger.With(zap.String("source", s.Name)))
		if err != nil {
			return "", err
		}
		into.body, into.size = body, body.Size()
		return body.Coding(), nil
	case s.Key == stdinName:
		into.body, err = borrowPipe(ctx, o.stdin)
		into.size = -1
	default:
		into.body, into.size, err = o.files.open(ctx, s.path)
	}
	return "", withoutPath(err)
}
