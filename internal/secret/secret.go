// Package secret is the one place that takes secrets out of text: a URL's user, password and query, header values and tokens.
//
// It knows them by their shape, and by value once it has been shown the config, since a server may quote one in its answer.
package secret

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const (
	mask = "xxxxx"
	// A value under shortest bytes is too like other text to be looked for. One under distinct is looked for only as a whole word.
	shortest, distinct = 4, 12
)

var (
	urls = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`[a-zA-Z][a-zA-Z0-9+.-]*://[^\s"<>]*[^\s"<>:,.;)'\\]`)
	})
	tokens = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\b(Bearer|Basic) [\w.~+/=-]*[\dA-Z_.=-][\w.~+/=-]*`) })
)

// URL returns one that may be shown. raw need not be valid.
func URL(raw string) string {
	u, err := url.Parse(raw)
	if err != nil {
		scheme, rest, _ := strings.Cut(raw, "://")
		rest, query, _ := strings.Cut(rest, "?")
		if strings.Contains(query, "@") {
			rest = mask // the "?" may be part of a password
		}
		return scheme + "://" + rest[strings.LastIndexByte(rest, '@')+1:]
	}
	if u.User == nil && u.RawQuery == "" {
		return raw
	}
	u.Fragment = ""
	if u.User != nil {
		u.User = url.User(mask)
	}
	if u.RawQuery != "" {
		u.RawQuery = mask
	}
	return u.String()
}

func hideURLs(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	return urls().ReplaceAllStringFunc(text, URL)
}

// Hide is for the text of an error. also are further values to take out.
func Hide(text string, also ...string) string {
	values := slices.Concat(known.list(), also)
	slices.SortFunc(values, func(a, b string) int { return cmp.Compare(len(b), len(a)) }) // one may be part of another
	text = hideURLs(text)
	for _, value := range values {
		text = hideValue(text, value)
	}
	return tokens().ReplaceAllString(text, "$1 "+mask)
}

func hideValue(text, value string) string {
	if len(value) < shortest {
		return text
	}
	inWord := func(i int) bool {
		return i >= 0 && i < len(text) && (unicode.IsLetter(rune(text[i])) || unicode.IsDigit(rune(text[i])))
	}
	var out strings.Builder
	for at := 0; ; {
		i := strings.Index(text[at:], value)
		if i < 0 {
			return out.String() + text[at:]
		}
		out.WriteString(text[at : at+i])
		at += i + len(value)
		if len(value) < distinct && (inWord(at-len(value)-1) || inWord(at)) {
			out.WriteString(value)
		} else {
			out.WriteString(mask)
		}
	}
}

// Error returns err with its text put through Hide. It still unwraps to err, and is nil if that is.
func Error(err error, also ...string) error {
	if err == nil {
		return nil
	}
	if text := Hide(err.Error(), also...); text != err.Error() {
		return &hidden{text, err}
	}
	return err
}

type hidden struct {
	text string
	err  error
}

func (h *hidden) Error() string { return h.text }
func (h *hidden) Unwrap() error { return h.err }
