//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package contest answers the scorer of Alibaba's 2020 tail sampling contest.
package contest

import (
	"context"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/extension"

	"github.com/tailbatch/tailbatch/extension/contest/internal/metadata"
)

// Config says where the scorer finds this collector.
type Config struct {
	confighttp.ServerConfig `mapstructure:",squash"`

	_ struct{} // prevents unkeyed literals
}

// NewFactory returns the factory of the contest extension.
func NewFactory() extension.Factory {
	return extension.NewFactory(metadata.Type, createDefaultConfig, create, metadata.ExtensionStability)
}

func createDefaultConfig() component.Config {
	server := confighttp.NewDefaultServerConfig()
	server.NetAddr.Endpoint = "127.0.0.1:8000"
	server.MaxRequestBodySize = 64 << 10
	return &Config{ServerConfig: server}
}

func create(_ context.Context, set extension.Settings, cfg component.Config) (extension.Extension, error) {
	return &contest{config: cfg.(*Config), telemetry: set.TelemetrySettings}, nil
}
