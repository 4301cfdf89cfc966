package fetch

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var errChanged = errors.New("the file changed on the server while it was being read")

// version is what the first response said about the bytes being read.
type version struct {
	size   int64  // -1 if unknown
	coding string // Content-Encoding; empty for none
	// validator is the strong validator, which goes in If-Range, and field is the header that
	// it came in. Both are empty if there is none.
	validator, field string
}

// versionOf reads a first response, which holds the given extent.
func versionOf(header http.Header, e extent) version {
	v := version{size: e.size, coding: codingOf(header)}
	// RFC 9110, 13.1.5: If-Range never takes a weak ETag, and takes a date only where there is
	// no ETag at all. 8.8.2.2: a date is strong only once its second is over.
	if etag := header.Get("ETag"); etag != "" {
		if len(etag) >= 2 && etag[0] == '"' && etag[len(etag)-1] == '"' {
			v.validator, v.field = etag, "ETag"
		}
		return v
	}
	modified, modifiedErr := http.ParseTime(header.Get("Last-Modified"))
	now, nowErr := http.ParseTime(header.Get("Date"))
	if modifiedErr == nil && nowErr == nil && now.Sub(modified) >= time.Second {
		v.validator, v.field = header.Get("Last-Modified"), "Last-Modified"
	}
	return v
}

// check fails if a later response shows another version. It does not trust the server to have
// heeded If-Range.
func (v version) check(resp *response, e extent) error {
	if v.validator != "" {
		// The answer to a matching If-Range need not repeat the validator; a whole body must.
		got := resp.header.Get(v.field)
		if got != v.validator && (got != "" || resp.status == http.StatusOK) {
			return fmt.Errorf("%w: its %s was %#q and is %#q", errChanged, v.field, v.validator, got)
		}
	}
	if v.size >= 0 && e.size >= 0 && e.size != v.size {
		return fmt.Errorf("%w: its size was %d and is %d", errChanged, v.size, e.size)
	}
	if got := codingOf(resp.header); got != v.coding && (got != "" || resp.status == http.StatusOK) {
		return fmt.Errorf("%w: its Content-Encoding was %q and is %q", errChanged, v.coding, got)
	}
	return nil
}

func codingOf(header http.Header) string {
	switch coding := strings.ToLower(strings.Join(header.Values("Content-Encoding"), ", ")); coding {
	case "identity":
		return ""
	case "x-gzip":
		return "gzip"
	default:
		return coding
	}
}

// extent is the part of the file that a response holds: from start up to end, of size bytes in
// all. end and size are -1 if unknown.
type extent struct {
	start, end, size int64
}

// Eighteen digits always fit in an int64.
var contentRange = regexp.MustCompile(`^(?i:bytes) (?:(\d{1,18})-(\d{1,18})|\*)/(?:(\d{1,18})|\*)$`)

// extentOf reads and checks a response's Content-Range. A 416 holds no part, and may tell the size.
func extentOf(resp *response) (extent, error) {
	if resp.status == http.StatusOK {
		return extent{end: resp.length, size: resp.length}, nil
	}
	value := resp.header.Get("Content-Range")
	numbers := [3]int64{-1, -1, -1}
	if match := contentRange.FindStringSubmatch(value); match != nil {
		for i, digits := range match[1:] {
			if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
				numbers[i] = n
			}
		}
	}
	e := extent{start: numbers[0], end: numbers[1] + 1, size: numbers[2]}
	if resp.status == http.StatusRequestedRangeNotSatisfiable {
		return extent{size: e.size}, nil
	}
	if e.start < 0 || e.end <= e.start || (e.size >= 0 && e.end > e.size) {
		return extent{}, fmt.Errorf("the server sent an invalid Content-Range, %q", value)
	}
	if resp.length >= 0 && resp.length != e.end-e.start {
		return extent{}, fmt.Errorf("the server sent Content-Range %q with Content-Length %d", value, resp.length)
	}
	return e, nil
}

func wrongRange(resp *response, asked string) error {
	return fmt.Errorf("the server sent Content-Range %q for %q", resp.header.Get("Content-Range"), asked)
}

// rangeHeader asks for the bytes from start up to end, or for all the rest if end is -1.
func rangeHeader(start, end int64) string {
	if end < 0 {
		return fmt.Sprintf("bytes=%d-", start)
	}
	return fmt.Sprintf("bytes=%d-%d", start, end-1)
}
