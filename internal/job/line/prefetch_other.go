//go:build !(amd64 || arm64) || purego

package line

// Prefetch does nothing here.
func Prefetch([]byte) {}
