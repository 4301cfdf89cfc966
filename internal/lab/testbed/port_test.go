package testbed

import (
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFreePortsDifferAndAreNotEphemeral(t *testing.T) {
	seen := map[int]bool{}
	for range 50 {
		port, err := FreePort()
		require.NoError(t, err)
		require.Less(t, port, 32768)
		require.False(t, seen[port])
		seen[port] = true
	}
}

func TestCheckPortNamesATakenPort(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	require.ErrorContains(t, CheckPort(port), fmt.Sprintf("port %d is not free", port))
}

// Each source stands for a process. Neither listens on its ports, as a child has yet to.
func TestTwoProcessesAreNeverGivenTheSamePort(t *testing.T) {
	var sources [2]portSource
	seen := map[int]bool{}
	for i := range 4000 {
		port, err := sources[i%2].take()
		require.NoError(t, err)
		require.False(t, seen[port], port)
		seen[port] = true
	}
	for i := range sources {
		for _, claim := range sources[i].claims {
			require.NoError(t, claim.Close())
		}
	}
}
