//go:build !purego

package line

import "golang.org/x/sys/cpu"

// kernels lists those that this CPU runs, the fastest last.
func kernels() []kernel {
	all := []kernel{{"AVX2", findAVX2}, {"AVX-512", findAVX512}}
	switch x := cpu.X86; {
	case !x.HasAVX2 || !x.HasBMI1 || !x.HasBMI2 || !x.HasPOPCNT:
		return nil
	case !x.HasAVX512BW || !x.HasAVX512VBMI2: // CPUs from before VBMI2 slow their clock for AVX-512
		return all[:1]
	}
	return all
}

//go:noescape
func findAVX2(data *byte, from, to int, probes *[2]probe, pipes *uint32, newlines *newline, equals *uint32) (nNewlines, nEquals int)

//go:noescape
func findAVX512(data *byte, from, to int, probes *[2]probe, pipes *uint32, newlines *newline, equals *uint32) (nNewlines, nEquals int)
