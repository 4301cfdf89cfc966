package pipelinecheck

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

var (
	isSampler = ofType("tailbatch")
	isBatch   = ofType("batch")
	isRaw     = ofType("otlp_raw")
	// hasStockDefaults is an exporter whose queue and retries are on unless its config turns them off.
	hasStockDefaults = ofType("otlp", "otlp_grpc", "otlp_http", "otlphttp")
)

// layout is the part of a config that the delivery promise depends on.
type layout struct {
	Extensions map[string]map[string]any `mapstructure:"extensions"`
	Receivers  map[string]map[string]any `mapstructure:"receivers"`
	Connectors map[string]map[string]any `mapstructure:"connectors"`
	Processors map[string]struct {
		MetadataKeys []string       `mapstructure:"metadata_keys"`
		Others       map[string]any `mapstructure:",remain"`
	} `mapstructure:"processors"`
	Exporters map[string]exporter `mapstructure:"exporters"`
	Service   struct {
		Extensions []string `mapstructure:"extensions"`
		Pipelines  map[string]struct {
			Receivers  []string `mapstructure:"receivers"`
			Processors []string `mapstructure:"processors"`
			Exporters  []string `mapstructure:"exporters"`
		} `mapstructure:"pipelines"`
	} `mapstructure:"service"`
}

type exporter struct {
	// Others has the keys that are not named here.
	Others map[string]any `mapstructure:",remain"`
	Queue  queue          `mapstructure:"sending_queue"`
	Retry  struct {
		Enabled        *bool          `mapstructure:"enabled"`
		MaxElapsedTime *time.Duration `mapstructure:"max_elapsed_time"`
	} `mapstructure:"retry_on_failure"`
}

type queue struct {
	Enabled         *bool  `mapstructure:"enabled"`
	WaitForResult   bool   `mapstructure:"wait_for_result"`
	BlockOnOverflow bool   `mapstructure:"block_on_overflow"`
	Storage         string `mapstructure:"storage"`
}

// A warning with no fix is only a note: it is the price of a setting that keeps the promise through an outage.
type warning struct{ problem, fix string }

func (l *layout) isJob() bool {
	return slices.ContainsFunc(l.Service.Extensions, func(id string) bool {
		_, job := l.Extensions[id]["job"]
		return job && ofType("coordinator")(id)
	})
}

// checkReplacedExporter refuses a config that expects a preset to export with otlp_http. The Collector would ignore
// its settings, such as a header or a CA, or would run it with its own defaults, which drop spans.
func (l *layout) checkReplacedExporter() error {
	const stock, raw = "otlp_http", "otlp_raw"
	if _, found := l.Exporters[raw]; !found {
		return nil
	}
	settings, configured := l.Exporters[stock]
	switch used := l.isUsed(stock); {
	case configured && !used:
		return errors.New("exporters::otlp_http is set, but no pipeline has it, and the presets export with otlp_raw: " +
			"rename it to exporters::otlp_raw, which takes the same keys but for sending_queue and encoding, or remove it")
	case used && (!configured || !l.isUsed(raw) && settings.Queue == queue{}):
		return errors.New("a pipeline has the exporter otlp_http, which the presets do not configure, since they export with otlp_raw: " +
			"name otlp_raw in the pipeline, or give otlp_http its endpoint, sending_queue and retry_on_failure")
	}
	return nil
}

// checkReplacedConnector refuses a config that expects preset:span-metrics to count with contrib's connector. The Collector would ignore its settings.
func (l *layout) checkReplacedConnector() error {
	_, hasStock := l.Connectors["span_metrics"]
	if _, hasOwn := l.Receivers["tailbatch_metrics"]; hasOwn && hasStock && !l.isUsed("span_metrics") {
		return errors.New("connectors::span_metrics is set, but no pipeline has it, and the sampler counts by itself: move its settings to processors::tailbatch::span_metrics")
	}
	return nil
}

// checkMetricsReceivers refuses what would otherwise pass validate, and then fail at a start or a reload.
func (l *layout) checkMetricsReceivers() error {
	for _, p := range l.Service.Pipelines {
		for _, id := range slices.DeleteFunc(slices.Clone(p.Receivers), func(id string) bool { return !ofType("tailbatch_metrics")(id) }) {
			name, _ := l.Receivers[id]["processor"].(string)
			settings := l.Processors[cmp.Or(name, "tailbatch")].Others
			_, hasSpans := settings["span_metrics"]
			if _, hasGraph := settings["service_graph"]; !hasSpans && !hasGraph {
				return fmt.Errorf("receivers::%s has nothing to report: give processors::%s span_metrics or service_graph", id, cmp.Or(name, "tailbatch"))
			}
		}
	}
	return nil
}

// checkReplacedReceiver refuses a job's config that expects preset:contest-backend to receive with otlp. The Collector would ignore its settings.
func (l *layout) checkReplacedReceiver() error {
	_, hasStock := l.Receivers["otlp"]
	_, hasRaw := l.Receivers["otlp_raw"]
	for _, p := range l.Service.Pipelines {
		hasStock = hasStock && !slices.Contains(p.Receivers, "otlp")
	}
	if hasStock && hasRaw {
		return errors.New("receivers::otlp is set, but no pipeline has it, and preset:contest-backend receives with otlp_raw: rename it to receivers::otlp_raw, which takes the same keys")
	}
	return nil
}

func (l *layout) isUsed(exporter string) bool {
	for _, p := range l.Service.Pipelines {
		if slices.Contains(p.Exporters, exporter) {
			return true
		}
	}
	return false
}

func (l *layout) check() (warnings []warning) {
	pipelinesOf := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(l.Service.Pipelines)) {
		p := l.Service.Pipelines[name]
		at := slices.IndexFunc(p.Processors, isSampler)
		if at < 0 {
			continue
		}
		id := p.Processors[at]
		if !isOfSignal(name, "logs") {
			pipelinesOf[id] = append(pipelinesOf[id], name)
		}
		warn := func(problem, fix string) {
			warnings = append(warnings, warning{fmt.Sprintf("Pipeline %s: %s", name, problem), fix})
		}
		note := func(text string) { warn(text, "") }
		if i := slices.IndexFunc(p.Processors[:at], isBatch); i >= 0 {
			warn(fmt.Sprintf("%s comes before %s, so spans that a full window refuses are already acknowledged, and are lost", p.Processors[i], id),
				fmt.Sprintf("remove %s, or move it after %s", p.Processors[i], id))
		}
		after := slices.IndexFunc(p.Processors[at:], isBatch)
		if after >= 0 && len(l.Processors[id].MetadataKeys) > len(l.Processors[p.Processors[at+after]].MetadataKeys) {
			warn(fmt.Sprintf("%s mixes the tenants of %s, and drops their metadata", p.Processors[at+after], id), "remove it, or give it the same metadata_keys")
		}
		if after >= 0 {
			note("behind " + p.Processors[at+after] + ", " + id + " hears no answer, so a request that gets a 401 or a 500 is lost, and a stop or a reload waits until the backend is back; it is not needed")
		} else if len(p.Exporters) > 1 {
			note("when one exporter's backend answers with a status that is not retryable, such as 401, the other exporters get each further attempt too")
		}
		// A later config has no way to remove a preset's exporter, so its endpoint alone is worth no warning.
		if len(l.Exporters["otlp_raw"].Others) > 1 && !l.isUsed("otlp_raw") && slices.Contains(p.Exporters, "otlp_http") {
			warn("it exports with otlp_http, so the settings of otlp_raw, such as preset:gateway's BACKEND_HEADERS, have no effect", "name otlp_raw in the pipeline instead")
		}
		for _, exporter := range p.Exporters {
			l.Exporters[exporter].check(exporter, after >= 0, len(p.Exporters) > 1, warn)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(pipelinesOf)) {
		if names := pipelinesOf[id]; len(names) > 1 {
			warnings = append(warnings, warning{
				fmt.Sprintf("Processor %s is in several pipelines (%s): each has a window and a journal of its own, and their metrics collide", id, strings.Join(names, ", ")),
				"list all the receivers and exporters in one pipeline, or give each pipeline its own processor id, such as tailbatch/" + names[1][strings.LastIndex(names[1], "/")+1:],
			})
		}
	}
	return warnings
}

func isOn(id string, enabled *bool, configured bool) bool {
	if enabled != nil {
		return *enabled
	}
	return configured || hasStockDefaults(id)
}

func (e exporter) queues(id string) bool {
	return isOn(id, e.Queue.Enabled, e.Queue.WaitForResult || e.Queue.BlockOnOverflow || e.Queue.Storage != "")
}

// check is told whether a batch processor, or another exporter, keeps this one's errors from reaching the sampler by themselves.
func (e exporter) check(id string, batched, shared bool, warn func(problem, fix string)) {
	q, queues, retries := e.Queue, e.queues(id), isOn(id, e.Retry.Enabled, e.Retry.MaxElapsedTime != nil || isRaw(id))
	givesUp := !isRaw(id)
	if limit := e.Retry.MaxElapsedTime; limit != nil {
		givesUp = *limit > 0
	}
	const queueFix, retryFix = "set sending_queue: {wait_for_result: true, block_on_overflow: true}", "set retry_on_failure: {enabled: true, max_elapsed_time: 0}"
	switch {
	case !queues:
	case !q.BlockOnOverflow && q.Storage != "":
		warn(fmt.Sprintf("the sending_queue of exporter %s drops spans when it is full", id), "set block_on_overflow: true in it")
	case !q.BlockOnOverflow:
		warn(fmt.Sprintf("the sending_queue of exporter %s drops spans when it is full", id), queueFix)
	case !q.WaitForResult && q.Storage == "":
		warn(fmt.Sprintf("the sending_queue of exporter %s holds spans outside max_memory_mib, and loses them at a stop or a rejection", id), queueFix)
	}
	switch hidden := batched || queues && !q.WaitForResult; {
	case retries && givesUp:
		warn(fmt.Sprintf("the retry_on_failure of exporter %s gives up after max_elapsed_time, and then spans can be lost or repeated", id), retryFix)
	case retries && !hidden && !shared && !isRaw(id):
		warn(fmt.Sprintf("exporter %s retries by itself, so the status page cannot name its backend's answer, and a Retry-After is cut to max_interval; turn its sending_queue and retry_on_failure off, or use otlp_raw", id), "")
	case retries || !hasStockDefaults(id) && !isRaw(id):
	case hidden:
		warn(fmt.Sprintf("exporter %s does not retry, and a batch processor or its queue hides its errors, so an outage loses spans", id), retryFix)
	case shared:
		warn(fmt.Sprintf("exporter %s does not retry, so while it fails the other exporters get the same spans again", id), retryFix)
	}
}
