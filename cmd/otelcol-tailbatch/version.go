// Command otelcol-tailbatch is the OpenTelemetry Collector with Tailbatch. ocb writes all but this file.
package main

import "runtime/debug"

// version is what Go has stamped into the program: a tag, or else the commit. make generate puts it in place of ocb's constant.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(devel)"
}
