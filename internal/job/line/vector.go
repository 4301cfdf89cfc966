//go:build (amd64 || arm64) && !purego

package line

import (
	"bytes"
	"slices"
	"sync"
)

// This file is what the drivers of amd64's and arm64's kernels share. Kernels only take the easy lines and
// find the likely tags: every other line goes to Parse, and every likely tag to the Rule.

// segment is how much one kernel walks before the next revisits it, still in L1.
const segment = 8 << 10

// sieve judges the '=' that a kernel has found after something like one of the rule's keys.
type sieve struct {
	rule Rule
	// longest is the length of the rule's longest value.
	longest int
}

func newSieve(rule Rule) sieve {
	s := sieve{rule: rule}
	for _, value := range slices.Concat(rule.ErrorValues, rule.OKValues) {
		s.longest = max(s.longest, len(value))
	}
	return s
}

// usualValue is the status that nearly every line has. It is harmless after either key, so kernels pass over it.
func (s *sieve) usualValue() (string, bool) {
	if len(s.rule.OKValues) == 0 || slices.Contains(s.rule.ErrorValues, s.rule.OKValues[0]) {
		return "", false
	}
	return s.rule.OKValues[0], true
}

// suspect reports whether the '=' at text[at] would make the line an error, if it is that of a whole tag.
func (s *sieve) suspect(text []byte, at int) bool {
	value := text[at+1 : min(at+2+s.longest, len(text))] // a longer one is none of the rule's
	if end := bytes.IndexByte(value, '&'); end >= 0 {
		value = value[:end]
	}
	return endsWith(text[:at], s.rule.ErrorKey) && oneOf(value, s.rule.ErrorValues) ||
		endsWith(text[:at], s.rule.StatusKey) && !oneOf(value, s.rule.OKValues)
}

func endsWith(text []byte, key string) bool {
	return key != "" && len(text) >= len(key) && string(text[len(text)-len(key):]) == key
}

// confirm applies the rule to a span line.
func (s *sieve) confirm(text []byte) bool {
	for range fieldCount - 1 {
		text = text[bytes.IndexByte(text, '|')+1:]
	}
	return s.rule.Match(text)
}

// spare holds the kernels' working memory between scans, since a job may have thousands of scanners.
var spare scratchList

type scratchList struct {
	mu   sync.Mutex
	free []*scratch
}

func (l *scratchList) get() *scratch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.free) == 0 {
		return new(scratch)
	}
	s := l.free[len(l.free)-1]
	l.free = l.free[:len(l.free)-1]
	return s
}

func (l *scratchList) put(s *scratch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.free = append(l.free, s)
}
