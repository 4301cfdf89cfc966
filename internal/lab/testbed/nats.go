package testbed

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Token is what a Cluster's clients must authenticate with.
const Token = "lab-token"

// Cluster is NATS servers with JetStream.
type Cluster struct {
	Servers []*Process
	// Addresses are the servers' ports for clients. They tell clients of no others.
	Addresses []string

	fleet   *Fleet
	command []string
	// host is what the servers listen on for clients.
	host  string
	ports []int
}

// StartNATS starts n servers, as a cluster if that is more than one.
func (f *Fleet) StartNATS(ctx context.Context, program string, n int) (*Cluster, error) {
	return f.startNATS(ctx, []string{program}, "127.0.0.1", n)
}

// StartNATSOn starts them on an island. Their Addresses cannot be reached; use Over.
func (f *Fleet) StartNATSOn(ctx context.Context, island *Island, program string, n int) (*Cluster, error) {
	return f.startNATS(ctx, island.Command(program), "0.0.0.0", n)
}

// Over returns the servers' addresses at the end of a cable.
func (c *Cluster) Over(cable *Cable) (addresses []string) {
	for _, port := range c.ports[:len(c.Servers)] {
		addresses = append(addresses, fmt.Sprint(cable.Host, ":", port))
	}
	return addresses
}

func (f *Fleet) startNATS(ctx context.Context, command []string, host string, n int) (*Cluster, error) {
	ports, err := FreePorts(2 * n)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Servers: make([]*Process, n), fleet: f, command: command, host: host, ports: ports}
	for i := range n {
		c.Addresses = append(c.Addresses, Loopback(ports[i]))
		if err := c.Start(ctx, i); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func serverName(i int) string { return fmt.Sprint("nats-", i) }

// Start starts server i with an empty store.
func (c *Cluster) Start(ctx context.Context, i int) error {
	dir, err := os.MkdirTemp(c.fleet.Dir, serverName(i))
	if err != nil {
		return err
	}
	config := fmt.Sprintf("server_name: %s\nlisten: %q\njetstream {store_dir: %q}\nauthorization {token: %q}\n", serverName(i), fmt.Sprint(c.host, ":", c.ports[i]), dir, Token)
	if routePorts := c.ports[len(c.Servers):]; len(routePorts) > 1 {
		var routes []string
		for _, port := range routePorts {
			routes = append(routes, fmt.Sprintf("%q", "nats://"+Loopback(port)))
		}
		config += fmt.Sprintf("cluster {name: lab, listen: %q, no_advertise: true, routes: [%s]}\n", Loopback(routePorts[i]), strings.Join(routes, ", "))
	}
	path := filepath.Join(dir, "nats.conf")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		return err
	}
	c.Servers[i], err = c.fleet.Start(ProcessSpec{Name: serverName(i), Path: c.command[0], Args: slices.Concat(c.command[1:], []string{"--config", path})})
	if err != nil {
		return err
	}
	return c.Servers[i].AwaitLog(ctx, "Server is ready", 1)
}

// Member returns the spec of a collector that reaches the cluster at these addresses. Its base is preset:live-fleet, unless s has one.
func (c *Cluster) Member(s NodeSpec, addresses ...string) NodeSpec {
	s.Base = cmp.Or(s.Base, "preset:live-fleet")
	s.Config = slices.Concat([]string{fmt.Sprintf("extensions::coordinator: {auth: {token: %s}, log: {replicas: %d}}", Token, len(c.Servers))}, s.Config)
	return s.WithEnv("NATS_URLS=nats://" + strings.Join(addresses, ",nats://"))
}

// Leader returns which server leads the default fleet's stream.
func (c *Cluster) Leader(ctx context.Context) (int, error) {
	conn, err := nats.Connect(strings.Join(c.Addresses, ","), nats.Token(Token))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return 0, err
	}
	// A request that is sent during an election gets no answer.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	stream, err := js.Stream(ctx, "tailbatch-fleet-default")
	if err != nil {
		return 0, err
	}
	for i := range c.Servers {
		if serverName(i) == stream.CachedInfo().Cluster.Leader {
			return i, nil
		}
	}
	return 0, fmt.Errorf("the stream's leader is %q", stream.CachedInfo().Cluster.Leader)
}
