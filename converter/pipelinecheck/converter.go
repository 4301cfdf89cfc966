// Package pipelinecheck warns of the settings around a live tailbatch processor that let kept spans be lost or repeated.
//
// It is a converter because nothing else is shown the whole config of every collector: a processor sees only
// its own, and an extension runs only where service::extensions lists it. For the same reason, it is
// where the config's secrets are learned, to be kept out of errors, and the pipelines, for package host. It changes nothing, but
// that preset:gateway's pipelines for metrics and logs give way to a config's own.
package pipelinecheck

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/confmap"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/secret"
)

// NewFactory returns the factory of the converter.
func NewFactory() confmap.ConverterFactory {
	return confmap.NewConverterFactory(func(set confmap.ConverterSettings) confmap.Converter { return converter{set.Logger} })
}

type converter struct{ logger *zap.Logger }

// Convert leaves a config that it cannot read to the Collector, which says what is wrong with it.
func (c converter) Convert(_ context.Context, conf *confmap.Conf) error {
	secret.Learn(conf)
	defer host.SetConfig(conf)
	var l layout
	if conf.Unmarshal(&l, confmap.WithIgnoreUnused()) != nil {
		return nil //nolint:nilerr // see above
	}
	l.giveWay(conf)
	if err := errors.Join(l.checkLogsHaveVerdicts(), l.checkReplacedExporter(), l.checkReplacedConnector(), l.checkMetricsReceivers()); err != nil {
		return err
	}
	if l.isJob() {
		return l.checkReplacedReceiver()
	}
	for _, w := range l.check() {
		if w.fix == "" {
			c.logger.Info(w.problem)
		} else {
			c.logger.Warn(w.problem, zap.String("fix", w.fix))
		}
	}
	return nil
}

func ofType(types ...string) func(id string) bool {
	return func(id string) bool {
		name, _, _ := strings.Cut(id, "/")
		return slices.Contains(types, name)
	}
}
