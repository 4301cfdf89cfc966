//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package coordinator connects a collector to the exchange, can embed the NATS
// server for it, and ends the process when a job ends.
package coordinator

import (
	"context"
	"fmt"
	"os"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/collector/config/configtls"
	"go.opentelemetry.io/collector/extension"

	"github.com/tailbatch/tailbatch/extension/coordinator/internal/metadata"
	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/secret"
)

// NewFactory returns the factory of the coordinator extension.
func NewFactory() extension.Factory {
	return extension.NewFactory(metadata.Type, createDefaultConfig, create, metadata.ExtensionStability)
}

func createDefaultConfig() component.Config {
	return &Config{
		Fleet:  "default",
		Server: configoptional.Default(serverConfig{Endpoint: "127.0.0.1:4222"}),
		TLS:    configoptional.Default(configtls.NewDefaultClientConfig()),
		Log:    logConfig{MaxAge: 5 * time.Minute, MaxSizeMiB: 64},
		Job:    configoptional.Default(job.DefaultConfig()),
	}
}

func create(_ context.Context, set extension.Settings, cfg component.Config) (extension.Extension, error) {
	c := &coordinator{config: *cfg.(*Config), id: set.ID, logger: secret.Logger(set.Logger)}
	secret.Note(string(c.config.Auth.Password), string(c.config.Auth.Token))
	if c.config.Node == "" {
		var err error
		if c.config.Node, err = os.Hostname(); err != nil {
			return nil, fmt.Errorf("node is not set, and the host name is unknown: %w", err)
		}
	}
	return c, nil
}
