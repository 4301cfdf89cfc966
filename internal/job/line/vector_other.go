//go:build !(amd64 || arm64) || purego

package line

// vectorScanner does not exist on this platform: Scanner uses scanPortable.
type vectorScanner struct{ name string }

func vectorScanners(Rule) []*vectorScanner { return nil }

func (*vectorScanner) scan([]byte, int, int, *Index) {}
