package scorer

import (
	"fmt"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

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
func (p Ports) claim() (Ports, error) {
	for _, port := range []*int{&p.HTTP[Filter1], &p.HTTP[Filter2], &p.HTTP[Backend], &p.NATS, &p.OTLP} {
		var err error
		if *port == 0 {
			*port, err = testbed.FreePort()
		} else {
			err = testbed.CheckPort(*port)
		}
		if err != nil {
			return Ports{}, err
		}
	}
	return p, nil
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
