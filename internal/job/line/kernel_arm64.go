//go:build !purego

package line

// kernels needs no check of the CPU: Go runs only on those that have NEON.
func kernels() []kernel { return []kernel{{"NEON", findNEON}} }

//go:noescape
func findNEON(data *byte, from, to int, probes *[2]probe, pipes *uint32, newlines *newline, equals *uint32) (nNewlines, nEquals int)
