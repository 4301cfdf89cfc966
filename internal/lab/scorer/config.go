package scorer

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// Role is one of the contest's three processes.
type Role int

// The roles, which also index Ports.HTTP and Result.Exits.
const (
	Filter1 Role = iota
	Filter2
	Backend
)

func (r Role) String() string { return [...]string{"filter 1", "filter 2", "backend"}[r] }

// Config describes one contest. Only Dir and Collector are needed.
type Config struct {
	// Dir holds trace1.data and trace2.data.
	Dir string
	// Want is the exact report. Nil means the answers in Dir.
	Want gen.Answers

	// Collector is the path of the program that plays all three roles.
	Collector string
	// External scores processes that someone else runs on Ports, and starts none.
	External bool
	// Ports are the contestants' ports. Each zero means a free port.
	Ports Ports
	// Order lists the three roles in the order to start them and to set their parameter. Each has to
	// listen on its port, though not be ready, before the next starts. Nil starts all at once.
	Order []Role
	// Env and Args are added for every process, and FilterArgs for the filters alone.
	Env, Args, FilterArgs []string
	// Customize, if set, may change a process just before it starts.
	Customize func(Role, *testbed.ProcessSpec)

	// Wrap, if set, wraps the source's handler, which serves the files and takes the report.
	Wrap func(http.Handler) http.Handler

	// ReadyTimeout bounds the time from the first start until all are ready. Zero means a minute.
	ReadyTimeout time.Duration
	// ExitTimeout bounds how long processes may outlive the report or the first exit. Zero means a minute.
	ExitTimeout time.Duration
}

func (c Config) spec(role Role) testbed.ProcessSpec {
	args := slices.Concat([]string{"--config", "preset:contest-filter"}, c.Args, c.FilterArgs)
	if role == Backend {
		args = slices.Concat([]string{"--config", "preset:contest-backend"}, c.Args)
	}
	spec := testbed.ProcessSpec{Name: role.String(), Path: c.Collector, Args: args, Env: append(c.Ports.env(role), c.Env...)}
	if c.Customize != nil {
		c.Customize(role, &spec)
	}
	return spec
}

// Ports holds the loopback ports of one contest.
type Ports struct {
	// HTTP is each role's SERVER_PORT.
	HTTP       [3]int
	NATS, OTLP int
}

// ContestPorts returns the ports that the contest's statement fixes.
func ContestPorts() Ports {
	return Ports{HTTP: [3]int{8000, 8001, 8002}, NATS: 8003, OTLP: 8004}
}

// claim replaces each zero with a free port, and checks that the others are free.
// Without the check, a stray process could answer in a contestant's place.
func (p *Ports) claim() {
	for _, port := range []*int{&p.HTTP[Filter1], &p.HTTP[Filter2], &p.HTTP[Backend], &p.NATS, &p.OTLP} {
		if *port == 0 {
			*port = testbed.Must(testbed.FreePort())
		}
		testbed.Check(testbed.CheckPort(*port))
	}
}

// env returns the variables that tell a role its ports. On the contest's ports, as in the contest,
// SERVER_PORT is all that it gets.
func (p Ports) env(role Role) []string {
	env := []string{fmt.Sprintf("SERVER_PORT=%d", p.HTTP[role])}
	if p == ContestPorts() {
		return env
	}
	env = append(env, fmt.Sprintf("NATS_PORT=%d", p.NATS), fmt.Sprintf("OTLP_PORT=%d", p.OTLP))
	if role != Backend {
		env = append(env, fmt.Sprintf("TRACE_FILE=trace%d.data", role+1))
	}
	return env
}
