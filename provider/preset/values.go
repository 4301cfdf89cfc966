package preset

import (
	"cmp"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// readers give the values that the presets write as ${preset:KIND:VARIABLE}, or with :-DEFAULT after it.
// ${env:...} would read a secret as YAML, expand any ${...} in it, let a missing one pass, and give an empty one no default.
// No error quotes a value.
var readers = map[string]func(text string) (any, error){
	"text":     func(text string) (any, error) { return literal(text), nil },
	"word":     readWord,
	"count":    parsed("a whole number", func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) }),
	"number":   parsed("a number, with a point for a fraction", func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }),
	"bool":     parsed("true or false", strconv.ParseBool),
	"duration": readDuration(func(d time.Duration) time.Duration { return d }),
	// The log must outlast peer_timeout and verdict_ttl, which follow from the wait.
	"log-age": readDuration(func(wait time.Duration) time.Duration { return max(5*wait, 5*time.Minute) }),
	"url":     readURL,
	"list":    readList,
	"paths":   readPaths,
	"headers": readHeaders,
	"hash":    readHash,
	"memory":  func(text string) (any, error) { return windowMiB(text, memlimit.FromCgroup) },
	// The two protocols take one limit in different units.
	"request-mib":   readRequestSize(1),
	"request-bytes": readRequestSize(1 << 20),
}

func readValue(read func(string) (any, error), reference string) (any, error) {
	variable, fallback, optional := strings.Cut(reference, ":-")
	text := cmp.Or(os.Getenv(variable), fallback)
	if text == "" && !optional {
		return nil, fmt.Errorf("set %s", variable)
	}
	value, err := read(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", variable, err)
	}
	return value, nil
}

// literal is text that the Collector will not expand.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

func readWord(text string) (any, error) {
	words := strings.Fields(text)
	if len(words) != 1 {
		return nil, errors.New("it must be one word, with no space in it")
	}
	return literal(words[0]), nil
}

func parsed[T any](what string, parse func(string) (T, error)) func(string) (any, error) {
	return func(text string) (any, error) {
		value, err := parse(strings.TrimSpace(text))
		if err != nil {
			return nil, errors.New("it must be " + what)
		}
		return value, nil
	}
}

func readDuration(derive func(time.Duration) time.Duration) func(string) (any, error) {
	return parsed("a time with a unit, as in 30s", func(text string) (string, error) {
		d, err := time.ParseDuration(text)
		return derive(d).String(), err
	})
}

func readURL(text string) (any, error) {
	text = strings.TrimSpace(text)
	if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("it must be a URL that begins with http:// or https://")
	}
	return literal(text), nil
}

func items(text string) (list []string) {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			list = append(list, item)
		}
	}
	return list
}

func literals(texts []string) (list []any) {
	for _, text := range texts {
		list = append(list, literal(text))
	}
	return list
}

var errEmptyList = errors.New("it must list something, with commas between the items")

func readList(text string) (any, error) {
	if len(items(text)) == 0 {
		return nil, errEmptyList
	}
	return literals(items(text)), nil
}

// readPaths takes a list, or nothing.
func readPaths(text string) (any, error) {
	if text == "" {
		return []any{}, nil
	}
	return readList(text)
}

// header is a name as RFC 9110 allows it, and a value.
var header = regexp.MustCompile("^([\\w!#$%&'*+.^`|~-]+) *= *(.*)$")

// readHeaders takes the format of OTEL_EXPORTER_OTLP_HEADERS.
func readHeaders(text string) (any, error) {
	headers := map[string]any{}
	for i, item := range items(text) {
		parts := header.FindStringSubmatch(item)
		if parts == nil {
			return nil, fmt.Errorf("item %d must be NAME=VALUE", i+1)
		}
		value, err := url.PathUnescape(parts[2])
		if err != nil || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }) {
			return nil, fmt.Errorf("the value of item %d must have no control character, and %%25 for a percent sign", i+1)
		}
		headers[parts[1]] = literal(value)
	}
	return headers, nil
}

// readHash gives a password as htpasswd has it, where the plain text could be taken for a hash or for more lines.
// It is never stored, so the hash need not be slow. A browser could not send the line end that a file leaves.
func readHash(password string) (any, error) {
	sum := sha1.Sum([]byte(strings.TrimRight(password, "\r\n")))
	return "{SHA}" + base64.StdEncoding.EncodeToString(sum[:]), nil
}
