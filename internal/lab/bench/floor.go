package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// FloorMain is the body of a floor process. It logs that it is ready, and waits for its input to end. It then reads a
// URL or a path while looking at none of it, and prints how many bytes there were and how many nanoseconds that took.
func FloorMain(ctx context.Context, location string, in io.Reader, out, log io.Writer) error {
	return testbed.Try(func() {
		fmt.Fprintln(log, "ready")
		testbed.Must(io.ReadAll(in))
		started := time.Now()
		size := drain(ctx, location)
		fmt.Fprintln(out, size, time.Since(started).Nanoseconds())
	})
}

// drain reads a URL or a path into one reused buffer, and returns its size. io.Copy would choose its own, smaller buffer.
func drain(ctx context.Context, location string) (size int64) {
	body := open(ctx, location)
	defer body.Close()
	buffer := make([]byte, 256<<10)
	for {
		n, err := body.Read(buffer)
		size += int64(n)
		if errors.Is(err, io.EOF) {
			return size
		}
		testbed.Check(cmp.Or(err, ctx.Err()))
	}
}

func open(ctx context.Context, location string) io.ReadCloser {
	if !strings.HasPrefix(location, "http://") {
		return testbed.Must(os.Open(location))
	}
	response, err := http.DefaultClient.Do(testbed.Must(http.NewRequestWithContext(ctx, http.MethodGet, location, nil)))
	testbed.Check(err)
	return response.Body
}

// downloadFloor is the floor of the contest. Its clock starts once both processes are ready.
func (j Job) downloadFloor(r *testbed.Rig) sample {
	server := testbed.Must(r.Fleet.Serve(0, testbed.FileServer(j.Dir)))
	stdin, start, err := os.Pipe()
	testbed.Check(err)
	defer stdin.Close()
	defer start.Close()
	floors := j.startFloors(r, server.URL(""), stdin)
	for _, floor := range floors {
		testbed.Check(floor.AwaitLog(r.Ctx, "ready", 1))
	}
	start.Close()
	return sample{elapsed: j.awaitFloors(r, floors)}
}

// readFloor is the floor of preset:files. Its clock runs from the processes' start to their exit.
func (j Job) readFloor(r *testbed.Rig) sample {
	started := time.Now()
	j.awaitFloors(r, j.startFloors(r, filepath.Clean(j.Dir)+"/", nil))
	return sample{elapsed: time.Since(started)}
}

// startFloors starts a process for each file, which it finds by its name after a prefix.
func (j Job) startFloors(r *testbed.Rig, prefix string, stdin *os.File) (floors []*testbed.Process) {
	for _, name := range gen.ContestFiles("") {
		args := slices.Concat(j.Floor[1:], []string{"--", prefix + name})
		floors = append(floors, testbed.Must(r.Fleet.Start(testbed.ProcessSpec{Name: "floor", Path: j.Floor[0], Args: args, Stdin: stdin})))
	}
	return floors
}

// awaitFloors checks that each process has read its whole file, and returns how long the slower one read.
func (j Job) awaitFloors(r *testbed.Rig, floors []*testbed.Process) (longest time.Duration) {
	for i, path := range gen.ContestFiles(j.Dir) {
		exit := floors[i].WaitOrKill(r.Ctx)
		testbed.Check(exit.Failure())
		var size, nanos int64
		testbed.Must(fmt.Sscan(exit.Stdout, &size, &nanos))
		testbed.Require(size == testbed.Must(os.Stat(path)).Size(), "it read %d bytes, which is not the size of %s", size, path)
		longest = max(longest, time.Duration(nanos))
	}
	return longest
}
