// Package testbed runs collectors, NATS servers and backends on loopback, and measures them.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Fleet owns processes and a temporary folder. It is not safe for concurrent use.
type Fleet struct {
	Dir       string
	Nodes     []*Node
	processes []*Process
}

// NewFleet returns an empty fleet, for the caller to close.
func NewFleet() (*Fleet, error) {
	dir, err := os.MkdirTemp("", "tailbatch-fleet-")
	return &Fleet{Dir: dir}, err
}

// Close kills whatever still runs.
func (f *Fleet) Close() {
	for _, p := range f.processes {
		p.Kill()
	}
	_ = os.RemoveAll(f.Dir) // what is left lies in the temporary folder
}

// start returns once the process listens on port.
func (f *Fleet) start(ctx context.Context, spec ProcessSpec, port int) (*Process, error) {
	p, err := Start(spec)
	if err != nil {
		return nil, err
	}
	f.processes = append(f.processes, p)
	return p, Until(ctx, spec.Name+" to listen", func() (bool, error) {
		select {
		case <-p.Done():
			return false, errors.Join(errors.New("it has exited"), p.Wait().Failure())
		default:
		}
		conn, err := net.Dial("tcp", Loopback(port))
		return err == nil && conn.Close() == nil, nil
	})
}

// Until waits for a condition, or an error.
func Until(ctx context.Context, what string, holds func() (bool, error)) error {
	for {
		ok, err := holds()
		if err == nil && !ok {
			err = Sleep(ctx, 50*time.Millisecond)
		}
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if ok {
			return nil
		}
	}
}

// Sleep lets time pass.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Loopback is a port's address.
func Loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// FreePorts returns n free ones.
func FreePorts(n int) (ports []int, err error) {
	ports = make([]int, n)
	for i := 0; i < n && err == nil; i++ {
		ports[i], err = FreePort()
	}
	return ports, err
}

// NodeSpec describes a collector. Its config reads its ports from the variables of the live presets.
type NodeSpec struct {
	// Command is the program, after whatever runs it.
	Command []string
	// Base is the first --config, and Overlay has the next ones, with spaces between them. Config is YAML to lay over them, in which a key may be a path: a::b::c.
	Base, Overlay string
	Config        []string
	Env           []string
}

// Node is a collector, which keeps its ports when it is started again.
type Node struct {
	*Process
	Name string
	// URL takes OTLP/HTTP, and GRPC is the address for OTLP/gRPC. StatusURL is served only with RecallConfig.
	URL, GRPC, StatusURL string
	// Health and SpanMetrics are addresses that preset:gateway and preset:span-metrics listen on.
	Health, SpanMetrics string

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
		Health: Loopback(ports[4]), SpanMetrics: Loopback(ports[5]),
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
		"NODE_NAME=" + name, "NODE_DIR=" + filepath.Join(f.Dir, name), "OTLP_HTTP_ENDPOINT=" + Loopback(ports[0]), "OTLP_GRPC_ENDPOINT=" + n.GRPC,
		"METRICS_HOST=127.0.0.1", fmt.Sprint("METRICS_PORT=", ports[2]), "STATUS_ENDPOINT=" + Loopback(ports[3]),
		"HEALTH_ENDPOINT=" + n.Health, "SPAN_METRICS_ENDPOINT=" + n.SpanMetrics,
	}, s.Env...)}
	f.Nodes = append(f.Nodes, n)
	if err := os.WriteFile(n.reloadedFile, []byte("{}"), 0o600); err != nil {
		return nil, err
	}
	return n, n.Start(ctx)
}

// StorageConfig is the config that gives a node of the fleet preset a file_storage of its own.
var StorageConfig = []string{
	`extensions::file_storage: {directory: "${env:NODE_DIR}", create_directory: true}`,
	"service::extensions: [coordinator, file_storage]",
	"processors::tailbatch::storage: file_storage",
}

// Upgrade makes Start run another program.
func (n *Node) Upgrade(program string) { n.spec.Path = program }

// Start starts a node that has stopped.
func (n *Node) Start(ctx context.Context) (err error) {
	n.Process, err = n.fleet.start(ctx, n.spec, n.port)
	return err
}

// Stop sends SIGTERM, and waits for a clean exit.
func (n *Node) Stop(ctx context.Context) error {
	if err := n.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-n.Done():
		return n.Wait().Failure()
	case <-ctx.Done():
		return fmt.Errorf("waiting for node %s to stop: %w", n.Name, context.Cause(ctx))
	}
}

// Reload lays config over the node's own, sends SIGHUP, and waits until the node runs with it.
func (n *Node) Reload(ctx context.Context, config string) error {
	starts := func() int { return strings.Count(n.Stderr(), "Everything is ready") }
	if err := Until(ctx, "node "+n.Name+" to be ready", func() (bool, error) { return starts() > 0, nil }); err != nil {
		return err
	}
	before := starts()
	if err := errors.Join(os.WriteFile(n.reloadedFile, []byte(config), 0o600), n.Signal(syscall.SIGHUP)); err != nil {
		return err
	}
	return Until(ctx, "node "+n.Name+" to reload", func() (bool, error) { return starts() > before, nil })
}

// URLs lists the nodes' OTLP/HTTP endpoints.
func URLs(nodes []*Node) []string {
	urls := make([]string, len(nodes))
	for i, n := range nodes {
		urls[i] = n.URL
	}
	return urls
}

// Embedded starts n collectors of the fleet preset, of which the first embeds NATS, and waits until they have met.
func (f *Fleet) Embedded(ctx context.Context, n int, s NodeSpec) error {
	port, err := FreePort()
	s.Base, s.Env = "preset:live-fleet", slices.Concat(s.Env, []string{"NATS_URLS=nats://" + Loopback(port)})
	for i := 0; i < n && err == nil; i++ {
		own := s
		if i == 0 {
			own.Config = slices.Concat(s.Config, []string{fmt.Sprintf("extensions::coordinator: {urls: [], server: {endpoint: %q}}", Loopback(port))})
		}
		_, err = f.Add(ctx, own)
	}
	if err != nil {
		return err
	}
	return AwaitPeers(ctx, f.Nodes)
}

// request returns what one of the node's servers answers. Any status but 200 is an error.
func (n *Node) request(ctx context.Context, method, url, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Close = true // the node may be about to restart
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("node %s answered %s: %s", n.Name, response.Status, answer)
	}
	return answer, err
}
