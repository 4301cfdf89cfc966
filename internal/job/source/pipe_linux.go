package source

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// pipe reads a descriptor that may block for ever. It waits in poll(2), beside a descriptor
// that cancellation closes. Go's own poller will not do: it needs O_NONBLOCK, which would
// change standard input for the shell too, and it takes a FIFO with no writer yet for an
// empty one.
type pipe struct {
	ctx        context.Context
	fd         int
	wake, ring *os.File // closing ring makes wake readable
	unhook     func() bool
	polled     [2]unix.PollFd
}

// openPipe opens a FIFO or device without waiting for a writer.
func openPipe(ctx context.Context, path string) (io.ReadCloser, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return newPipe(ctx, fd)
}

// borrowPipe reads f, and leaves it open.
func borrowPipe(ctx context.Context, f *os.File) (io.ReadCloser, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return newPipe(ctx, fd)
}

// newPipe takes ownership of fd.
func newPipe(ctx context.Context, fd int) (io.ReadCloser, error) {
	wake, ring, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &pipe{
		ctx: ctx, fd: fd, wake: wake, ring: ring,
		unhook: context.AfterFunc(ctx, func() { ring.Close() }),
		polled: [2]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: int32(wake.Fd()), Events: unix.POLLIN}},
	}, nil
}

func (p *pipe) Read(buf []byte) (int, error) {
	for p.ctx.Err() == nil {
		n := 0
		_, err := unix.Poll(p.polled[:], -1)
		if err == nil && p.polled[1].Revents != 0 {
			break
		}
		if err == nil {
			n, err = unix.Read(p.fd, buf)
		}
		switch {
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.EAGAIN):
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
	return 0, context.Cause(p.ctx)
}

func (p *pipe) Close() error {
	if p.unhook() {
		p.ring.Close()
	}
	return errors.Join(p.wake.Close(), unix.Close(p.fd))
}
