package status

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// changer notes what it is asked.
type changer struct {
	status.Fleet
	asked []string
}

func (*changer) Snapshot() status.Snapshot { return status.Snapshot{Live: new(status.Live)} }

func (c *changer) Recall(_ context.Context, _ uint64, traces []pcommon.TraceID) (status.FleetAnswers[*wire.Answer], error) {
	c.asked = append(c.asked, fmt.Sprint(traces))
	return status.FleetAnswers[*wire.Answer]{}, nil
}

func (c *changer) AddRule(_ uint64, name string, length time.Duration, policy []byte) error {
	c.asked = append(c.asked, fmt.Sprintf("%s %v %s", name, length, policy))
	return nil
}

func (c *changer) EndRule(name string) (bool, error) {
	c.asked = append(c.asked, "end "+name)
	return name == "acme", nil
}

type served struct {
	*page
	*changer
	logs *observer.ObservedLogs
}

func serve(allow bool) served {
	config := createDefaultConfig().(*Config)
	config.AllowChanges = allow
	core, logs := observer.New(zap.InfoLevel)
	s := served{newPage(config, component.TelemetrySettings{Logger: zap.New(core)}), new(changer), logs}
	s.Show("tailbatch", s.changer)
	return s
}

func (s served) do(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.routes().ServeHTTP(w, r)
	return w
}

func request(route, body string) *http.Request {
	method, path, _ := strings.Cut(route, " ")
	return httptest.NewRequest(method, "http://127.0.0.1:8890"+path, strings.NewReader(body))
}

const aRule = `{"name": "acme", "for": "1h", "policy": {"type": "always_sample", "name": "hunter2"}}`

var changing = map[string]string{"POST /recall": `{"trace_ids": ["a"]}`, "POST /rules": aRule, "DELETE /rules/acme": ""}

func TestChangesAreGuarded(t *testing.T) {
	for name, c := range map[string]struct {
		allow         bool
		header, value string
		refusal       string
	}{
		"not allowed":               {false, "", "", "allow_changes: true"},
		"curl":                      {true, "Content-Type", "application/x-www-form-urlencoded", ""},
		"our page":                  {true, "Sec-Fetch-Site", "same-origin", ""},
		"a forwarded port":          {true, "Host", "LOCALHOST:9000", ""},
		"IPv6":                      {true, "Host", "[::1]:8890", ""},
		"another site":              {true, "Sec-Fetch-Site", "cross-site", "another site"},
		"another port":              {true, "Sec-Fetch-Site", "same-site", "another site"},
		"an old browser":            {true, "Origin", "https://example.com", "another site"},
		"a name that leads to us":   {true, "Host", "example.com:8890", "localhost"},
		"a name that looks like us": {true, "Host", "127.0.0.1.example.com", "localhost"},
	} {
		for route, body := range changing {
			t.Run(name+"/"+route, func(t *testing.T) {
				s, r := serve(c.allow), request(route, body)
				r.Header.Set(c.header, c.value)
				if c.header == "Host" {
					r.Host = c.value
				}
				w := s.do(r)
				if c.refusal == "" {
					assert.Equal(t, []int{http.StatusOK, 1, 1}, []int{w.Code, len(s.asked), s.logs.Len()}, w.Body)
					return
				}
				assert.Equal(t, []int{http.StatusForbidden, 0}, []int{w.Code, len(s.asked)})
				assert.Contains(t, w.Body.String(), c.refusal)
			})
		}
	}
	assert.Equal(t, http.StatusOK, serve(false).do(request("GET /rules", "")).Code)
}

func TestChangesOffLoopbackNeedAuth(t *testing.T) {
	for endpoint, local := range map[string]bool{"127.0.0.1:1": true, "localhost:1": true, "[::1]:1": true, "0.0.0.0:1": false, ":1": false, "example.com:1": false} {
		config := serve(true).config
		config.NetAddr.Endpoint = endpoint
		if local {
			assert.NoError(t, config.Validate(), endpoint)
			continue
		}
		require.ErrorContains(t, config.Validate(), "allow_changes needs auth", endpoint)
		config.Auth = configoptional.Some(confighttp.AuthConfig{})
		assert.NoError(t, config.Validate(), endpoint)
	}
}

func TestChangesAreAllowedByDefaultOnLoopbackAlone(t *testing.T) {
	for text, want := range map[string]bool{
		`{}`:                             true,
		`{endpoint: "localhost:1"}`:      true,
		`{allow_changes: false}`:         false,
		`{endpoint: "0.0.0.0:1"}`:        false,
		`{endpoint: ":1"}`:               false,
		`{endpoint: s, transport: unix}`: false,
		`{endpoint: "0.0.0.0:1", auth: {authenticator: basicauth}}`:                      false,
		`{endpoint: "0.0.0.0:1", auth: {authenticator: basicauth}, allow_changes: true}`: true,
	} {
		retrieved, err := confmap.NewRetrievedFromYAML([]byte(text))
		require.NoError(t, err)
		conf, err := retrieved.AsConf()
		require.NoError(t, err)
		config := createDefaultConfig()
		require.NoError(t, conf.Unmarshal(&config), text)
		assert.NoError(t, config.(*Config).Validate(), text)
		assert.Equal(t, want, config.(*Config).AllowChanges, text)
	}
	assert.ErrorContains(t, confmap.NewFromStringMap(map[string]any{"allow_change": true}).Unmarshal(createDefaultConfig()), "allow_change")
}

type user string

func (u user) GetAttribute(name string) any { return map[string]any{"username": string(u)}[name] }
func (user) GetAttributeNames() []string    { return []string{"username"} }

func TestChangeIsLoggedWithItsUserAndWithoutItsValues(t *testing.T) {
	for route, body := range changing {
		s, r := serve(true), request(route, body)
		s.config.Auth, r.Host = configoptional.Some(confighttp.AuthConfig{}), "sampler.example.com"
		require.Equal(t, http.StatusOK, s.do(r.WithContext(client.NewContext(t.Context(), client.Info{Auth: user("oncall")}))).Code)
		fields := s.logs.All()[0].ContextMap()
		assert.Equal(t, "oncall", fields["user"])
		assert.NotContains(t, fmt.Sprint(fields), "hunter2")
	}
}

func TestBadRequestNamesItsField(t *testing.T) {
	for _, c := range [][3]string{
		{"/recall", ``, "one JSON object"},
		{"/recall", `{"trace_ids": ["a"]} {}`, "one JSON object"},
		{"/recall", "\xff\xfe{\x00}\x00", "UTF-8"},
		{"/recall", `{"trace_id": "a"}`, `"trace_id"`},
		{"/recall", `{"trace_ids": "a"}`, "trace_ids: a JSON string"},
		{"/recall", `{}`, "trace_ids: must list 1 to 1000"},
		{"/recall", `{"trace_ids": ["a", "xyz"]}`, "trace_ids[1]: "},
		{"/recall", `{"trace_ids": ["000"]}`, "trace_ids[0]: "},
		{"/recall", `{"trace_ids": [` + strings.Repeat(`"a",`, 1000) + `"a"]}`, "has 1001"},
		{"/recall", strings.Repeat(" ", maxBody+1), "over 128 KiB"},
		{"/rules", `{"for": "1h", "policy": {}}`, "name: "},
		{"/rules", `{"name": "a\nb", "for": "1h", "policy": {}}`, "name: "},
		{"/rules", `{"name": "..", "for": "1h", "policy": {}}`, "name: "},
		{"/rules", `{"name": "a", "for": 3600, "policy": {}}`, "for: "},
		{"/rules", `{"name": "a", "for": "1d", "policy": {}}`, "for: "},
		{"/rules", `{"name": "a", "for": "25h", "policy": {}}`, "for: "},
		{"/rules", `{"name": "a", "for": "1h"}`, "policy: must be set"},
		{"/rules", `{"name": "a", "for": "1h", "policy": "` + strings.Repeat("x", 20_000) + `"}`, "policy: is over 16 KiB"},
	} {
		s := serve(true)
		w := s.do(request("POST "+c[0], c[1]))
		assert.Equal(t, []int{http.StatusBadRequest, 0}, []int{w.Code, len(s.asked)}, c[2])
		assert.Contains(t, w.Body.String(), c[2])
	}
	assert.Equal(t, http.StatusNotFound, serve(true).do(request("DELETE /rules/other", "")).Code)
}

func TestIDsAreTakenAsPeopleSaveThem(t *testing.T) {
	s := serve(true)
	s.do(request("POST /recall", "\ufeff{\r\n\t\"trace_ids\": [\"BEEF\", \" beef \", \"00-0000000000000000000000000000cafe-0000000000000001-01\"]\r\n}\r\n"))
	assert.Equal(t, []string{"[0000000000000000000000000000beef 0000000000000000000000000000cafe]"}, s.asked)
}

func TestRecallAddsUpTheNodesOfEveryFleet(t *testing.T) {
	type answers = []status.NodeAnswer[*wire.Answer]
	w := httptest.NewRecorder()
	serveJSON(w, newRecallAnswer([]pcommon.TraceID{{15: 1}}, []status.FleetAnswers[*wire.Answer]{
		{Silent: []string{"c"}, Answers: answers{
			{Node: "b", Answer: &wire.Answer{Spans: []uint64{1}, Earlier: []uint64{0}, Off: true}},
			{Node: "a", Answer: &wire.Answer{Spans: []uint64{2}, Earlier: []uint64{8}}},
		}},
		{Silent: []string{"c"}, Answers: answers{{Node: "a", Answer: &wire.Answer{Spans: []uint64{4}, Earlier: []uint64{16}}}}},
	}))
	assert.JSONEq(t, `{"traces": [{"trace_id": "00000000000000000000000000000001", "spans": 7, "already_recalled": 24}],
		"answered": ["a", "b"], "no_answer": ["c"], "without_recall": ["b"], "cannot_take_part": []}`, w.Body.String())
}
