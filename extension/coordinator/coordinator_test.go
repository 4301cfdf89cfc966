package coordinator

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/extension/extensiontest"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/wire"
)

func newCoordinator(t *testing.T, yaml string) *coordinator {
	config := jobtest.Config(t, NewFactory(), yaml)
	require.NoError(t, confmap.Validate(config))
	e, err := NewFactory().Create(t.Context(), extensiontest.NewNopSettings(typ), config)
	require.NoError(t, err)
	return e.(*coordinator)
}

func startWith(t *testing.T, host component.Host, yaml string) (*coordinator, error) {
	c := newCoordinator(t, yaml)
	t.Cleanup(func() { require.NoError(t, c.Shutdown(context.Background())) })
	return c, c.Start(t.Context(), host)
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

// embed starts a server on a free port, and returns the setting that leads to it.
func embed(t *testing.T, server, rest string) (*coordinator, string) {
	for {
		l := listen(t)
		require.NoError(t, l.Close())
		c, err := startWith(t, componenttest.NewNopHost(), fmt.Sprintf("server: {endpoint: %q, %s}, %s", l.Addr(), server, rest))
		if err == nil {
			return c, fmt.Sprintf(`urls: ["nats://%s"], `, l.Addr())
		}
		require.ErrorContains(t, err, "address already in use") // another process was quicker
	}
}

func client(t *testing.T, yaml string) *coordinator {
	c, err := startWith(t, componenttest.NewNopHost(), yaml)
	require.NoError(t, err)
	return c
}

// say connects, publishes text, and returns what the connection hears.
func say(t *testing.T, c *coordinator, text string) (exchange.Log, <-chan string) {
	log, err := c.Connect()
	require.NoError(t, err)
	t.Cleanup(log.Close)
	heard := make(chan string, 100)
	log.Follow(func(e exchange.Entry) { heard <- string(e.Data) })
	log.Publish([]byte(text))
	return log, heard
}

func requireFirstEntry(t *testing.T, c *coordinator, text, want string) {
	_, heard := say(t, c, text)
	require.Equal(t, want, jobtest.Await(t, heard, "an entry"))
}

func requireRefused(t *testing.T, c *coordinator, pattern string) {
	log, heard := say(t, c, "refused")
	want := regexp.MustCompile("(?i)" + pattern)
	require.Eventually(t, func() bool { return want.MatchString(fmt.Sprint(log.Err())) }, jobtest.Patience, time.Millisecond, pattern)
	require.Empty(t, heard)
	require.Positive(t, log.Backlog())
}

func TestWithoutNATSTheLogIsInTheProcess(t *testing.T) {
	c := client(t, "")
	name, err := os.Hostname()
	require.NoError(t, err)
	require.Equal(t, name, c.Node())
	require.Nil(t, c.Job())
	requireFirstEntry(t, c, "mine", "mine")
}

func TestFleetsShareAServerButNoLog(t *testing.T) {
	host, urls := embed(t, "", "")
	requireFirstEntry(t, host, "host", "host")
	requireFirstEntry(t, client(t, urls), "same", "host")
	requireFirstEntry(t, client(t, urls+"fleet: other"), "other", "other")
}

func TestDomainAndMaxMessageSizeReachTheLog(t *testing.T) {
	_, urls := embed(t, "", "")
	requireRefused(t, client(t, urls+"fleet: lost, domain: elsewhere"), "check domain")
	log, heard := say(t, client(t, urls+"log: {max_message_size: 600}"), "small")
	require.Equal(t, "small", jobtest.Await(t, heard, "an entry"))
	require.Equal(t, 600, log.MaxMessage())
}

func TestAuth(t *testing.T) {
	for right, wrong := range map[string]string{
		"auth: {token: right}":                 "auth: {token: wrong}",
		"auth: {username: u, password: right}": "auth: {username: u, password: wrong}",
	} {
		host, urls := embed(t, "", right)
		requireRefused(t, client(t, urls), "authorization violation")
		requireRefused(t, client(t, urls+wrong), "authorization violation")
		requireFirstEntry(t, host, "host", "host")
		requireFirstEntry(t, client(t, urls+right), "right", "host")
	}
}

// certificate makes a self-signed one for 127.0.0.1. It returns its file, and the settings that present it.
func certificate(t *testing.T) (file, settings string) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	cert, err := x509.CreateCertificate(nil, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return fmt.Sprintf("%q", path)
	}
	file = write("CERTIFICATE", cert)
	return file, "cert_file: " + file + ", key_file: " + write("PRIVATE KEY", key)
}

func TestTLS(t *testing.T) {
	serverCA, serverCert := certificate(t)
	clientCA, clientCert := certificate(t)
	t.Run("the client checks the server", func(t *testing.T) {
		host, urls := embed(t, "tls: {"+serverCert+"}", "")
		requireRefused(t, client(t, urls+"tls: {ca_file: "+clientCA+"}"), "certificate")
		requireFirstEntry(t, host, "host", "host")
		requireFirstEntry(t, client(t, urls+"tls: {ca_file: "+serverCA+"}"), "right", "host")
	})
	t.Run("the server checks the client", func(t *testing.T) {
		host, urls := embed(t, "tls: {"+serverCert+", client_ca_file: "+clientCA+"}", "")
		requireRefused(t, client(t, urls+"tls: {ca_file: "+serverCA+"}"), "tls")
		requireFirstEntry(t, host, "host", "host")
		requireFirstEntry(t, client(t, urls+"tls: {ca_file: "+serverCA+", "+clientCert+"}"), "right", "host")
	})
	t.Run("a client with tls never falls back to plain text", func(t *testing.T) {
		_, urls := embed(t, "", "")
		requireRefused(t, client(t, urls+"tls: {ca_file: "+serverCA+"}"), "secure connection not available")
	})
}

func TestStartErrors(t *testing.T) {
	taken := listen(t)
	defer taken.Close()
	for yaml, want := range map[string]string{
		fmt.Sprintf("server: {endpoint: %q}", taken.Addr()):                                         "address already in use",
		fmt.Sprintf("server: {endpoint: %q, tls: {cert_file: none, key_file: none}}", taken.Addr()): "server::tls: ",
		fmt.Sprintf("urls: [%q], tls: {ca_file: none}", taken.Addr()):                               "tls: ",
		"job: {}": "only one job",
	} {
		_, err := startWith(t, jobtest.NewExchange(1).Join(t, "other"), yaml)
		require.ErrorContains(t, err, want)
	}
}

// startJob returns a coordinator whose job waits for one stream to be read.
func startJob(t *testing.T) *coordinator {
	c := newCoordinator(t, "job: {peer_timeout: 1h, progress_interval: 0s}")
	require.NoError(t, c.Start(t.Context(), componenttest.NewNopHost()))
	c.Job().Components.AddReceiver()
	require.NoError(t, c.Ready())
	require.NoError(t, c.Job().Claim(t.Context(), []wire.Stream{{ID: 1}}))
	return c
}

func TestStoppingEarlyFailsTheJob(t *testing.T) {
	c := startJob(t)
	require.NoError(t, c.NotReady())
	require.ErrorContains(t, c.Shutdown(t.Context()), "interrupted before the end")
}

func TestJobsEndStopsTheCollectorWithItsOutcome(t *testing.T) {
	for _, cause := range []error{nil, errors.New("disk gone")} {
		terminate := make(chan os.Signal, 1)
		signal.Notify(terminate, syscall.SIGTERM)
		c := startJob(t)
		if cause == nil {
			c.Job().Finish()
		} else {
			c.Job().Fail(cause)
		}
		jobtest.Await(t, c.Job().Context().Done(), "the job's end")
		jobtest.Await(t, terminate, "the signal")
		signal.Stop(terminate)
		require.NoError(t, c.NotReady())
		require.ErrorIs(t, c.Shutdown(t.Context()), cause)
	}
}
