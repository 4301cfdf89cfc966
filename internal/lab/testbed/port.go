package testbed

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
)

// These ports lie below the range from which systems serve "port 0" and outgoing connections.
const firstPort, portCount = 10_000, 22_000

var (
	portOffset = rand.Int64N(portCount)
	portsTried atomic.Int64
)

// FreePort returns a loopback port for a child to listen on, and a different one each time.
// A port that the system chose could go to any new connection before the child has bound it.
func FreePort() (int, error) {
	var err error
	for range 1000 {
		port := firstPort + int((portOffset+portsTried.Add(1))%portCount)
		if err = CheckPort(port); err == nil {
			return port, nil
		}
	}
	return 0, err
}

// FreePorts returns n of them.
func FreePorts(n int) (ports []int, err error) {
	ports = make([]int, n)
	for i := 0; i < n && err == nil; i++ {
		ports[i], err = FreePort()
	}
	return ports, err
}

// Loopback returns the address of a loopback port.
func Loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// CheckPort returns an error unless a loopback port is free.
func CheckPort(port int) error {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return fmt.Errorf("port %d is not free: %w", port, err)
	}
	return listener.Close()
}
