package source

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// enterTree makes a directory of files the current one, and returns its real path.
func enterTree(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	t.Chdir(dir)
	require.NoError(t, os.MkdirAll("sub/deep", 0o700))
	for _, name := range []string{"b.data", "a.data", "._a.data", "my file.txt", "[a].data", "sub/a.data"} {
		require.NoError(t, os.WriteFile(name, nil, 0o600))
	}
	require.NoError(t, os.Symlink("a.data", "soft"))
	require.NoError(t, os.Symlink("sub/deep", "jump"))
	require.NoError(t, os.Symlink("nowhere", "dangling"))
	require.NoError(t, os.Link("a.data", "hard"))
	return dir
}

func TestExpandPaths(t *testing.T) {
	dir := enterTree(t)
	for pattern, want := range map[string][][2]string{ // name, and key within dir
		"?.data":         {{"a.data", "a.data"}, {"b.data", "b.data"}},
		"*a.data":        {{"a.data", "a.data"}},
		".*.data":        {{"._a.data", "._a.data"}},
		"s*/*.data":      {{"sub/a.data", "sub/a.data"}},
		"[a].data":       {{"[a].data", "[a].data"}},
		"./my file.txt":  {{"./my file.txt", "my file.txt"}},
		"soft":           {{"soft", "a.data"}},
		"jump/../a.data": {{"jump/../a.data", "sub/a.data"}},
	} {
		got, err := Expand([]string{pattern})
		require.NoError(t, err)
		require.Len(t, got, len(want), pattern)
		for i, s := range got {
			assert.Equal(t, want[i][0], s.Name)
			assert.Equal(t, filepath.Join(dir, want[i][1]), s.Key)
			assert.True(t, s.Local)
		}
	}
}

func TestExpandURLsAndStdin(t *testing.T) {
	for pattern, want := range map[string]Source{
		"-":                               {Name: "-", Key: "-", Local: true},
		"http://localhost:80/a*":          {Name: "http://localhost:80/a*", Key: "http://localhost:80/a*", Local: true},
		"http://127.0.0.2/a":              {Name: "http://127.0.0.2/a", Key: "http://127.0.0.2/a", Local: true},
		"http://[::1]:80/a":               {Name: "http://[::1]:80/a", Key: "http://[::1]:80/a", Local: true},
		"HTTPS://Host.test/A#x":           {Name: "HTTPS://Host.test/A#x", Key: "https://host.test/A"},
		"https://me:pw@host.test/a?sig=1": {Name: "https://xxxxx@host.test/a?xxxxx", Key: "https://me:pw@host.test/a?sig=1"},
	} {
		got, err := Expand([]string{pattern})
		require.NoError(t, err)
		require.Len(t, got, 1)
		assert.Equal(t, want, Source{Name: got[0].Name, Key: got[0].Key, Local: got[0].Local})
	}
}

func TestExpandErrorsNameTheSource(t *testing.T) {
	enterTree(t)
	for want, patterns := range map[string][]string{
		"a source's name is empty":                 {""},
		"absent: no such file or directory":        {"a.data", "absent"},
		"dangling: no such file or directory":      {"dang*"},
		"*.gz: no file matches":                    {"*.gz"},
		"[: syntax error in pattern":               {"["},
		"sub: is a directory":                      {"sub"},
		"sub/deep: is a directory":                 {"sub/*"},
		"a.data: listed twice":                     {"a.data", "?.data"},
		"soft: listed twice, also as a.data":       {"a.data", "soft"},
		"hard: listed twice, also as a.data":       {"a.data", "hard"},
		"-: listed twice":                          {"-", "-"},
		"http://host.test/?xxxxx: listed twice":    {"http://host.test/?secret", "http://host.test/?secret"},
		"s3://bucket/a: only http and https":       {"s3://bucket/a"},
		"http:///a: the URL has no host":           {"http:///a"},
		"http://host.test:port/a: not a valid URL": {"http://me:secret@host.test:port/a?secret"},
		"http://xxxxx: not a valid URL":            {"http://me:secret?@host.test/a"},
	} {
		_, err := Expand(patterns)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}
