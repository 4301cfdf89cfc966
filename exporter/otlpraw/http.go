package otlpraw

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configcompression"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/secret"
)

// longestAnswer is what gRPC takes by default.
const longestAnswer = 4 << 20

// rejectedKey is all that differs between the signals' responses in JSON.
var rejectedKey = regexp.MustCompile(`"rejected(DataPoints|LogRecords|_data_points|_log_records)"`)

type httpClient struct {
	config    httpConfig
	signal    signal
	telemetry component.TelemetrySettings
	userAgent string

	url    string
	client *http.Client
	// gzips says that the client compresses by itself, in place of confighttp.
	gzips bool
}

func (c *httpClient) start(ctx context.Context, host component.Host) (err error) {
	if c.url, err = c.config.url(c.signal); err != nil {
		return err
	}
	settings := c.config.Client
	c.gzips = settings.Compression == configcompression.TypeGzip && settings.CompressionParams.Level == 0
	if c.gzips {
		settings.Compression = ""
	}
	if job.Find(host) != nil {
		// A job's requests are large. Under confighttp's instruments they would be copied, and written 32 KiB at a time.
		c.telemetry.TracerProvider = nil
	}
	if c.client, err = settings.ToClient(ctx, host.GetExtensions(), c.telemetry); err != nil {
		return err
	}
	// Following one would turn the POST into a GET that succeeds, or take the headers' secrets to another host.
	c.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return nil
}

func (c *httpClient) shutdown(context.Context) error {
	if c.client != nil {
		c.client.CloseIdleConnections()
	}
	return nil
}

func (c *httpClient) export(ctx context.Context, otlp []byte) (ptraceotlp.ExportResponse, *export.Refusal) {
	response, err := c.post(ctx, otlp)
	if err != nil {
		return ptraceotlp.ExportResponse{}, export.Unanswered(secret.Error(err))
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, longestAnswer)) // the status stands, even if the body breaks off
	return answer{response.StatusCode, response.Header, body}.read(secret.URL(c.url))
}

func (c *httpClient) post(ctx context.Context, body []byte) (*http.Response, error) {
	header := http.Header{"Content-Type": {"application/x-protobuf"}, "User-Agent": {c.userAgent}}
	if c.gzips {
		packed := bytes.NewBuffer(make([]byte, 0, len(body)/4))
		if err := (quickGzip{}).Do(packed, body); err != nil {
			return nil, err
		}
		body = packed.Bytes()
		header.Set("Content-Encoding", "gzip")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	if d := export.DeliveryOf(ctx); d != nil && d.SentOnce {
		request.ContentLength = -1 // only a chunked body goes to the socket in one write, with no copy
	}
	return c.client.Do(request)
}

// answer is a response that has been read.
type answer struct {
	code   int
	header http.Header
	body   []byte
}

// read takes any 2xx for a success, unless it is a web page: backends also answer with nothing, "OK" or "{}".
func (a answer) read(url string) (ptraceotlp.ExportResponse, *export.Refusal) {
	response := ptraceotlp.NewExportResponse()
	if a.code/100 != 2 {
		return response, export.FromHTTP(a.code, a.retryAfter(), errors.New(strings.TrimSpace(fmt.Sprintf("%s answered %d %s%s", url, a.code, http.StatusText(a.code), a.detail()))))
	}
	if a.isWebPage() {
		return response, &export.Refusal{Status: export.WebPage, Detail: fmt.Errorf("%s answered %d with HTML", url, a.code)}
	}
	unmarshal := response.UnmarshalProto
	if a.has("json") {
		unmarshal, a.body = response.UnmarshalJSON, rejectedKey.ReplaceAll(a.body, []byte(`"rejectedSpans"`))
	}
	if unmarshal(a.body) != nil {
		return ptraceotlp.NewExportResponse(), nil
	}
	return response, nil
}

func (a answer) has(contentType string) bool {
	return strings.Contains(strings.ToLower(a.header.Get("Content-Type")), contentType)
}

// isWebPage wants a tag, since some frameworks call a plain "OK" HTML.
func (a answer) isWebPage() bool {
	if a.has("html") {
		return bytes.Contains(a.body, []byte("<"))
	}
	return strings.HasPrefix(http.DetectContentType(bytes.TrimPrefix(a.body, []byte("\ufeff"))), "text/html")
}

// detail is the backend's own words.
func (a answer) detail() string {
	var status spb.Status
	switch location := a.header.Get("Location"); {
	case location != "":
		location, _, _ = strings.Cut(location, "?")
		return ", pointing to " + shorten(location)
	case len(a.body) == 0 || a.isWebPage():
		return ""
	case a.has("protobuf") && proto.Unmarshal(a.body, &status) == nil:
		return ": " + shorten(status.GetMessage())
	}
	return ": " + shorten(string(a.body))
}

// retryAfter measures a date against the backend's own clock, if it gives that.
func (a answer) retryAfter() time.Duration {
	text := a.header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 64); err == nil {
		return time.Duration(min(seconds, math.MaxInt32)) * time.Second
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(a.header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}
