package status

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

const idDigits = 2 * len(pcommon.TraceID{})

// idPatterns each match one form of an id, after any name of a header or a field. In them, H is a hex digit, and the groups together are the id.
var idPatterns = sync.OnceValue(func() (forms []*regexp.Regexp) {
	for _, form := range []string{
		`(?:0x)?(H{1,32})`,
		`(H{8})-(H{4})-(H{4})-(H{4})-(H{12})`,                           // a UUID
		`HH-(H{1,32})-H+-H+`,                                            // traceparent
		`(H{32}|H{16})-H{16}(?:-[01d](?:-H{16})?)?`,                     // b3
		`(H{1,32})(?:(?::|%3a)H{1,16}){3}`,                              // Jaeger
		`(?:(?:.*;)?root=)?1-(H{8})-(H{24})(?:;.*)?`,                    // X-Ray
		`(H{32})/\d+(?:;o=\d)?`,                                         // Cloud Trace
		`(?:https?://.*|projects/[^/]+)/traces?/(H{16,32})(?:[/?#].*)?`, // a page of Jaeger or Zipkin, or a field of Cloud Logging
		`https?://.*[?&]trace=(H{1,32})(?:[&#].*)?`,                     // this page
	} {
		forms = append(forms, regexp.MustCompile(`^(?:(?:b3|[\w.-]*trace[\w.-]*)[:=])?`+strings.ReplaceAll(form, "H", "[0-9a-f]")+`[,;.]?$`))
	}
	return forms
})

var (
	// logLinePattern has a field that names the id, or Spring's service, trace and span in brackets.
	logLinePattern = regexp.MustCompile(`(?i)trace[_. -]?id"?\s*[:=\s]\s*"?([0-9a-f]{32}|[0-9a-f]{16})(?:$|[\s",;}\]])|\[[^\[\],]*,([0-9a-f]{32}|[0-9a-f]{16}),[0-9a-f]{16}[,\]]`)
	// Datadog logs the lower half of an id in decimal, or else all of it in hex.
	datadogPattern = regexp.MustCompile(`(?i)(?:dd\.trace_id|x-datadog-trace-id)"?\s*[:=]\s*"?(\d{1,20})(?:$|[\s",;}\]])`)
	wholeIDPattern = regexp.MustCompile(`(?i)\b[0-9a-f]{32}\b`)
)

// parsedID is a trace id, and how many digits it was given with.
type parsedID struct {
	pcommon.TraceID
	digits int
}

// parseID takes an id as people copy it from a log, a header or a chat.
func parseID(text string) (parsedID, error) {
	if found := datadogPattern.FindStringSubmatch(text); found != nil {
		if lower, err := strconv.ParseUint(found[1], 10, 64); err == nil {
			return fromDigits(fmt.Sprintf("%016x", lower))
		}
	}
	bare := strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.In(r, unicode.Cf, unicode.Quotation_Mark) || strings.ContainsRune("`<>()[]{}", r) {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
	for _, form := range idPatterns() {
		if groups := form.FindStringSubmatch(bare); groups != nil {
			return fromDigits(strings.Join(groups[1:], ""))
		}
	}
	if found := logLinePattern.FindAllStringSubmatch(text, 2); len(found) == 1 {
		return fromDigits(found[0][1] + found[0][2])
	}
	// Grafana's links have the id somewhere in escaped JSON.
	if link, err := url.QueryUnescape(strings.TrimSpace(text)); err == nil && strings.HasPrefix(bare, "http") {
		if found := slices.Compact(wholeIDPattern.FindAllString(link, -1)); len(found) == 1 {
			return fromDigits(found[0])
		}
	}
	// Protobuf's JSON has bytes in base64.
	encoded := strings.NewReplacer("-", "+", "_", "/", " ", "+").Replace(strings.Trim(strings.TrimSpace(text), `"'`))
	if raw, err := base64.StdEncoding.DecodeString(encoded); err == nil && 2*len(raw) == idDigits {
		return fromDigits(hex.EncodeToString(raw))
	}
	return parsedID{}, errors.New("a trace id is 1 to 32 hex digits, alone or in a header, a link or a line of a log")
}

func fromDigits(digits string) (id parsedID, err error) {
	id.digits = len(digits)
	_, err = hex.Decode(id.TraceID[:], []byte(strings.Repeat("0", idDigits-len(digits))+digits))
	if id.IsEmpty() {
		err = errors.New("an id of zeros is no trace")
	}
	return id, err
}

// note says how a short id was read. It is empty for one of full length.
func (id parsedID) note() string {
	switch id.digits {
	case idDigits:
		return ""
	case idDigits / 2:
		return fmt.Sprintf("These 16 digits were taken as a 64-bit trace id, and padded with zeros to %s. A span's id finds nothing, nor does the first half of a longer one.", id.TraceID)
	}
	return fmt.Sprintf("The id has only %d of 32 digits, so it was read as hex and padded with zeros to %s.", id.digits, id.TraceID)
}
