package otlpraw

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/collector/config/configcompression"
	"go.opentelemetry.io/collector/config/configgrpc"
	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/collector/config/configretry"
	"go.opentelemetry.io/collector/confmap"
)

const (
	protocolHTTP = "http"
	protocolGRPC = "grpc"
	// defaultTimeout is otlp_http's.
	defaultTimeout = 30 * time.Second
)

// Config has the settings of one protocol, which the key `protocol` chooses. They all stand
// at one level, so a later config can set `headers`, `tls` or `auth` without knowing which it is.
type Config struct {
	// Exactly one of these is set.
	http *httpConfig
	grpc *grpcConfig
}

// httpConfig is for OTLP/HTTP, in protobuf.
type httpConfig struct {
	Protocol string                  `mapstructure:"protocol"`
	Client   confighttp.ClientConfig `mapstructure:",squash"`
	// These are whole URLs. Empty means the client's endpoint with /v1/traces, /v1/metrics or /v1/logs.
	TracesEndpoint  string `mapstructure:"traces_endpoint"`
	MetricsEndpoint string `mapstructure:"metrics_endpoint"`
	LogsEndpoint    string `mapstructure:"logs_endpoint"`
	// Retry is for the requests that no sampler will send again. By default it never gives up.
	Retry configretry.BackOffConfig `mapstructure:"retry_on_failure"`
}

// grpcConfig is for OTLP/gRPC.
type grpcConfig struct {
	Protocol string                  `mapstructure:"protocol"`
	Client   configgrpc.ClientConfig `mapstructure:",squash"`
	// Timeout is for one attempt. Zero means none.
	Timeout time.Duration `mapstructure:"timeout"`
	// Retry is for the requests that no sampler will send again. By default it never gives up.
	Retry configretry.BackOffConfig `mapstructure:"retry_on_failure"`
}

func defaultRetry() configretry.BackOffConfig {
	retry := configretry.NewDefaultBackOffConfig()
	retry.InitialInterval = 200 * time.Millisecond
	retry.MaxInterval = 3 * time.Second
	retry.MaxElapsedTime = 0
	return retry
}

func defaultHTTP() *httpConfig {
	client := confighttp.NewDefaultClientConfig()
	client.Timeout = defaultTimeout
	client.Compression = configcompression.TypeGzip
	// Go keeps two by default, and every further request in flight would open a connection of its own.
	client.Keepalive.Get().MaxIdleConnsPerHost = client.Keepalive.Get().MaxIdleConns
	return &httpConfig{Protocol: protocolHTTP, Client: client, Retry: defaultRetry()}
}

func defaultGRPC() *grpcConfig {
	client := configgrpc.NewDefaultClientConfig()
	client.Compression = configcompression.TypeGzip
	client.Keepalive = configoptional.None[configgrpc.KeepaliveClientConfig]() // a default server hangs up on a client that pings this often
	return &grpcConfig{Protocol: protocolGRPC, Client: client, Timeout: defaultTimeout, Retry: defaultRetry()}
}

// Unmarshal implements confmap.Unmarshaler.
func (c *Config) Unmarshal(conf *confmap.Conf) error {
	if conf.IsSet("sending_queue") {
		return errors.New("sending_queue: this exporter has none, since kept spans wait in the sampler; remove the key")
	}
	switch protocol := conf.Get("protocol"); protocol {
	case nil, protocolHTTP, "http/protobuf":
		*c = Config{http: defaultHTTP()}
		return conf.Unmarshal(c.http)
	case protocolGRPC:
		*c = Config{grpc: defaultGRPC()}
		if err := conf.Unmarshal(c.grpc); err != nil {
			return err
		}
		return c.grpc.readURL(conf.IsSet("tls::insecure"))
	default:
		return fmt.Errorf("protocol: %q is neither %s nor %s", fmt.Sprint(protocol), protocolHTTP, protocolGRPC)
	}
}

// Marshal implements confmap.Marshaler.
func (c Config) Marshal(conf *confmap.Conf) error {
	if c.grpc != nil {
		return conf.Marshal(c.grpc)
	}
	return conf.Marshal(c.http)
}

// Validate checks the protocol's settings.
func (c *Config) Validate() error {
	if c.grpc != nil {
		return confmap.Validate(c.grpc)
	}
	return confmap.Validate(c.http)
}

// Validate checks the URL. No error quotes it, since it may hold a secret.
func (c *httpConfig) Validate() error {
	var errs []error
	for s, whole := range c.wholeURLs() {
		if whole != "" || s == traces && (c.Client.Endpoint != "" || c.MetricsEndpoint+c.LogsEndpoint == "") {
			_, err := c.url(s)
			errs = append(errs, err)
		}
	}
	return cmp.Or(errs...)
}

func (c *httpConfig) wholeURLs() map[signal]string {
	return map[signal]string{traces: c.TracesEndpoint, metrics: c.MetricsEndpoint, logs: c.LogsEndpoint}
}

func (c *httpConfig) url(s signal) (string, error) {
	key, text, whole := "endpoint", c.Client.Endpoint, c.wholeURLs()[s]
	if whole != "" {
		key, text = s.name+"_endpoint", whole
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", fmt.Errorf("%s: must be a URL that begins with http:// or https://", key)
	}
	if whole == "" {
		u.Path = strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(u.Path, "/"), "/v1/traces"), "/v1/"+s.name) + "/v1/" + s.name
	}
	return u.String(), nil
}

// readURL takes a URL as the SDKs do: http:// means no TLS, and the port may be left to the scheme.
func (c *grpcConfig) readURL(insecureIsSet bool) error {
	if !strings.HasPrefix(c.Client.Endpoint, "http://") && !strings.HasPrefix(c.Client.Endpoint, "https://") {
		return nil
	}
	u, err := url.Parse(c.Client.Endpoint)
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != "" {
		return errors.New("endpoint: a URL for gRPC has a host and a port, and no path, user or query")
	}
	if u.Port() == "" {
		u.Host += map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	}
	c.Client.Endpoint = u.Scheme + "://" + u.Host
	if !insecureIsSet {
		c.Client.TLS.Insecure = u.Scheme == "http"
	}
	return nil
}
