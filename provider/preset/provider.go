// Package preset provides ready-made configs: --config preset:NAME.
package preset

import (
	"context"
	"embed"
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/confmap"

	"github.com/tailbatch/tailbatch/internal/host"
)

const scheme = "preset"

//go:embed presets/*.yaml switches/*.yaml
var files embed.FS

// sources gives the tracefile receiver's sources, for the presets that take
// them from the environment. ${env:...} would read a glob or a "-" as YAML.
var sources = map[string]func() ([]string, error){
	"files":          filesFromEnv,
	"contest-filter": contestURL,
}

// NewFactory returns the factory of the preset provider.
func NewFactory() confmap.ProviderFactory {
	return confmap.NewProviderFactory(func(confmap.ProviderSettings) confmap.Provider {
		host.SetProviderOpen(true)
		return new(provider)
	})
}

type provider struct{ gateway gateway }

func (*provider) Scheme() string { return scheme }

// Shutdown is how the sampler tells a stop from a reload.
func (*provider) Shutdown(context.Context) error {
	host.SetProviderOpen(false)
	return nil
}

func (p *provider) Retrieve(_ context.Context, uri string, _ confmap.WatcherFunc) (*confmap.Retrieved, error) {
	name, ok := strings.CutPrefix(uri, scheme+":")
	if kind, reference, found := strings.Cut(name, ":"); ok && found && readers[kind] != nil {
		value, err := readValue(readers[kind], reference)
		if err != nil {
			return nil, err
		}
		return confmap.NewRetrieved(value)
	}
	if names := namesIn("presets"); !ok || !slices.Contains(names, name) {
		return nil, fmt.Errorf("unknown preset %q; there are %s", name, strings.Join(names, ", "))
	}
	conf, err := read("presets", name)
	switch {
	case err != nil:
	case name == gatewayName:
		err = p.gateway.begin(conf)
	case slices.Contains(overlays, name):
		err = errors.Join(p.gateway.add(name, conf), p.gateway.shareExporterSettings(conf))
	case sources[name] != nil:
		err = addSources(conf, sources[name])
	}
	if err == nil && name == "files" && os.Getenv("STATUS_ENDPOINT") != "" {
		err = addStatusPage(conf)
	}
	if err != nil {
		return nil, err
	}
	return confmap.NewRetrieved(conf.ToStringMap())
}

func read(dir, name string) (*confmap.Conf, error) {
	text, err := files.ReadFile(path.Join(dir, name+".yaml"))
	if err != nil {
		return nil, err
	}
	retrieved, err := confmap.NewRetrievedFromYAML(text)
	if err != nil {
		return nil, err
	}
	return retrieved.AsConf()
}

func addSources(conf *confmap.Conf, sources func() ([]string, error)) error {
	list, err := sources()
	if err != nil {
		return err
	}
	return conf.Merge(confmap.NewFromStringMap(map[string]any{"receivers::tracefile::sources": literals(list)}))
}

// addStatusPage gives a job the page that the gateway has, with the same variables.
func addStatusPage(conf *confmap.Conf) error {
	g := gateway{extensions: append(extensionsOf(conf), "tailbatch_status")}
	err := conf.Merge(confmap.NewFromStringMap(map[string]any{
		"extensions::tailbatch_status::endpoint": "${preset:word:STATUS_ENDPOINT}", extensionsKey: slices.Clone(g.extensions),
	}))
	if err != nil || os.Getenv("STATUS_PASSWORD") == "" {
		return err
	}
	return g.addSwitch(conf, "STATUS_PASSWORD")
}

func namesIn(dir string) []string {
	names, _ := fs.Glob(files, dir+"/*.yaml") // the pattern is valid
	for i, file := range names {
		names[i] = strings.TrimSuffix(path.Base(file), ".yaml")
	}
	return names
}

// filesFromEnv reads TRACE_FILES as CSV, so that a name with a comma can be quoted.
func filesFromEnv() ([]string, error) {
	reader := csv.NewReader(strings.NewReader(os.Getenv("TRACE_FILES")))
	reader.FieldsPerRecord, reader.TrimLeadingSpace, reader.LazyQuotes = -1, true, true
	rows, err := reader.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("TRACE_FILES: %w", err)
	}
	list := slices.DeleteFunc(slices.Concat(rows...), func(name string) bool { return name == "" })
	if len(list) == 0 {
		return nil, errors.New("set TRACE_FILES to paths, globs or URLs, separated by commas")
	}
	return list, nil
}

func contestURL() ([]string, error) {
	file := os.Getenv("TRACE_FILE")
	if file == "" {
		file = map[string]string{"8000": "trace1.data", "8001": "trace2.data"}[os.Getenv("SERVER_PORT")]
	}
	if file == "" {
		return nil, errors.New("set SERVER_PORT to 8000 or 8001; on any other port, set TRACE_FILE too")
	}
	return []string{"http://localhost:{port}/" + file}, nil
}
