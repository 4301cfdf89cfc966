package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/collector/component"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// This file is how components take part. They register in Start, which the
// collector calls before the job's own.

// Owner is the extension that holds a Job.
type Owner interface {
	// Job is nil in live work.
	Job() *Job
}

// Find returns this collector's job, or nil.
func Find(host component.Host) *Job {
	for _, extension := range host.GetExtensions() {
		if owner, ok := extension.(Owner); ok && owner.Job() != nil {
			return owner.Job()
		}
	}
	return nil
}

// ErrNoJob is for components that cannot work outside a job.
var ErrNoJob = errors.New("needs a coordinator extension with a job section, listed in service::extensions")

// Plan is the whole job, once every stream has a reader.
type Plan struct {
	Streams []wire.Stream
	// Channels have the greatest MaxBytes of any reader.
	Channels []wire.Channel
}

// Listener follows the log. Its methods are called one at a time, and must not wait.
type Listener interface {
	// Begin is called once. Evidence may be heard before it.
	Begin(Plan)
	// Hear gets each message once, in the log's order.
	Hear(*wire.Message)
}

type parts struct {
	listeners []Listener
	channels  []wire.Channel
	accounts  map[string]*MemoryAccount
	// unseen lists the processors whose spans nothing but a checksum exporter sees.
	unseen  []string
	reports bool
	claimed int
	// work counts the receiver and the processors that have not finished.
	work int

	// portSet is nil unless the job waits to be told a port.
	portSet chan struct{}
	port    int
	portAt  time.Time
}

// AddReader registers the receiver, which must call Claim and Finish.
func (j *Job) AddReader() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.work++
}

// AddChannel registers a processor, which must call Finish.
func (j *Job) AddChannel(c wire.Channel, l Listener) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.work++
	j.listeners, j.channels = append(j.listeners, l), append(j.channels, c)
	slices.SortFunc(j.channels, func(a, b wire.Channel) int { return cmp.Compare(a.Name, b.Name) })
}

// Account returns the one that a processor shares with a checksum exporter in the same collector. The first to ask sets the limit.
func (j *Job) Account(processor string, limit int) *MemoryAccount {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.accounts[processor] == nil {
		j.accounts[processor] = NewMemoryAccount(limit)
	}
	return j.accounts[processor]
}

// SetUnseen names the processors whose spans nothing sees, or counts, but a checksum exporter.
func (j *Job) SetUnseen(processors []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.unseen = processors
}

// Unseen reports whether SetUnseen has named a processor.
func (j *Job) Unseen(processor string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Contains(j.unseen, processor)
}

// AddReporter registers the checksum exporter, which must call Reported.
func (j *Job) AddReporter(l Listener) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.reports {
		return errors.New("a collector can have only one checksum exporter")
	}
	j.reports, j.listeners = true, append(j.listeners, l)
	return nil
}

// Sampled reports whether a processor has registered.
func (j *Job) Sampled() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.channels) > 0
}

// ReadsTwice reports whether a processor has window::whole. Processors start before receivers.
func (j *Job) ReadsTwice() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.ContainsFunc(j.channels, func(c wire.Channel) bool { return c.Clock.Whole })
}

// MaxBytes is the least max_memory_mib of the processors, of which there must be one.
func (j *Job) MaxBytes() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.MinFunc(j.channels, func(a, b wire.Channel) int { return cmp.Compare(a.MaxBytes, b.MaxBytes) }).MaxBytes
}

// Claim waits for the job to start, and takes the streams. No block may be delivered before it returns.
func (j *Job) Claim(ctx context.Context, streams []wire.Stream) error {
	select {
	case <-j.started:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.claimed = len(streams)
	j.Publish(wire.Message{Notice: &wire.Notice{Claim: &wire.Claim{Streams: streams, Channels: j.channels}}})
	return nil
}

// Claimed is how many streams this member reads.
func (j *Job) Claimed() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.claimed
}

// Finish says that the receiver, or a processor, has handed on all its data.
func (j *Job) Finish() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.work--
	if j.work == 0 {
		j.Publish(wire.Message{Notice: &wire.Notice{Finished: new(j.Progress.read())}})
	}
}

// Reported says that the report has been delivered.
func (j *Job) Reported(r wire.Report) {
	j.Publish(wire.Message{Notice: &wire.Notice{Reported: &r}})
}

// PortPlaceholder stands for the port that the contest's scorer announces.
const PortPlaceholder = "{port}"

// ExpectPort makes the job wait, without a timeout, for SetPort.
func (j *Job) ExpectPort() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.portSet = make(chan struct{})
}

// ExpectsPort reports whether ExpectPort was called.
func (j *Job) ExpectsPort() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.portSet != nil
}

// SetPort may be repeated, but only with the same port.
func (j *Job) SetPort(port int) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !closed(j.portSet) {
		j.port, j.portAt = port, time.Now()
		close(j.portSet)
	}
	if port != j.port {
		return fmt.Errorf("the job already runs with port %d", j.port)
	}
	return nil
}

// FillPort replaces PortPlaceholder in url, waiting for SetPort if it has one.
func (j *Job) FillPort(ctx context.Context, url string) (string, error) {
	if !strings.Contains(url, PortPlaceholder) {
		return url, nil
	}
	j.mu.Lock()
	portSet := j.portSet
	j.mu.Unlock()
	if portSet == nil {
		return "", fmt.Errorf("a URL with %s needs the contest extension", PortPlaceholder)
	}
	select {
	case <-portSet:
		return strings.ReplaceAll(url, PortPlaceholder, strconv.Itoa(j.port)), nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// sinceBegun is how long there has been work to do.
func (j *Job) sinceBegun() time.Duration {
	switch {
	case j.portSet == nil:
		return time.Since(j.created)
	case closed(j.portSet):
		return time.Since(j.portAt)
	}
	return 0
}
