package otlpraw

import (
	"cmp"
	"fmt"
	"math"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/engine"
)

// usualShare is the part of max_memory_mib that a request of ordinary spans may be. It is in memory more than once:
// as it was read, in the window, and in tables, and it must also fit once it is decoded.
const usualShare = 6

// sizeLimit is the most bytes that a request may have, both as it is sent and unpacked.
type sizeLimit struct {
	bytes int
	// exceeded is the refusal, which names the setting to change.
	exceeded error
}

// newEndpoint takes the protocol's own limit, and the key that sets it. It logs the size that senders can count on.
func (s *servers) newEndpoint(signal *signal, report obsReport, protocol, key string, bytes int) *endpoint {
	over := func(bytes int, which string) sizeLimit {
		return sizeLimit{bytes, &engine.RefusalError{Reason: engine.TooLarge, Cause: fmt.Sprintf("the request, unpacked, is over %g MiB, which is %s", inMiB(bytes), which)}}
	}
	limit, requestMemory := over(bytes, "the receiver's "+key), engine.UnlimitedMemory(s.counter)
	if signal.passesBy {
		signal.passing = cmp.Or(signal.passing, engine.PassingMemory(s.counter))
		requestMemory = signal.passing
	}
	if signal.sampler != nil {
		requestMemory = signal.sampler.Memory
		memory, limitedBy := requestMemory.Limit(), key
		if memory/2 < bytes {
			limit = over(memory/2, fmt.Sprintf("half of %smax_memory_mib (%d)", map[string]string{"logs": "the logs' share of "}[signal.name], memory>>20))
		}
		if memory/usualShare < bytes {
			bytes = memory / usualShare
			limitedBy = "max_memory_mib"
		}
		signal.logger.Info("Taking requests of "+signal.name+" up to this size, unpacked", zap.String("protocol", protocol), zap.Float64("mib", inMiB(bytes)), zap.String("limited_by", limitedBy))
	}
	return &endpoint{signal: signal, report: report, limit: limit, cutOff: s.cutOff, requestMemory: requestMemory, counter: s.counter}
}

// inMiB rounds down to a tenth, or for a small size to a thousandth.
func inMiB(bytes int) float64 {
	steps := 10.0
	if bytes < 1<<20 {
		steps = 1000
	}
	return math.Floor(float64(bytes)*steps/(1<<20)) / steps
}
