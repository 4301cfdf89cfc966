package bench

import (
	"os"
	"regexp"
	"strings"
	"time"
)

// gcTraceEnv makes a Go program log each garbage collection, and keeps the user's other debug settings.
func gcTraceEnv() string {
	return "GODEBUG=" + strings.TrimPrefix(os.Getenv("GODEBUG")+",gctrace=1", ",")
}

// gcPhases finds a collection's CPU times: two pauses, and assist, background and idle marking between them.
var gcPhases = regexp.MustCompile(`ms clock, ([\d.]+)\+([\d.]+)/([\d.]+)/([\d.]+)\+([\d.]+) ms cpu`)

// gcCPU adds up the CPU time of the collections in a process's log. The runtime charges a pause to every
// CPU, and goes on counting while a worker is descheduled, but leaves sweeping out.
func gcCPU(log string) time.Duration {
	var total time.Duration
	for _, match := range gcPhases.FindAllStringSubmatch(log, -1) {
		for _, ms := range match[1:] {
			if phase, err := time.ParseDuration(ms + "ms"); err == nil {
				total += phase
			}
		}
	}
	return total
}
