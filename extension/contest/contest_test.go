package contest

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/extension/extensioncapabilities"
	"go.opentelemetry.io/collector/extension/extensiontest"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/jobtest"
)

const earlySpelling = "/setParamter" // as an early statement of the contest spelled it

func newMember(t *testing.T) jobtest.Member {
	member := jobtest.NewExchange(1).Join(t, "filter")
	member.Port.Expect()
	return member
}

func call(member jobtest.Member, method, target, body string) int {
	answer := httptest.NewRecorder()
	routes(member.Job).ServeHTTP(answer, httptest.NewRequest(method, target, strings.NewReader(body)))
	return answer.Code
}

func requirePort(t *testing.T, member jobtest.Member, want string) {
	ctx, cancel := context.WithTimeout(t.Context(), jobtest.Patience)
	defer cancel()
	port, err := member.Port.Fill(ctx, job.PortPlaceholder)
	require.NoError(t, err)
	require.Equal(t, want, port)
}

func TestReadyOnceJoined(t *testing.T) {
	member := newMember(t)
	require.Equal(t, http.StatusServiceUnavailable, call(member, "GET", "/ready", ""))
	member.Start()
	jobtest.Await(t, member.Joined(), "the hello")
	require.Equal(t, http.StatusOK, call(member, "GET", "/ready", ""))
	require.Equal(t, http.StatusOK, call(member, "HEAD", "/ready", ""))
}

func TestEveryFormOfSetParameter(t *testing.T) {
	for _, c := range [][3]string{
		{"GET", "/setParameter?port=8080", ""},
		{"GET", "/setParameter", `{"port":"8080"}`},
		{"POST", "/setParameter", `{"port":"8080"}`},
		{"POST", "/setParameter", `{"port":8080}`},
		{"POST", "/setParameter", "port=8080"},
		{"POST", "/setParameter?port=8080", ""},
		{"POST", earlySpelling, `{"dataport":"8080"}`},
		{"POST", earlySpelling, "dataport=8080"},
		{"GET", earlySpelling + "?dataport=8080", ""},
	} {
		member := newMember(t)
		require.Equal(t, http.StatusOK, call(member, c[0], c[1], c[2]), "%q", c)
		requirePort(t, member, "8080")
	}
}

func TestBadCallsLeaveThePortAlone(t *testing.T) {
	member := newMember(t)
	for _, port := range []string{"", "0", "-1", "65536", "80a", "80/x", "80.5"} {
		require.Equal(t, http.StatusBadRequest, call(member, "GET", "/setParameter?port="+port, ""), port)
		require.Equal(t, http.StatusBadRequest, call(member, "POST", "/setParameter", `{"port":"`+port+`"}`), port)
	}
	require.Equal(t, http.StatusMethodNotAllowed, call(member, "PUT", "/setParameter?port=1", ""))
	require.Equal(t, http.StatusNotFound, call(member, "GET", "/start", ""))
	for range 2 {
		require.Equal(t, http.StatusOK, call(member, "GET", "/setParameter?port=9", ""))
	}
	require.Equal(t, http.StatusConflict, call(member, "GET", "/setParameter?port=10", ""))
	requirePort(t, member, "9")
}

// serve takes the extension as far as the collector does before any pipeline starts.
func serve(t *testing.T, host component.Host, yaml string) error {
	e, err := NewFactory().Create(t.Context(), extensiontest.NewNopSettings(typ), jobtest.Config(t, NewFactory(), yaml))
	require.NoError(t, err)
	require.NoError(t, e.Start(t.Context(), host))
	t.Cleanup(func() { require.NoError(t, e.Shutdown(context.Background())) })
	return e.(extensioncapabilities.ConfigSnapshotWatcher).NotifyConfigSnapshot(t.Context(), extensioncapabilities.NewConfigSnapshot(nil, nil))
}

func listen(t *testing.T) (l net.Listener, setting string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l, fmt.Sprintf("endpoint: %q", l.Addr())
}

func serveOnFreePort(t *testing.T, host component.Host) net.Addr {
	for {
		l, endpoint := listen(t)
		require.NoError(t, l.Close())
		err := serve(t, host, endpoint)
		if err == nil {
			return l.Addr()
		}
		require.ErrorContains(t, err, "address already in use") // another process was quicker
	}
}

func TestStartErrors(t *testing.T) {
	taken, endpoint := listen(t)
	defer taken.Close()
	require.ErrorIs(t, serve(t, componenttest.NewNopHost(), endpoint), job.ErrNoJob)
	require.ErrorContains(t, serve(t, newMember(t), endpoint), "address already in use")
}

func TestServesOnItsEndpointAndLimitsBodies(t *testing.T) {
	member := jobtest.NewExchange(1).Join(t, "filter")
	address := serveOnFreePort(t, member)

	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for body, want := range map[string]int{"port=7": http.StatusOK, "port=8&" + strings.Repeat("x", 64<<10): http.StatusBadRequest} {
		answer, err := client.Post("http://"+address.String()+"/setParameter", "application/x-www-form-urlencoded", strings.NewReader(body))
		require.NoError(t, err)
		require.NoError(t, answer.Body.Close())
		require.Equal(t, want, answer.StatusCode)
	}
	requirePort(t, member, "7")
}
