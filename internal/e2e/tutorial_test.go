//go:build unix

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// shell is one bash, at the project's root.
type shell struct {
	in  io.Writer
	out *bufio.Reader
}

func newShell(t *testing.T) shell {
	bash := exec.Command("bash")
	bash.Dir, bash.SysProcAttr = moduleRoot, &syscall.SysProcAttr{Setpgid: true}
	out, shown := pipe(t)
	in, typed := pipe(t)
	bash.Stdin, bash.Stdout, bash.Stderr = in, shown, shown
	require.NoError(t, bash.Start())
	require.NoError(t, out.SetReadDeadline(time.Now().Add(10*patience))) // it builds, too
	t.Cleanup(func() {
		_ = syscall.Kill(-bash.Process.Pid, syscall.SIGKILL) // and whatever it has left running
		_ = bash.Wait()                                      // which says that it was killed
	})
	return shell{typed, bufio.NewReader(out)}
}

// run returns the output of some commands, and an error if the last failed.
func (s shell) run(commands string) (string, error) {
	const end = "\x00"
	if _, err := fmt.Fprintf(s.in, "{\n%s} </dev/null\nprintf '%%3d\\0' $?\n", commands); err != nil {
		return "", err
	}
	output, err := s.out.ReadString(end[0])
	if err == nil && !strings.HasSuffix(output, "  0"+end) {
		err = fmt.Errorf("it failed: %s", output)
	}
	return output, err
}

// fleetInReadme is the section that the tutorial goes on from.
func fleetInReadme(t *testing.T) string {
	_, rest, found := strings.Cut(readFile(t, filepath.Join(moduleRoot, "README.md")), "## Try a fleet")
	require.True(t, found)
	section, _, _ := strings.Cut(rest, "\n## ")
	return section
}

// The commands are the pages' own, ports and all. One that only looks is repeated until it shows what the page says, in any order.
func TestTutorialFromAnSDKToJaeger(t *testing.T) {
	if os.Getenv("TAILBATCH_JAEGER") == "" {
		t.Skip("Jaeger takes long to build; run make test-jaeger")
	}
	waits(t)
	require.NoError(t, os.RemoveAll(filepath.Join(moduleRoot, ".data/try")))
	s, blocks := newShell(t), codeBlock.FindAllStringSubmatch(fleetInReadme(t)+readFile(t, filepath.Join(moduleRoot, "docs/tutorial.md")), -1)
	require.Greater(t, len(blocks), 15)
	for i, block := range blocks {
		if block[1] != "sh" {
			continue
		}
		commands, shown := block[2], ""
		if i+1 < len(blocks) && blocks[i+1][1] == "text" {
			shown = blocks[i+1][2]
		}
		try := func(t assert.TestingT) {
			output, err := s.run(commands)
			assert.NoError(t, err, commands)
			for line := range strings.Lines(shown) {
				assert.Regexp(t, strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(line)), "…", "[0-9a-f]{32}"), output, commands)
			}
		}
		if strings.HasPrefix(commands, "curl") && !strings.Contains(commands, " -d ") {
			require.EventuallyWithT(t, func(t *assert.CollectT) { try(t) }, patience, 200*time.Millisecond)
		} else if try(t); t.Failed() {
			return
		}
	}
}
