//go:build unix

package e2e

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAJobOnATerminalShowsABarAndLeavesItsReportAlone(t *testing.T) {
	waits(t)
	stdin, feed := pipe(t)
	cmd := exec.CommandContext(patiently(t), collector(t), "--config", "preset:files")
	cmd.Env, cmd.Stdin = append(os.Environ(), "TRACE_FILES=-", "TERM=xterm"), stdin
	terminal, err := pty.StartWithAttrs(cmd, &pty.Winsize{Rows: 24, Cols: 60}, nil)
	require.NoError(t, err)
	defer terminal.Close()
	_, err = feed.WriteString(strings.Repeat(root("a", 1, fine), 50_000))
	require.NoError(t, err)

	screen, drawn := bufio.NewReader(terminal), ""
	for !strings.Contains(drawn, "MiB read") {
		drawn, err = screen.ReadString('\r')
		require.NoError(t, err)
	}
	assert.NotContains(t, drawn, "tailbatch:")
	assert.LessOrEqual(t, len([]rune(drawn)), 60)
	require.NoError(t, feed.Close())
	rest, _ := io.ReadAll(screen) // a terminal whose program has gone gives an error, not an end
	require.NoError(t, cmd.Wait())
	assert.Regexp(t, `\r +\r+\{\}\r\ntailbatch: done in [^\r]*\r\n$`, string(rest))
}
