package testbed

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
)

// Island is a network namespace, which is reached only through its cables. It has no name, so it goes with its last process.
type Island struct {
	pid string
}

// Cable is a veth pair between this process's network and an island.
type Cable struct {
	// Host is the island's address at the far end.
	Host string

	island *Island
	name   string
}

// Island makes one that ends with the fleet.
func (f *Fleet) Island(ctx context.Context) (*Island, error) {
	holder, err := f.Start(ProcessSpec{Name: "island", Path: "unshare", Args: []string{"--net", "sh", "-c", "ip link set lo up && echo made >&2 && exec sleep infinity"}})
	if err == nil {
		err = holder.AwaitLog(ctx, "made", 1)
	}
	if err != nil {
		return nil, fmt.Errorf("it needs Linux, iproute2 and the right to make network namespaces (%s)", strings.Join(strings.Fields(err.Error()), " "))
	}
	return &Island{pid: fmt.Sprint(holder.cmd.Process.Pid)}, nil
}

// Command returns one that runs on the island.
func (i *Island) Command(command ...string) []string {
	return slices.Concat([]string{"nsenter", "--net", "--target", i.pid}, command)
}

// Connect lays a cable. Its addresses are from 198.18.0.0/15, which RFC 2544 sets aside for tests.
func (i *Island) Connect(ctx context.Context) (*Cable, error) {
	number, err := FreePort() // No other fleet on this machine has it.
	if err != nil {
		return nil, err
	}
	near := netip.AddrFrom4([4]byte{198, byte(18 + number>>14), byte(number >> 6), byte(number<<2 | 1)})
	c := &Cable{Host: near.Next().String(), island: i, name: fmt.Sprint("tailbatch", number)}
	return c, runAll(ctx,
		[]string{"ip", "link", "add", c.name, "up", "type", "veth", "peer", "name", c.name, "netns", i.pid},
		[]string{"ip", "address", "add", near.String() + "/30", "dev", c.name},
		i.Command("ip", "address", "add", c.Host+"/30", "dev", c.name),
		i.Command("ip", "link", "set", c.name, "up"))
}

// Cut takes the far end down. Packets vanish both ways, and no connection is told.
func (c *Cable) Cut(ctx context.Context) error {
	return runAll(ctx, c.island.Command("ip", "link", "set", c.name, "down"))
}

// Mend ends a cut.
func (c *Cable) Mend(ctx context.Context) error {
	return runAll(ctx, c.island.Command("ip", "link", "set", c.name, "up"))
}

func runAll(ctx context.Context, commands ...[]string) error {
	for _, command := range commands {
		if output, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, output)
		}
	}
	return nil
}
