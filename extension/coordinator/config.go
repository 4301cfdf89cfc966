package coordinator

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/collector/config/configopaque"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/collector/config/configtls"

	"github.com/tailbatch/tailbatch/internal/job"
)

// Config says where the exchange is. With neither Server nor URLs, it is inside this process.
type Config struct {
	// Node names this collector in messages. Empty means the host name.
	Node string `mapstructure:"node"`
	// Fleet tells this fleet from others on the same NATS. Jobs use Job's id instead.
	Fleet string `mapstructure:"fleet"`
	// Server embeds NATS in this collector.
	Server configoptional.Optional[serverConfig] `mapstructure:"server"`
	// URLs lists the servers of a NATS that runs elsewhere.
	URLs []string `mapstructure:"urls"`
	// Domain is the JetStream domain of the log, for URLs that lead to a leaf node. Empty means that server's own.
	Domain string `mapstructure:"domain"`
	// TLS secures the connection to URLs. Unset, only tls:// URLs use TLS.
	TLS configoptional.Optional[configtls.ClientConfig] `mapstructure:"tls"`
	// Auth is what this collector presents to URLs, or what Server demands.
	Auth authConfig `mapstructure:"auth"`
	// Log, but for its Replicas and MaxMessageSize, applies only if this collector is the one to create the JetStream stream.
	Log logConfig `mapstructure:"log"`
	// Job makes this collector a member of a job. Unset, its work is live.
	Job configoptional.Optional[job.Config] `mapstructure:"job"`

	_ struct{} // prevents unkeyed literals
}

type serverConfig struct {
	// Endpoint is the host and port to listen on.
	Endpoint string `mapstructure:"endpoint"`
	// TLS, if set, is required of clients.
	TLS configoptional.Optional[configtls.ServerConfig] `mapstructure:"tls"`
	// AllowUnauthenticated lets anyone who can reach a non-loopback Endpoint read and write the log.
	AllowUnauthenticated bool `mapstructure:"allow_unauthenticated"`
}

// authConfig holds at most one kind of credentials. Empty means none.
type authConfig struct {
	Username string              `mapstructure:"username"`
	Password configopaque.String `mapstructure:"password"`
	Token    configopaque.String `mapstructure:"token"`
	// Credentials is the content of a NATS .creds file.
	Credentials configopaque.String `mapstructure:"credentials"`
}

type logConfig struct {
	// Replicas is 0 for three where NATS has the servers and the room, else one.
	Replicas   int           `mapstructure:"replicas"`
	MaxAge     time.Duration `mapstructure:"max_age"`
	MaxSizeMiB int64         `mapstructure:"max_size_mib"`
	// MaxMessageSize is in bytes. Zero means the server's max_payload.
	MaxMessageSize int `mapstructure:"max_message_size"`
}

// subjectToken is what may go into a NATS subject and stream name as it is.
var subjectToken = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// Validate checks the settings that depend on each other.
func (c *Config) Validate() error {
	server, jobConfig := c.Server.Get(), c.Job.Get()
	switch {
	case len(c.Node) > 255:
		return errors.New("node must be at most 255 bytes")
	case !subjectToken.MatchString(c.Fleet):
		return fmt.Errorf("fleet %q must be 1 to 64 letters, digits, - or _", c.Fleet)
	case jobConfig != nil && !subjectToken.MatchString(jobConfig.ID):
		return fmt.Errorf("job::id %q must be 1 to 64 letters, digits, - or _", jobConfig.ID)
	case server != nil && len(c.URLs) > 0:
		return errors.New("set server or urls, not both")
	case c.Domain != "" && (len(c.URLs) == 0 || !subjectToken.MatchString(c.Domain)):
		return fmt.Errorf("domain %q goes with urls, and must be 1 to 64 letters, digits, - or _", c.Domain)
	case c.TLS.HasValue() && len(c.URLs) == 0:
		return errors.New("tls is for urls; the embedded server's goes in server::tls")
	case c.Auth != authConfig{} && !c.networked():
		return errors.New("auth needs urls or server; with neither, this collector would sample alone")
	case jobConfig != nil && jobConfig.Streams == 0 && c.networked():
		return errors.New("job::streams must be set when there is a server or urls")
	}
	for i, url := range c.URLs {
		if url == "" || strings.ContainsAny(url, "@,") {
			return fmt.Errorf("urls::%d must be one URL, without credentials: those go in auth", i)
		}
	}
	if server == nil {
		return nil
	}
	return c.validateServer(server)
}

func (c *Config) networked() bool { return c.Server.HasValue() || len(c.URLs) > 0 }

func (c *Config) validateServer(server *serverConfig) error {
	host, _, err := server.address()
	if err != nil {
		return err
	}
	ip, _ := netip.ParseAddr(host)
	loopback := host == "localhost" || ip.IsLoopback()
	clientCerts := server.TLS.HasValue() && server.TLS.Get().ClientCAFile != ""
	switch {
	case c.Auth.Credentials != "":
		return errors.New("auth::credentials is for urls; server takes a token, or a username and password")
	case c.Log.Replicas > 1:
		return errors.New("log::replicas must be 1 with server, which is no cluster")
	case !loopback && c.Auth == authConfig{} && !clientCerts && !server.AllowUnauthenticated:
		return fmt.Errorf("server::endpoint %q is not loopback: set auth, or server::allow_unauthenticated if anyone who can reach it may read and write the log", server.Endpoint)
	}
	return nil
}

func (s *serverConfig) address() (string, int, error) {
	host, portText, err := net.SplitHostPort(s.Endpoint)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || port == 0 {
		return "", 0, fmt.Errorf("server::endpoint %q must be host:port", s.Endpoint)
	}
	return host, int(port), nil
}

func (a *authConfig) Validate() error {
	switch {
	case (a.Username == "") != (a.Password == ""):
		return errors.New("username and password go together")
	case a.Username != "" && a.Token != "", a.Credentials != "" && (a.Username != "" || a.Token != ""):
		return errors.New("set only one of username, token and credentials")
	}
	return nil
}

func (l *logConfig) Validate() error {
	switch {
	case l.Replicas < 0 || l.Replicas > 5:
		return errors.New("replicas must be 1 to 5, or 0 for the default")
	case l.MaxAge < time.Second:
		return errors.New("max_age must be at least 1s")
	case l.MaxSizeMiB < 2 || l.MaxSizeMiB > 1<<20:
		return errors.New("max_size_mib must be 2 to 1048576")
	case l.MaxMessageSize != 0 && l.MaxMessageSize < 512:
		return errors.New("max_message_size is in bytes, and must be at least 512")
	}
	return nil
}
