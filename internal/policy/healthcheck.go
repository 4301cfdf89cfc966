package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// grpcHealthService is the standard one. Its methods are Check, List and Watch.
const grpcHealthService = "grpc.health.v1.Health"

// Nodes match questions by their text, so a change to these lists needs a new text in askHealthCheck.
var (
	// pathKeys say what was asked for, the most exact first. A route comes last, since nginx's is only a prefix of the path.
	pathKeys      = []string{"url.path", "http.target", "http.path", "url.full", "http.url", "http.route"}
	userAgentKeys = []string{"user_agent.original", "http.user_agent", "user_agent"}
	// probers begin the user agents that send nothing but probes, to whatever path.
	probers = []string{"kube-probe/", "ELB-HealthChecker/", "Amazon-Route53-Health-Check-Service", "GoogleHC/", "Envoy/HC", "Consul Health Check"}

	// coinedProbeWords name a probe wherever they are mounted.
	coinedProbeWords = []string{"healthz", "livez", "readyz", "startupz", "_health", "_healthcheck"}
	// plainProbeWords could also name a real resource, as in /patient/health, so only mountWords and versions may come before them.
	plainProbeWords = []string{
		"health", "healthy", "healthcheck", "health-check", "health_check", "ready", "readiness", "liveness", "readiness_check", "liveness_check", "alive", "ping", "up",
	}
	mountWords = []string{"api", "-", "_", "_ah", "q", "internal", "manage", "management"}
	// probeKinds may follow a probe's word, as in /health/live.
	probeKinds = []string{"live", "liveness", "alive", "ready", "readiness", "startup", "started", "check", "ping", "status"}
)

func (q *questions) askHealthCheck(c HealthCheckConfig) (evidence.Condition, error) {
	var listed []string
	for _, path := range c.Paths {
		if path == "" {
			return 0, errors.New("paths: a path must not be empty")
		}
		listed = append(listed, withoutLastSlash(path))
	}
	listed = sortedSet(listed)
	isProbePath, agents := func(path string) bool { return slices.Contains(listed, path) }, []int(nil)
	if len(listed) == 0 {
		isProbePath = isUsualProbePath
		agents = q.indexes(userAgentKeys...)
	}
	paths, rpcNames := q.indexes(pathKeys...), q.indexes("rpc.method", "rpc.service")
	return q.askSpan(fmt.Sprintf("health check %q", listed), func(span *otlp.Span) bool {
		if !span.Root {
			return false
		}
		path := requestPath(span, paths)
		return isProbePath(path) || anyValue(span, agents, isProber) || namesGRPCHealth(path) || namesGRPCHealth(span.Name) ||
			anyValue(span, rpcNames, func(v *otlp.Value) bool { return namesGRPCHealth(v.Str) })
	})
}

// requestPath falls back on the span's name, as in "GET /health". It is empty for a span that has no path.
func requestPath(span *otlp.Span, keys []int) string {
	for _, key := range keys {
		if target := span.Attributes[key].Str; target != "" {
			return pathOf(target)
		}
	}
	if name := span.Name[strings.LastIndexByte(span.Name, ' ')+1:]; strings.HasPrefix(name, "/") {
		return pathOf(name)
	}
	return ""
}

// pathOf takes a URL, a request target or a route, and returns its path without a slash at the end.
func pathOf(target string) string {
	target, _, _ = strings.Cut(target, "?")
	target, _, _ = strings.Cut(target, "#")
	if scheme, rest, found := strings.Cut(target, "://"); found && !strings.Contains(scheme, "/") {
		target = "/"
		if slash := strings.IndexByte(rest, '/'); slash >= 0 {
			target = rest[slash:]
		}
	}
	return withoutLastSlash(target)
}

func withoutLastSlash(path string) string {
	if path == "/" {
		return path
	}
	return strings.TrimSuffix(path, "/")
}

func isUsualProbePath(path string) bool {
	before, last := cutLastSegment(path)
	if isProbeWord(before, last) {
		return true
	}
	// Spring names its groups of checks freely, as in /actuator/health/db.
	mount, word := cutLastSegment(before)
	return isProbeWord(mount, word) && (isOneOf(last, probeKinds) || isActuator(mount))
}

// isProbeWord takes a segment of a path, and the part before it.
func isProbeWord(mount, word string) bool {
	if !isOneOf(word, plainProbeWords) {
		return isOneOf(word, coinedProbeWords)
	}
	if isActuator(mount) {
		return true
	}
	for segment := range strings.SplitSeq(mount, "/") {
		if segment != "" && !isOneOf(segment, mountWords) && !isVersion(segment) {
			return false
		}
	}
	return true
}

// isActuator reports whether a path is where Spring Boot has its endpoints, under any context path.
func isActuator(path string) bool {
	_, last := cutLastSegment(path)
	return last == "actuator"
}

func isVersion(segment string) bool {
	return len(segment) > 1 && segment[0] == 'v' && strings.Trim(segment[1:], "0123456789.") == ""
}

func cutLastSegment(path string) (before, last string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}

func isOneOf(segment string, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return len(word) == len(segment) && strings.EqualFold(word, segment) })
}

func isProber(agent *otlp.Value) bool {
	return slices.ContainsFunc(probers, func(prefix string) bool { return strings.HasPrefix(agent.Str, prefix) })
}

// namesGRPCHealth takes a service, a method, a path or a span's name. gRPC's own tracing writes Recv.grpc.health.v1.Health.Check,
// and Zipkin has names in lower case.
func namesGRPCHealth(name string) bool {
	if len(name) < len(grpcHealthService) {
		return false
	}
	for _, prefix := range []string{"Recv.", "Sent.", "/"} {
		if hasPrefixFold(name, prefix) {
			name = name[len(prefix):]
		}
	}
	if !hasPrefixFold(name, grpcHealthService) {
		return false
	}
	method := name[len(grpcHealthService):]
	return method == "" || method[0] == '/' || method[0] == '.'
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}
