//go:build unix

package e2e

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ownURL begins a link to a file of this project.
const ownURL = "https://github.com/tailbatch/tailbatch/blob/main/"

var (
	codeBlock = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// mention is a page as code and configs name it.
	mention      = regexp.MustCompile(`\bdocs/[\w/-]+\.md(#[\w-]+)?`)
	notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)
)

// filesIn lists a project's own, relative to its root.
func filesIn(t *testing.T, root string, extensions ...string) (files []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", ".data", "bin", "dist"}, name) {
			return fs.SkipDir
		}
		if err == nil && slices.Contains(extensions, path.Ext(name)) {
			files = append(files, name)
		}
		return err
	}))
	return files
}

func prose(t *testing.T, page string) string {
	return codeBlock.ReplaceAllString(readFile(t, filepath.Join(moduleRoot, page)), "")
}

// anchorsOf makes them as GitHub does.
func anchorsOf(t *testing.T, page string) (anchors []string) {
	for _, found := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
	}
	return anchors
}

// Links to other sites are not followed, since tests stay on this machine.
func TestEveryLinkLeadsSomewhereAndEveryPageIsReached(t *testing.T) {
	waits(t)
	reached := map[string]bool{"README.md": true}
	follow := func(from, to string) {
		file, anchor, hasAnchor := strings.Cut(to, "#")
		if _, err := os.Stat(filepath.Join(moduleRoot, file)); assert.NoError(t, err, "from %s", from) && hasAnchor {
			assert.Contains(t, anchorsOf(t, file), anchor, "from %s to %s", from, to)
		}
		reached[file] = reached[file] || file != from && path.Ext(from) == ".md"
	}
	for _, page := range filesIn(t, moduleRoot, ".md") {
		for _, found := range link.FindAllStringSubmatch(prose(t, page), -1) {
			switch to := found[1]; {
			case strings.HasPrefix(to, "#"):
				follow(page, page+to)
			case !strings.Contains(to, "://"):
				follow(page, path.Join(path.Dir(page), to))
			}
		}
	}
	for _, file := range append(filesIn(t, moduleRoot, ".go", ".yaml", ".proto", ".txt", ".tpl"), "Makefile", "scripts/bench") {
		for _, to := range mention.FindAllString(readFile(t, filepath.Join(moduleRoot, file)), -1) {
			follow(file, to)
		}
	}
	for _, file := range filesIn(t, filepath.Join(moduleRoot, "docs"), ".md", ".svg", ".png") {
		assert.True(t, reached["docs/"+file], "nothing links to docs/%s", file)
	}
}

func TestEachAlertLinksToARunbookOfItsOwn(t *testing.T) {
	waits(t)
	const page = "docs/runbooks.md"
	var alerts []string
	for _, rule := range strings.Split(readFile(t, monitoringDir+"/alerts.yaml"), "- alert: ")[1:] {
		alerts = append(alerts, strings.ToLower(strings.Fields(rule)[0]))
		assert.Contains(t, rule, "runbook_url: "+ownURL+page+"#"+alerts[len(alerts)-1]+"\n")
	}
	assert.Equal(t, alerts, anchorsOf(t, page)[1:])
}
