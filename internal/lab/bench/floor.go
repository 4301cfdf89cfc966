package bench

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const floorBufferBytes = 256 << 10

// FloorMain is the body of a floor process. It says "ready", waits for a line with a URL or a path,
// reads all of that while looking at none of it, and says how many bytes there were.
func FloorMain(ctx context.Context, in io.Reader, out io.Writer) error {
	fmt.Fprintln(out, "ready")
	location, err := bufio.NewReader(in).ReadString('\n')
	if err != nil {
		return fmt.Errorf("waiting for a location: %w", err)
	}
	n, err := drain(ctx, strings.TrimSuffix(location, "\n"))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, n)
	return err
}

// drain reads a URL or a path into one reused buffer. io.Copy would choose its own, smaller one.
func drain(ctx context.Context, location string) (int64, error) {
	body, err := open(ctx, location)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	buffer := make([]byte, floorBufferBytes)
	var total int64
	for ctx.Err() == nil {
		n, err := body.Read(buffer)
		total += int64(n)
		if errors.Is(err, io.EOF) {
			return total, nil
		}
		if err != nil {
			return total, err
		}
	}
	return total, ctx.Err()
}

func open(ctx context.Context, location string) (io.ReadCloser, error) {
	if !strings.HasPrefix(location, "http://") {
		return os.Open(location)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%s: %s", location, response.Status), response.Body.Close())
	}
	return response.Body, nil
}

// floorProcess is the parent's end of a process that runs FloorMain.
type floorProcess struct {
	process           *testbed.Process
	commands, replies *os.File
	lines             *bufio.Scanner
}

func startFloor(command []string) (*floorProcess, error) {
	stdin, commands, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	replies, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, commands.Close())
	}
	defer stdout.Close()
	process, err := testbed.Start(testbed.ProcessSpec{Name: "floor", Path: command[0], Args: command[1:], Stdin: stdin, Stdout: stdout})
	if err != nil {
		return nil, errors.Join(err, commands.Close(), replies.Close())
	}
	return &floorProcess{process: process, commands: commands, replies: replies, lines: bufio.NewScanner(replies)}, nil
}

func (f *floorProcess) expect(want string) error {
	if f.lines.Scan() && f.lines.Text() == want {
		return nil
	}
	return errors.Join(fmt.Errorf("the floor said %q, not %q", f.lines.Text(), want), f.process.Kill().Failure())
}

func (f *floorProcess) close() {
	f.process.Kill()
	f.commands.Close()
	f.replies.Close()
}

// floorTimes holds a floor's time without and with process start and exit.
type floorTimes struct {
	reading, whole time.Duration
}

// runFloor has one process read each file, from where locate says, and checks that each read it all.
func runFloor(ctx context.Context, cfg Config, locate func(path string) string) (floorTimes, error) {
	paths := gen.ContestFiles(cfg.Dir)
	launched := time.Now()
	var floors []*floorProcess
	for range paths {
		floor, err := startFloor(cfg.Floor)
		if err != nil {
			return floorTimes{}, err
		}
		defer floor.close()
		defer context.AfterFunc(ctx, func() { floor.process.Kill() })()
		floors = append(floors, floor)
	}
	for _, floor := range floors {
		if err := floor.expect("ready"); err != nil {
			return floorTimes{}, err
		}
	}

	started := time.Now()
	for i, floor := range floors {
		if _, err := fmt.Fprintln(floor.commands, locate(paths[i])); err != nil {
			return floorTimes{}, err
		}
	}
	for i, floor := range floors {
		info, err := os.Stat(paths[i])
		if err != nil {
			return floorTimes{}, err
		}
		if err := floor.expect(fmt.Sprint(info.Size())); err != nil {
			return floorTimes{}, errors.Join(context.Cause(ctx), err)
		}
	}
	reading := time.Since(started)
	for _, floor := range floors {
		if err := floor.process.Wait().Failure(); err != nil {
			return floorTimes{}, err
		}
	}
	return floorTimes{reading: reading, whole: time.Since(launched)}, nil
}
