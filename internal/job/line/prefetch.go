//go:build (amd64 || arm64) && !purego

package line

// Prefetch starts the first 512 bytes of text on their way into the cache, and does not wait for them.
//
//go:noescape
func Prefetch(text []byte)
