package line

import (
	"bytes"
	"fmt"
	"iter"
	"strings"
)

// maxKeyLen bounds a rule's keys, since the vector pass looks that far back, into the Padding.
const maxKeyLen = 64

// Rule says which lines are errors. Only whole tags count.
type Rule struct {
	// ErrorKey names a tag that is an error with one of ErrorValues. Empty turns this test off.
	ErrorKey    string   `mapstructure:"error_key"`
	ErrorValues []string `mapstructure:"error_values"`
	// StatusKey names a tag that is an error with any value but OKValues. Empty turns this test off.
	StatusKey string   `mapstructure:"status_key"`
	OKValues  []string `mapstructure:"ok_values"`
}

// ContestRule is error=1, or an http.status_code other than 200.
func ContestRule() Rule {
	return Rule{ErrorKey: "error", ErrorValues: []string{"1"}, StatusKey: "http.status_code", OKValues: []string{"200"}}
}

// Validate refuses keys and values that no tag could have.
func (r *Rule) Validate() error {
	for _, k := range []struct {
		keyName, key, valuesName string
		values                   []string
	}{
		{"error_key", r.ErrorKey, "error_values", r.ErrorValues},
		{"status_key", r.StatusKey, "ok_values", r.OKValues},
	} {
		if len(k.key) > maxKeyLen || strings.ContainsAny(k.key, "=&\r\n") {
			return fmt.Errorf("%s %q must be at most %d bytes, without =, & or line ends", k.keyName, k.key, maxKeyLen)
		}
		for _, value := range k.values {
			if strings.ContainsAny(value, "&\r\n") {
				return fmt.Errorf("%s: %q must not hold & or line ends", k.valuesName, value)
			}
		}
	}
	if r.ErrorKey != "" && r.ErrorKey == r.StatusKey {
		return fmt.Errorf("error_key and status_key are both %q", r.ErrorKey)
	}
	return nil
}

// Match reports whether a line with these tags is an error.
func (r *Rule) Match(tags []byte) bool {
	for len(tags) > 0 {
		tag := tags
		tags = nil
		if at := bytes.IndexByte(tag, '&'); at >= 0 {
			tag, tags = tag[:at], tag[at+1:]
		}
		if value, ok := valueOf(tag, r.ErrorKey); ok && oneOf(value, r.ErrorValues) {
			return true
		}
		if value, ok := valueOf(tag, r.StatusKey); ok && !oneOf(value, r.OKValues) {
			return true
		}
	}
	return false
}

func valueOf(tag []byte, key string) ([]byte, bool) {
	if key == "" || len(tag) <= len(key) || tag[len(key)] != '=' || string(tag[:len(key)]) != key {
		return nil, false
	}
	return tag[len(key)+1:], true
}

func oneOf(value []byte, values []string) bool {
	for _, v := range values {
		if string(value) == v {
			return true
		}
	}
	return false
}

// Tags yields each tag's key and value. A tag without "=" has an empty value.
func Tags(tags string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for tag := range strings.SplitSeq(tags, "&") {
			key, value, _ := strings.Cut(tag, "=")
			if tag != "" && !yield(key, value) {
				return
			}
		}
	}
}
