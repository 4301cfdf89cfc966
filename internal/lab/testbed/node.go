package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// NodeSpec describes a live collector. Its config reads its ports from the variables of the live presets.
type NodeSpec struct {
	// Command is the program, after any that runs it, such as an emulator.
	Command []string
	// Base is the first --config. Overlay has the next ones, with spaces between them.
	Base, Overlay string
	// Config is YAML to lay over those, in which a key may be a path: a::b::c.
	Config []string
	Env    []string
}

// With returns the spec with more Config.
func (s NodeSpec) With(config ...string) NodeSpec {
	s.Config = slices.Concat(s.Config, config)
	return s
}

// WithEnv returns the spec with more Env.
func (s NodeSpec) WithEnv(env ...string) NodeSpec {
	s.Env = slices.Concat(s.Env, env)
	return s
}

// StorageConfig gives a node of preset:live-fleet a file_storage of its own.
var StorageConfig = []string{
	`extensions::file_storage: {directory: "${env:NODE_DIR}", create_directory: true}`,
	"service::extensions: [coordinator, file_storage]",
	"processors::tailbatch::storage: file_storage",
}

// RecallConfig gives a node of preset:live-fleet recall, and a status server that takes changes.
var RecallConfig = []string{
	`extensions::tailbatch_status: {endpoint: "${env:STATUS_ENDPOINT}", allow_changes: true}`,
	"service::extensions: [coordinator, tailbatch_status]",
	`processors::tailbatch::recall::directory: "${env:NODE_DIR}/recall"`,
}

// Node is a live collector, which keeps its ports and its folder when it is started again.
type Node struct {
	*Process
	Name string
	// URL takes OTLP/HTTP, and GRPC is the address for OTLP/gRPC. StatusURL is served only if the config has a status page.
	URL, GRPC, StatusURL string
	// Health and SpanMetrics are addresses that preset:gateway and preset:span-metrics listen on.
	Health, SpanMetrics string
	// Dir is its NODE_DIR, and its XDG_STATE_HOME.
	Dir string

	fleet        *Fleet
	spec         ProcessSpec
	port         int
	metricsURL   string
	reloadedFile string
}

// Add starts a node, which is named by its place: a, b, c and so on.
func (f *Fleet) Add(ctx context.Context, s NodeSpec) (*Node, error) {
	ports, err := FreePorts(6)
	if err != nil {
		return nil, err
	}
	name := string(rune('a' + len(f.Nodes)))
	n := &Node{
		Name: name, URL: "http://" + Loopback(ports[0]), GRPC: Loopback(ports[1]), StatusURL: "http://" + Loopback(ports[3]),
		Health: Loopback(ports[4]), SpanMetrics: Loopback(ports[5]), Dir: filepath.Join(f.Dir, name),
		fleet: f, port: ports[0], metricsURL: "http://" + Loopback(ports[2]) + "/metrics", reloadedFile: filepath.Join(f.Dir, name+".yaml"),
	}
	args := slices.Concat(s.Command[1:], []string{"--config", s.Base})
	for overlay := range strings.FieldsSeq(s.Overlay) {
		args = append(args, "--config", overlay)
	}
	for _, entry := range s.Config {
		args = append(args, "--config", "yaml:"+entry)
	}
	n.spec = ProcessSpec{Name: "node " + name, Path: s.Command[0], Args: append(args, "--config", "file:"+n.reloadedFile), Env: append([]string{
		"NODE_NAME=" + name, "NODE_DIR=" + n.Dir, "XDG_STATE_HOME=" + n.Dir,
		"OTLP_HTTP_ENDPOINT=" + Loopback(ports[0]), "OTLP_GRPC_ENDPOINT=" + n.GRPC,
		"METRICS_HOST=127.0.0.1", fmt.Sprint("METRICS_PORT=", ports[2]), "STATUS_ENDPOINT=" + Loopback(ports[3]),
		"HEALTH_ENDPOINT=" + n.Health, "SPAN_METRICS_ENDPOINT=" + n.SpanMetrics,
	}, s.Env...)}
	f.Nodes = append(f.Nodes, n)
	if err := n.Configure("{}"); err != nil {
		return nil, err
	}
	return n, n.Start(ctx)
}

// Upgrade makes Start run another program.
func (n *Node) Upgrade(program string) { n.spec.Path = program }

// Start starts a node that has stopped, and waits until it listens.
func (n *Node) Start(ctx context.Context) (err error) {
	n.Process, err = n.fleet.Start(n.spec)
	if err != nil {
		return err
	}
	return n.AwaitPort(ctx, n.port)
}

// Configure lays config over the node's own, from its next start or reload on.
func (n *Node) Configure(config string) error {
	return os.WriteFile(n.reloadedFile, []byte(config), 0o600)
}

// Reload calls Configure, sends SIGHUP, and waits until the node runs with it.
func (n *Node) Reload(ctx context.Context, config string) error {
	const ready = "Everything is ready"
	if err := n.AwaitLog(ctx, ready, 1); err != nil {
		return err
	}
	starts := strings.Count(n.Stderr(), ready)
	if err := errors.Join(n.Configure(config), n.Signal(syscall.SIGHUP)); err != nil {
		return err
	}
	return n.AwaitLog(ctx, ready, starts+1)
}

// Call sends JSON to the node's status server, and returns what it answers. Any status but 200 is an error.
func (n *Node) Call(ctx context.Context, method, path, body string) ([]byte, error) {
	return Call(ctx, method, n.StatusURL+path, body)
}

// RecallAnswer is the fleet's answer to a recall.
type RecallAnswer struct {
	Traces []struct {
		Spans   int
		Earlier int `json:"already_recalled"`
	}
	Answered       []string
	NoAnswer       []string `json:"no_answer"`
	WithoutRecall  []string `json:"without_recall"`
	CannotTakePart []string `json:"cannot_take_part"`
}

// Spans counts the spans that the recall has sent on their way.
func (r *RecallAnswer) Spans() (spans int) {
	for _, t := range r.Traces {
		spans += t.Spans
	}
	return spans
}

// Recall asks the fleet, through this node, to export traces that it has dropped.
func (n *Node) Recall(ctx context.Context, ids ...pcommon.TraceID) (*RecallAnswer, error) {
	var texts []string
	for _, id := range ids {
		texts = append(texts, id.String())
	}
	request, _ := json.Marshal(map[string][]string{"trace_ids": texts}) // Strings always marshal.
	body, err := n.Call(ctx, http.MethodPost, "/recall", string(request))
	answer := new(RecallAnswer)
	if err == nil {
		err = json.Unmarshal(body, answer)
	}
	return answer, err
}

// URLs lists the nodes' OTLP/HTTP endpoints.
func URLs(nodes []*Node) []string {
	urls := make([]string, len(nodes))
	for i, n := range nodes {
		urls[i] = n.URL
	}
	return urls
}
