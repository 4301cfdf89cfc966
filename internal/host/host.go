// Package host finds out what the Collector knows, but has no call to tell its components.
//
// Each answer rests on a private detail of the Collector, which tests on the built collector pin.
// Under a Collector that has changed it, each falls to the safe side.
package host

import (
	"reflect"
	"runtime"
	"strings"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
)

// Reloading reports whether the Shutdown that calls it will be followed by a Start under a new config.
//
// Signals cannot tell: a provider's watcher reloads with none, and of SIGHUP and SIGTERM together either may
// win. The Collector shuts components down on the goroutine that has made that choice, so its stack does tell.
func Reloading() bool {
	callers := make([]uintptr, 64)
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers)])
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if frame.Function == "go.opentelemetry.io/collector/service.(*Service).Shutdown" {
			// A new config that fails to start is shut down further in, and then the process ends.
			caller, _ := frames.Next()
			return caller.Function == "go.opentelemetry.io/collector/otelcol.(*Collector).reloadConfiguration"
		}
	}
	return false
}

// Pipelines names those that a component was started in.
func Pipelines(h component.Host) (names []string) {
	if v := field(reflect.ValueOf(h), "InstanceID"); v.IsValid() && v.CanInterface() {
		if id, ok := reflect.TypeAssert[*componentstatus.InstanceID](v); ok && id != nil {
			for pipeline := range id.AllPipelineIDs {
				names = append(names, pipeline.String())
			}
		}
	}
	return names
}

// Pipeline names the one that a processor was started in, or is empty.
func Pipeline(h component.Host) string { return strings.Join(Pipelines(h), ",") }

// Collector is the same for all the components of one config. It is 0 if that is not known.
func Collector(h component.Host) uintptr {
	if v := field(reflect.ValueOf(h), "Host"); v.Kind() == reflect.Pointer {
		return v.Pointer()
	}
	return 0
}

// IsFirstProcessor reports whether no other comes before p, which must be a pointer, in its pipeline.
func IsFirstProcessor(h component.Host, p component.Component) bool {
	_, before, _ := placeOf(h, p)
	return before == 0
}

// OnlyExporter reports whether the pipeline of p has one exporter, which implements the interface Exporter, and how many processors lie between the two.
func OnlyExporter[Exporter any](h component.Host, p component.Component) (only bool, between int) {
	nodes, _, after := placeOf(h, p)
	exporters := field(nodes, "exporters")
	if exporters.Kind() != reflect.Map || exporters.Len() != 1 {
		return false, after
	}
	first := exporters.MapRange()
	first.Next()
	exporter := componentOf(first.Value())
	return exporter.IsValid() && exporter.Type().Implements(reflect.TypeFor[Exporter]()), after
}

// placeOf finds a processor's pipeline, and counts the processors on either side of it. They are -1 if it is not found.
func placeOf(h component.Host, p component.Component) (nodes reflect.Value, before, after int) {
	pipelines := field(field(reflect.ValueOf(h), "Pipelines"), "pipelines")
	if pipelines.Kind() != reflect.Map {
		return reflect.Value{}, -1, -1
	}
	for _, nodes := range pipelines.Seq2() {
		all := field(nodes, "processors")
		for i := 0; all.Kind() == reflect.Slice && i < all.Len(); i++ {
			if other := componentOf(all.Index(i)); other.Kind() == reflect.Pointer && other.Pointer() == reflect.ValueOf(p).Pointer() {
				return nodes, i, all.Len() - 1 - i
			}
		}
	}
	return reflect.Value{}, -1, -1
}

func componentOf(node reflect.Value) reflect.Value { return unwrap(field(unwrap(node), "Component")) }

// unwrap returns what an interface holds, or the zero Value.
func unwrap(v reflect.Value) reflect.Value {
	if v.Kind() != reflect.Interface {
		return reflect.Value{}
	}
	return v.Elem()
}

// FileStorage returns the directory and the recreate setting of a file_storage extension. For any other, the directory is empty.
func FileStorage(extension component.Component) (directory string, recreate bool) {
	config := field(reflect.ValueOf(extension), "cfg")
	dir, again := field(config, "Directory"), field(config, "Recreate")
	if dir.Kind() != reflect.String || again.Kind() != reflect.Bool || !strings.HasSuffix(config.Elem().Type().PkgPath(), "/filestorage") {
		return "", false
	}
	return dir.String(), again.Bool()
}

// field is that of the struct that v points to, or the zero Value.
func field(v reflect.Value, name string) reflect.Value {
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return reflect.Value{}
	}
	return v.Elem().FieldByName(name)
}
