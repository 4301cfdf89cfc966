package preset

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"strconv"
	"strings"

	"go.opentelemetry.io/collector/confmap"
)

const (
	rawExporter  = "otlp_raw"
	exportersKey = "exporters::"
)

// addSignals gives the gateway a pipeline for metrics, and one for logs, unless that signal is off or has nowhere to go.
func (g *gateway) addSignals(conf *confmap.Conf) error {
	samplesLogs, err := strconv.ParseBool(cmp.Or(strings.TrimSpace(os.Getenv("SAMPLE_LOGS")), "false"))
	if err != nil {
		return errors.New("SAMPLE_LOGS: it must be true or false")
	}
	g.ownExporters = nil
	for _, signal := range []string{"metrics", "logs"} {
		prefix, isSampled := strings.ToUpper(signal), samplesLogs && signal == "logs"
		if isOff(prefix+"_URL") || os.Getenv(prefix+"_URL") == "" && os.Getenv("BACKEND_URL") == "" && os.Getenv("TRACES_URL") != "" {
			if isSampled {
				return errors.New("SAMPLE_LOGS is true, so set LOGS_URL to where they go")
			}
			continue
		}
		exporter, parts := rawExporter, map[string]any{}
		if settings := ownExporter(signal); settings != nil {
			exporter += "/" + signal
			parts[exportersKey+exporter], g.ownExporters = settings, append(g.ownExporters, exporter)
		}
		pipeline := map[string]any{"receivers": []any{"otlp_raw"}, "exporters": []any{exporter}}
		if isSampled {
			pipeline["processors"] = []any{"tailbatch"}
		}
		parts["service::pipelines::"+signal+"/gateway"] = pipeline
		if err := conf.Merge(confmap.NewFromStringMap(parts)); err != nil {
			return err
		}
	}
	return nil
}

// ownExporter is nil for a signal that goes with the traces. BACKEND_HEADERS is for BACKEND_URL alone.
func ownExporter(signal string) map[string]any {
	own := strings.ToUpper(signal)
	where, headers := own, own
	if os.Getenv(own+"_URL") == "" {
		where = "BACKEND"
	}
	if where != own && os.Getenv(own+"_HEADERS") == "" {
		headers = where
	}
	if headers != own && os.Getenv("TRACES_URL") == "" {
		return nil
	}
	settings := map[string]any{
		"protocol": "${preset:word:" + where + "_PROTOCOL:-http}", "endpoint": "${preset:url:" + where + "_URL}", "headers": "${preset:headers:" + headers + "_HEADERS:-}",
	}
	// As in the SDKs, a signal's own URL is whole. One with no path gets the usual one.
	if u, err := url.Parse(strings.TrimSpace(os.Getenv(own + "_URL"))); err == nil && strings.Trim(u.Path, "/") != "" && strings.TrimSpace(os.Getenv(own+"_PROTOCOL")) != "grpc" {
		settings[signal+"_endpoint"] = settings["endpoint"]
	}
	return settings
}

// shareExporterSettings gives every signal's exporter what an overlay sets for that of traces, such as a tenant's header.
func (g *gateway) shareExporterSettings(overlay *confmap.Conf) (err error) {
	for _, exporter := range g.ownExporters {
		if settings := overlay.Get(exportersKey + rawExporter); settings != nil {
			err = errors.Join(err, overlay.Merge(confmap.NewFromStringMap(map[string]any{exportersKey + exporter: settings})))
		}
	}
	return err
}
