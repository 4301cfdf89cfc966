package preset

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/confmap"
)

const (
	gatewayName   = "gateway"
	extensionsKey = "service::extensions"
	recallKey     = "processors::tailbatch::recall"
	changesKey    = "extensions::tailbatch_status::allow_changes"
)

// overlays are the presets that only add to the gateway.
var overlays = []string{"span-metrics", "tenants", "tls", "token"}

// gateway joins that preset, its switches and its overlays.
//
// The Collector lets a later config replace a list. So that these parts go together in any
// combination, each is given the extensions of those before it as well as its own.
type gateway struct {
	// extensions is nil until the preset itself has been read.
	extensions []any
	// ownExporters are those of the signals that do not go with the traces.
	ownExporters []string
}

// begin lays over the preset each file in switches/ that is named after a variable which is set.
func (g *gateway) begin(conf *confmap.Conf) error {
	g.extensions = extensionsOf(conf) // a reload starts here again
	if isOff("STORAGE_DIR") {
		conf.Delete(recallKey)
	}
	// By itself the page takes changes only on loopback. Whoever names a place for recall and sets a password means it to anywhere.
	if os.Getenv("RECALL_DIR") != "" && os.Getenv("STATUS_PASSWORD") != "" {
		if err := conf.Merge(confmap.NewFromStringMap(map[string]any{changesKey: true})); err != nil {
			return err
		}
	}
	for _, variable := range namesIn("switches") {
		if os.Getenv(variable) == "" || variable == "STORAGE_DIR" && isOff("STORAGE_DIR") {
			continue
		}
		if err := g.addSwitch(conf, variable); err != nil {
			return err
		}
	}
	if err := g.addSignals(conf); err != nil {
		return err
	}
	if os.Getenv("TRACES_URL") != "" && strings.TrimSpace(os.Getenv("BACKEND_PROTOCOL")) == "grpc" {
		return errors.New("TRACES_URL names a path, and gRPC has none: set BACKEND_URL instead")
	}
	if os.Getenv("NATS_URLS") != "" {
		return nil
	}
	// A node that samples alone by mistake would split traces, and nothing else would say so.
	for _, variable := range []string{"FLEET", "MIN_PEERS"} {
		if value := os.Getenv(variable); value != "" && value != "0" {
			return fmt.Errorf("%s is set, so set NATS_URLS too; without it this node would sample alone", variable)
		}
	}
	return nil
}

func (g *gateway) addSwitch(conf *confmap.Conf, variable string) error {
	part, err := read("switches", variable)
	if err == nil {
		err = g.add(variable, part)
	}
	if err != nil {
		return err
	}
	return conf.Merge(part)
}

// isOff also takes "false", which is what some readers of YAML make of a bare off.
func isOff(variable string) bool {
	value := strings.ToLower(strings.TrimSpace(os.Getenv(variable)))
	return value == "off" || value == "false"
}

func (g *gateway) add(name string, part *confmap.Conf) error {
	if g.extensions == nil {
		return fmt.Errorf("%s:%s is an overlay: put --config %[1]s:%[3]s before it", scheme, name, gatewayName)
	}
	for _, id := range extensionsOf(part) {
		if !slices.Contains(g.extensions, id) {
			g.extensions = append(g.extensions, id)
		}
	}
	if !part.IsSet(extensionsKey) {
		return nil
	}
	return part.Merge(confmap.NewFromStringMap(map[string]any{extensionsKey: slices.Clone(g.extensions)}))
}

func extensionsOf(conf *confmap.Conf) []any {
	ids, _ := conf.Get(extensionsKey).([]any)
	return ids
}
