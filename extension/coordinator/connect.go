package coordinator

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tailbatch/tailbatch/internal/exchange"
)

// prepare starts the embedded server, if any, and works out how to connect.
func (c *coordinator) prepare(ctx context.Context) error {
	auth := c.config.Auth
	c.options = []nats.Option{
		nats.Name("tailbatch " + c.config.Node),
		nats.UserInfo(auth.Username, string(auth.Password)),
		nats.Token(string(auth.Token)),
	}
	if auth.Credentials != "" {
		c.options = append(c.options, nats.UserCredentialBytes([]byte(auth.Credentials)))
	}
	if embedded := c.config.Server.Get(); embedded != nil {
		return c.startServer(ctx, embedded)
	}
	if config := c.config.TLS.Get(); config != nil {
		tlsConfig, err := config.LoadTLSConfig(ctx)
		if err != nil {
			return fmt.Errorf("tls: %w", err)
		}
		if tlsConfig != nil {
			c.options = append(c.options, nats.Secure(tlsConfig))
		}
	}
	return nil
}

func (c *coordinator) startServer(ctx context.Context, config *serverConfig) error {
	host, port, err := config.address()
	if err != nil {
		return err
	}
	auth := c.config.Auth
	options := &server.Options{Host: host, Port: port, Username: auth.Username, Password: string(auth.Password), Authorization: string(auth.Token)}
	if tlsConfig := config.TLS.Get(); tlsConfig != nil {
		if options.TLSConfig, err = tlsConfig.LoadTLSConfig(ctx); err != nil {
			return fmt.Errorf("server::tls: %w", err)
		}
	}
	if c.server, err = exchange.StartServer(options, c.logger); err != nil {
		return fmt.Errorf("server::endpoint %s: %w", config.Endpoint, err)
	}
	c.options = append(c.options, c.server.InProcess())
	return nil
}

// Node implements exchange.Connector.
func (c *coordinator) Node() string { return c.config.Node }

// Connect implements exchange.Connector.
func (c *coordinator) Connect() (exchange.Log, error) {
	if !c.config.networked() {
		return exchange.NewLocal(), nil
	}
	name, lease := exchange.FleetPrefix+c.config.Fleet, time.Duration(0)
	if jobConfig := c.config.Job.Get(); jobConfig != nil {
		name, lease = exchange.JobPrefix+jobConfig.ID, jobConfig.PeerTimeout
	}
	return exchange.NewNATS(exchange.NATSOptions{
		URLs:       c.config.URLs,
		Connect:    c.options,
		Domain:     c.config.Domain,
		Name:       name,
		Replicas:   c.config.Log.Replicas,
		MaxAge:     c.config.Log.MaxAge,
		Lease:      lease,
		MaxBytes:   c.config.Log.MaxSizeMiB << 20,
		MaxMessage: c.config.Log.MaxMessageSize,
		Logger:     c.logger,
	})
}
