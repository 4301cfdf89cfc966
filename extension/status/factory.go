//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package status serves a page that shows what the collector's samplers are doing, and why.
package status

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configgrpc"
	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/collector/extension"

	"github.com/tailbatch/tailbatch/extension/status/internal/metadata"
)

// NewFactory returns the factory of the tailbatch_status extension.
func NewFactory() extension.Factory {
	return extension.NewFactory(metadata.Type, createDefaultConfig, create, metadata.ExtensionStability)
}

func createDefaultConfig() component.Config {
	server := confighttp.NewDefaultServerConfig()
	server.NetAddr.Endpoint = "127.0.0.1:8890"
	queries := configgrpc.NewDefaultServerConfig()
	queries.NetAddr.Endpoint = "127.0.0.1:17271"
	return &Config{ServerConfig: server, Query: configoptional.Default(queries), History: 10 * time.Minute}
}

func create(_ context.Context, set extension.Settings, cfg component.Config) (extension.Extension, error) {
	return newPage(cfg.(*Config), set.TelemetrySettings), nil
}
