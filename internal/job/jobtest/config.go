package jobtest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
)

// Conf parses the inside of a YAML flow mapping.
func Conf(t testing.TB, yaml string) *confmap.Conf {
	t.Helper()
	retrieved, err := confmap.NewRetrievedFromYAML([]byte("{" + yaml + "}"))
	require.NoError(t, err)
	conf, err := retrieved.AsConf()
	require.NoError(t, err)
	return conf
}

// Config returns a factory's defaults under the settings in yaml, as Conf reads it. It does not validate them.
func Config(t testing.TB, factory component.Factory, yaml string) component.Config {
	t.Helper()
	config := factory.CreateDefaultConfig()
	require.NoError(t, Conf(t, yaml).Unmarshal(config))
	return config
}
