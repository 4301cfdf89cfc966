package testbed

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// These ports lie below the range from which systems serve "port 0" and outgoing connections.
const firstPort, portBlocks, portsPerBlock = 10_000, 440, 50

var freePorts portSource

// FreePort returns a loopback port for a child to listen on, and a different one each time.
// A port that the system chose could go to any new connection before the child has bound it.
func FreePort() (int, error) { return freePorts.take() }

// portSource hands out the ports of blocks that it has claimed. It claims a block by listening on the block's first port
// for as long as the process lives, so that no other process that uses FreePort hands out the same ones.
type portSource struct {
	mu        sync.Mutex
	claims    []net.Listener
	next, end int
}

func (s *portSource) take() (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if s.next == s.end {
			if err := s.claimBlock(); err != nil {
				return 0, err
			}
		}
		port := s.next
		s.next++
		if CheckPort(port) == nil {
			return port, nil
		}
	}
}

func (s *portSource) claimBlock() error {
	var err error
	for _, block := range rand.Perm(portBlocks) {
		first := firstPort + block*portsPerBlock
		var claim net.Listener
		claim, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", first))
		if err == nil {
			s.claims = append(s.claims, claim)
			s.next, s.end = first+1, first+portsPerBlock
			return nil
		}
	}
	return fmt.Errorf("no block of ports is free: %w", err)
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
	defer holdForks()()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return fmt.Errorf("port %d is not free: %w", port, err)
	}
	return listener.Close()
}
