package pipelinecheck

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/confmap"
)

func isOfSignal(pipeline, signal string) bool { return ofType(signal)(pipeline) }

// giveWay removes a pipeline by which preset:gateway passes a signal on, if a later config has plans of its own: a pipeline
// for that signal from the same receiver, or another receiver, exporter or host for traces.
// A later config has no way to remove one.
func (l *layout) giveWay(conf *confmap.Conf) {
	const raw = "otlp_raw"
	for _, signal := range []string{"metrics", "logs"} {
		name := signal + "/gateway"
		passing, found := l.Service.Pipelines[name]
		if !found || slices.ContainsFunc(passing.Processors, func(id string) bool { return id != "tailbatch" }) || len(passing.Exporters) != 1 || !isRaw(passing.Exporters[0]) || !slices.Equal(passing.Receivers, []string{raw}) {
			continue
		}
		var hasOwn, sharesReceiver, sharesExporter bool
		for other, p := range l.Service.Pipelines {
			receives, isTraces := slices.Contains(p.Receivers, raw), isOfSignal(other, "traces")
			hasOwn = hasOwn || other != name && isOfSignal(other, signal) && receives
			sharesReceiver, sharesExporter = sharesReceiver || isTraces && receives, sharesExporter || isTraces && slices.Contains(p.Exporters, raw)
		}
		isAstray := !sharesReceiver || passing.Exporters[0] == raw && (!sharesExporter || l.Exporters[raw].sendsTracesElsewhere(signal))
		if hasOwn || isAstray && len(passing.Processors) == 0 {
			conf.Delete("service::pipelines::" + name)
			delete(l.Service.Pipelines, name)
		}
	}
}

// sendsTracesElsewhere reports whether its headers are meant for another host than the signal would go to.
func (e exporter) sendsTracesElsewhere(signal string) bool {
	hostOf := func(key string) string {
		text, _ := e.Others[key].(string)
		if u, err := url.Parse(text); err == nil {
			return u.Host
		}
		return ""
	}
	return hostOf("traces_endpoint") != "" && hostOf(signal+"_endpoint") == "" && hostOf("traces_endpoint") != hostOf("endpoint")
}

// checkLogsHaveVerdicts refuses a sampler that could never hear one, and so would drop every record that waits for it.
func (l *layout) checkLogsHaveVerdicts() error {
	hasTraces, ofLogs := map[string]bool{}, []string{}
	for name, p := range l.Service.Pipelines {
		for _, id := range p.Processors {
			hasTraces[id] = hasTraces[id] || isOfSignal(name, "traces")
			if isSampler(id) && isOfSignal(name, "logs") {
				ofLogs = append(ofLogs, id)
			}
		}
	}
	ofLogs = slices.DeleteFunc(ofLogs, func(id string) bool { return hasTraces[id] || l.Processors[id].Others["coordinator"] != nil })
	if len(ofLogs) > 0 {
		return fmt.Errorf("processor %s samples logs, but has no traces for them to follow: put the same id in the traces pipeline", strings.Join(ofLogs, ", "))
	}
	return nil
}
