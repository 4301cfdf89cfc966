package source

import (
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFileThatIsNotHeldOpen(t *testing.T) {
	o := newOpener(t, DefaultConfig())
	path := writeFile(t, "a", text)
	for range maxHeld {
		open(t.Context(), t, o, path)
	}
	requireReads(t, text, open(t.Context(), t, o, path))

	r := open(t.Context(), t, o, path)
	_, err := r.Read(make([]byte, 10))
	require.NoError(t, err)
	before, err := os.Stat(path)
	require.NoError(t, err)
	other := writeFile(t, "b", make([]byte, len(text)))
	require.NoError(t, os.Chtimes(other, before.ModTime(), before.ModTime()))
	require.NoError(t, os.Rename(other, path))
	_, err = io.ReadAll(r)
	require.ErrorIs(t, err, errFileChanged, "another file of the same size and time has taken its place")
}
